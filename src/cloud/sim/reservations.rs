//! The catalog's reservations, as they fill up and end.

use std::sync::Arc;

use crate::{
    api::CapacityReservationStatus,
    cloud::{LaunchRequest, Refusal, reservation::status},
    model::{CapacityType, Catalog, OutageKind, OutageScope, Timestamp, keys},
};

/// `taken` has the reservation of each instance that is in one.
pub(crate) fn left<'a>(catalog: &Arc<Catalog>, taken: impl Iterator<Item = &'a str>, now: Timestamp) -> Arc<Catalog> {
    if catalog.reservations.is_empty() {
        return Arc::clone(catalog);
    }
    let (mut left, taken) =
        (catalog.with_reservations(|one| !has_ended(catalog, &one.id, now)), taken.collect::<Vec<_>>());
    for one in &mut left.reservations {
        one.total.get_or_insert(one.available);
        one.available = one.available.saturating_sub(taken.iter().filter(|id| **id == one.id).count() as u32);
    }
    Arc::new(left)
}

pub(crate) fn has_ended(catalog: &Catalog, id: &str, now: Timestamp) -> bool {
    catalog.reservations.iter().any(|one| one.id == id && one.ends.is_some_and(|ends| ends <= now))
}

/// For a launch into a reservation that has no room. `left` is from [`left`].
pub(crate) fn refusal(left: &Catalog, request: &LaunchRequest) -> Option<Refusal> {
    let (id, choice) = (request.labels.get(keys::RESERVATION_ID)?, request.choices.first()?);
    (!left.reservations.iter().any(|one| one.id == *id && one.available > 0)).then(|| Refusal {
        kind: OutageKind::NoCapacity,
        scope: OutageScope {
            instance_type: Some(choice.instance_type.name.clone()),
            zone: Some(choice.zone.clone()),
            capacity_type: Some(CapacityType::Reserved),
        },
        code: "ReservationCapacityExceeded".to_owned(),
        detail: format!("{id} has no room"),
    })
}

pub(crate) fn statuses(catalog: &Catalog, now: Timestamp) -> Vec<CapacityReservationStatus> {
    catalog.reservations.iter().map(|one| status(one, "000000000000", "targeted", now)).collect()
}
