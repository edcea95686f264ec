//! The subnets and security groups that a class selects, and the choice of a subnet in each zone.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use aws_sdk_ec2::types::Filter;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    cache::{BRIEFLY, Cache},
    error::During,
    tags::term_filters,
};
use crate::{
    api::{SecurityGroupSelectorTerm, SecurityGroupStatus, SubnetSelectorTerm, SubnetStatus},
    cloud::CloudError,
};

/// A subnet that refused a launch comes last for this long, whatever it reports: it may lack only a whole prefix.
const AVOID_FULL_SUBNET: Duration = Duration::from_secs(180);

pub struct Network {
    ec2: aws_sdk_ec2::Client,
    subnets: Cache<Vec<SubnetStatus>>,
    groups: Cache<Vec<SecurityGroupStatus>>,
    pub addresses: Addresses,
}

impl Network {
    pub fn new(ec2: aws_sdk_ec2::Client) -> Self {
        Self { ec2, subnets: Cache::new(|_| BRIEFLY), groups: Cache::new(|_| BRIEFLY), addresses: Addresses::default() }
    }

    /// Sorted by id, so that the status does not change as addresses are used.
    pub async fn subnets(&self, terms: &[SubnetSelectorTerm]) -> Result<Vec<SubnetStatus>, CloudError> {
        let mut found = BTreeMap::new();
        for term in terms {
            let filters = term_filters(&term.tags, &[("subnet-id", term.id.as_deref())]);
            let subnets = self.subnets.get(&format!("{term:?}"), self.describe_subnets(filters).boxed()).await?;
            found.extend(subnets.iter().map(|subnet| (subnet.id.clone(), subnet.clone())));
        }
        Ok(found.into_values().collect())
    }

    pub async fn security_groups(
        &self,
        terms: &[SecurityGroupSelectorTerm],
    ) -> Result<Vec<SecurityGroupStatus>, CloudError> {
        let mut found = BTreeMap::new();
        for term in terms {
            let fields = [("group-id", term.id.as_deref()), ("group-name", term.name.as_deref())];
            let filters = term_filters(&term.tags, &fields);
            let groups = self.groups.get(&format!("{term:?}"), self.describe_groups(filters).boxed()).await?;
            found.extend(groups.iter().map(|group| (group.id.clone(), group.clone())));
        }
        Ok(found.into_values().collect())
    }

    /// With no filters, every subnet of the account in this region.
    pub async fn describe_subnets(&self, filters: Vec<Filter>) -> Result<Vec<SubnetStatus>, CloudError> {
        let request = self.ec2.describe_subnets().set_filters(Some(filters).filter(|filters| !filters.is_empty()));
        let subnets = request.into_paginator().page_size(1000).items().send().try_collect().await;
        let mut found = Vec::new();
        for subnet in subnets.during("DescribeSubnets")? {
            if let (Some(id), Some(zone)) = (subnet.subnet_id, subnet.availability_zone) {
                self.addresses.report(&id, subnet.available_ip_address_count.unwrap_or(0).into());
                found.push(SubnetStatus { id, zone, zone_id: subnet.availability_zone_id });
            }
        }
        Ok(found)
    }

    async fn describe_groups(&self, filters: Vec<Filter>) -> Result<Vec<SecurityGroupStatus>, CloudError> {
        let request = self.ec2.describe_security_groups().set_filters(Some(filters));
        let groups = request.into_paginator().page_size(1000).items().send().try_collect().await;
        let groups = groups.during("DescribeSecurityGroups")?.into_iter();
        Ok(groups
            .filter_map(|group| Some(SecurityGroupStatus { id: group.group_id?, name: group.group_name }))
            .collect())
    }
}

/// The free addresses of each subnet: what EC2 last reported, less what has been launched into it since.
#[derive(Default)]
pub struct Addresses(Mutex<HashMap<String, Room>>);

