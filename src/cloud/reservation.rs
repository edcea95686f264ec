//! A reservation as a class's status lists it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::api::CapacityReservationStatus;
use crate::model::{Reservation, Timestamp};

/// `criteria` is `open` or `targeted`.
pub(super) fn status(one: &Reservation, owner: &str, criteria: &str, now: Timestamp) -> CapacityReservationStatus {
    CapacityReservationStatus {
        id: one.id.clone(),
        availability_zone: one.zone.clone(),
        instance_type: one.instance_type.clone(),
        owner_id: owner.to_owned(),
        instance_match_criteria: criteria.to_owned(),
        end_time: one.ends.map(Time),
        interruptible: one.is_interruptible.then_some(true),
        reservation_type: Some(one.kind().to_owned()),
        state: Some(if one.takes_launches(now) { "active" } else { "expiring" }.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_expiring_shortly_before_its_end() {
        let at = |hour: i64, minute: i64| Timestamp::from_second(hour * 3600 + minute * 60).unwrap();
        let block = Reservation {
            id: "cr-1".into(),
            instance_type: "p5.48xlarge".into(),
            zone: "a".into(),
            available: 1,
            total: None,
            is_block: true,
            is_interruptible: false,
            ends: Some(at(10, 0)),
        };
        let [early, late] = [at(8, 0), at(9, 50)].map(|now| status(&block, "1", "targeted", now));
        assert_eq!([early.state.as_deref(), late.state.as_deref()], [Some("active"), Some("expiring")]);
        assert_eq!(late.reservation_type.as_deref(), Some("capacity-block"));
        assert_eq!((late.end_time, late.interruptible), (Some(Time(at(10, 0))), None));
    }
}
