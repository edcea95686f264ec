//! The capacity reservations and blocks that a class selects.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{CapacityReservation, CapacityReservationType};
use futures::FutureExt;

use super::cache::{BRIEFLY, Cache};
use super::error::{During, unless};
use super::instances::timestamp;
use super::tags::{filter, term_filters};
use crate::api::{CapacityReservationSelectorTerm, CapacityReservationStatus};
use crate::cloud::{CloudError, reservation::status};
use crate::model::{Reservation, Timestamp};

/// As planning sees it, and as the class's status lists it.
pub type Selected = (Reservation, CapacityReservationStatus);

pub struct Reservations {
    ec2: aws_sdk_ec2::Client,
    by_term: Cache<Vec<CapacityReservation>>,
}

impl Reservations {
    pub fn new(ec2: aws_sdk_ec2::Client) -> Self {
        Self { ec2, by_term: Cache::new(|_| BRIEFLY) }
    }

    /// Sorted by id. Without terms it makes no call, which an older IAM policy would refuse.
    pub async fn selected(&self, terms: &[CapacityReservationSelectorTerm]) -> Result<Vec<Selected>, CloudError> {
        let mut found = BTreeMap::new();
        for term in terms {
            let listed = self.by_term.get(&format!("{term:?}"), self.describe(term).boxed()).await?;
            found
                .extend(listed.iter().filter_map(|one| read(one, Timestamp::now())).map(|one| (one.0.id.clone(), one)));
        }
        Ok(found.into_values().collect())
    }

    async fn describe(&self, term: &CapacityReservationSelectorTerm) -> Result<Vec<CapacityReservation>, CloudError> {
        let fields = [
            ("owner-id", term.owner_id.as_deref()),
            ("instance-match-criteria", term.instance_match_criteria.as_deref()),
        ];
        let request = self
            .ec2
            .describe_capacity_reservations()
            .set_capacity_reservation_ids(term.id.clone().map(|id| vec![id]))
            .set_filters(Some(term_filters(&term.tags, &fields)))
            .filters(filter("state", &["active"]));
        let listed = request.into_paginator().items().send().try_collect().await.during("DescribeCapacityReservations");
        Ok(unless(listed, "InvalidCapacityReservationId.NotFound")?.unwrap_or_default())
    }
}

/// `None` for one that has ended, or is of a kind that is not known here.
fn read(listed: &CapacityReservation, now: Timestamp) -> Option<Selected> {
    let count = |count: Option<i32>| u32::try_from(count?).ok();
    let reservation = Reservation {
        id: listed.capacity_reservation_id()?.to_owned(),
        instance_type: listed.instance_type()?.to_owned(),
        zone: listed.availability_zone()?.to_owned(),
        available: count(listed.available_instance_count()).unwrap_or(0),
        total: count(listed.total_instance_count()),
        is_block: match listed.reservation_type() {
            None | Some(CapacityReservationType::Default) => false,
            Some(CapacityReservationType::CapacityBlock) => true,
            Some(_) => return None,
        },
        is_interruptible: listed.interruptible().unwrap_or(false),
        ends: listed.end_date().and_then(timestamp),
    };
    let criteria = listed.instance_match_criteria().map_or("open", |criteria| criteria.as_str());
    let status = status(&reservation, listed.owner_id().unwrap_or_default(), criteria, now);
    (reservation.ends.is_none_or(|ends| now < ends) && ["open", "targeted"].contains(&criteria))
        .then_some((reservation, status))
}