#[derive(Clone, Copy, Default)]
struct Room {
    /// `None` until EC2 has reported it.
    free: Option<Free>,
    /// What launches that are under way may take.
    promised: i64,
    full_until: Option<Instant>,
}

/// What EC2 reported, less what has launched since.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Free {
    /// If nodes take whole interfaces.
    pub likely: i64,
    /// If they take no more than they need. Only this is a ground for refusing a launch.
    pub most: i64,
}

impl Room {
    fn is_open(self) -> bool {
        self.full_until.is_none_or(|until| until <= Instant::now())
    }
}

impl Addresses {
    fn report(&self, subnet: &str, free: i64) {
        let mut rooms = self.0.lock();
        let room = rooms.entry(subnet.to_owned()).or_default();
        (room.free, room.promised) = (Some(Free { likely: free, most: free }), 0);
    }

    /// For an instance that has launched.
    pub fn spend(&self, subnet: &str, likely: i64, least: i64) {
        if let Some(free) = self.0.lock().get_mut(subnet).and_then(|room| room.free.as_mut()) {
            *free = Free { likely: (free.likely - likely).max(0), most: (free.most - least).max(0) };
        }
    }

    /// The zone's roomiest subnet, with its free addresses. They are promised at once, so that a burst of launches spreads.
    pub fn take(&self, subnets: &[SubnetStatus], zone: &str, addresses: i64) -> Option<(String, Option<Free>)> {
        let mut rooms = self.0.lock();
        let best = subnets.iter().filter(|subnet| subnet.zone == zone).min_by_key(|subnet| {
            let room = rooms.get(&subnet.id).copied().unwrap_or_default();
            let Free { likely, most } = room.free.unwrap_or_default();
            Reverse((room.is_open(), likely >= addresses, likely - room.promised, most))
        })?;
        let room = rooms.entry(best.id.clone()).or_default();
        room.promised += addresses;
        Some((best.id.clone(), room.free))
    }

    pub fn mark_full(&self, subnet: &str) {
        let room =
            Room { free: Some(Free::default()), promised: 0, full_until: Some(Instant::now() + AVOID_FULL_SUBNET) };
        self.0.lock().insert(subnet.to_owned(), room);
    }

    /// Whether the zone has a subnet that is not known to be full.
    pub fn has_room(&self, subnets: &[SubnetStatus], zone: &str) -> bool {
        let rooms = self.0.lock();
        subnets.iter().any(|subnet| subnet.zone == zone && rooms.get(&subnet.id).is_none_or(|room| room.is_open()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_subnets() -> (Addresses, [SubnetStatus; 2]) {
        let addresses = Addresses::default();
        addresses.report("small", 100);
        addresses.report("large", 120);
        (addresses, ["small", "large"].map(|id| SubnetStatus { id: id.into(), zone: "a".into(), zone_id: None }))
    }

    #[test]
    fn launches_spread_by_free_addresses() {
        let (addresses, subnets) = two_subnets();
        let taken = [(); 3].map(|()| addresses.take(&subnets, "a", 30).unwrap().0);
        assert_eq!(taken, ["large", "small", "large"]);
        assert_eq!(addresses.take(&subnets, "b", 30), None);
    }

    #[test]
    fn a_full_subnet_comes_last_whatever_it_reports() {
        let (addresses, subnets) = two_subnets();
        addresses.mark_full("large");
        addresses.report("large", 120);
        assert!(addresses.has_room(&subnets, "a"));
        assert_eq!(addresses.take(&subnets, "a", 30).unwrap().0, "small");
        addresses.mark_full("small");
        assert!(!addresses.has_room(&subnets, "a"));
    }

    #[test]
    fn an_estimate_does_not_use_up_the_addresses_that_may_be_left() {
        let (addresses, subnets) = two_subnets();
        (0..4).for_each(|_| addresses.spend("small", 60, 6));
        assert_eq!(addresses.take(&subnets[..1], "a", 60).unwrap().1, Some(Free { likely: 0, most: 76 }));
    }
}
