//! The zones and subnets that a launch may use.

use std::collections::BTreeMap;

use super::cluster::is_ipv6;
use super::instance_types::RegionTypes;
use super::{Aws, refusals};
use crate::api::SubnetStatus;
use crate::cloud::ec2::user_data::ClusterAccess;
use crate::cloud::ec2::{AmiFamily, InstanceFacts};
use crate::cloud::{FleetRequest, LaunchRequest, Refusal};
use crate::model::keys;

pub struct Zones {
    /// One for each zone, because EC2 refuses the same type twice in a zone.
    pub subnets: BTreeMap<String, String>,
    /// How many instances to ask for, which is fewer than are wanted if no subnet has room for all.
    pub count: usize,
    pub refusals: Vec<Refusal>,
}

impl Aws {
    pub(super) fn zones_for(
        &self,
        FleetRequest { each: request, count, .. }: &FleetRequest,
        cluster: &ClusterAccess,
        types: &RegionTypes,
    ) -> Zones {
        let (least, mut refusals) = (self.least_addresses(request, cluster), Vec::new());
        // With a pod count of its own, a class may well take its pods' addresses from other subnets.
        let kubelet = request.class.spec.kubelet.as_ref();
        let is_sure =
            kubelet.is_none_or(|kubelet| kubelet.max_pods.is_none() && kubelet.max_pods_expression().is_none());
        let first = &request.choices[0];
        let each = self.likely_addresses(request, cluster, types, &first.instance_type.name);
        let pin =
            first.instance_type.label(keys::PLACEMENT_GROUP).and_then(|id| self.placement_groups.pin(id, &first.zone));

        let mut zones: Vec<_> = request.choices.iter().map(|choice| choice.zone.as_str()).collect();
        zones.sort_unstable();
        zones.dedup();
        // Each zone with its subnet, and the nodes that this has addresses for.
        let mut open = Vec::new();
        for zone in zones {
            if let Some(pin) = pin.as_ref().filter(|pin| *pin != zone) {
                refusals.push(refusals::of_zone(
                    zone,
                    "PlacementGroupElsewhere",
                    format!("the class's cluster placement group is in {pin}"),
                ));
            } else if let Some((subnet, free)) =
                self.network.addresses.take(subnets_of(request), zone, each * *count as i64)
            {
                match free.map(|free| free.most).filter(|free| *free < least && is_sure) {
                    Some(free) => {
                        let detail = format!(
                            "{subnet} in {zone} has {free} free addresses, and a node with its pods needs {least}"
                        );
                        refusals.push(refusals::of_zone(zone, "InsufficientFreeAddressesInSubnet", detail));
                    }
                    None => open.push((
                        zone,
                        subnet,
                        free.map_or(*count, |free| (free.likely / each).try_into().unwrap_or(0)).min(*count),
                    )),
                }
            }
        }
        // EC2 may put the whole fleet into any of the subnets.
        let most = open.iter().map(|(.., nodes)| *nodes).max().unwrap_or(0);
        let roomiest = open.into_iter().filter(|(.., nodes)| *nodes == most);
        let subnets = roomiest.map(|(zone, subnet, _)| (zone.to_owned(), subnet)).collect();
        // A subnet that is too tight for a spare interface is still known to hold one node.
        let count = match most {
            0 if is_sure => 1,
            0 => *count,
            most => most,
        };
        Zones { subnets, count, refusals }
    }

    /// What one node needs of its subnet: its own address and, unless they come from elsewhere, its planned pods'.
    pub(super) fn least_addresses(&self, request: &LaunchRequest, cluster: &ClusterAccess) -> i64 {
        1 + if self.are_pods_elsewhere(cluster) { 0 } else { i64::from(planned_pods(request)) }
    }

    /// What one node takes of its subnet under the VPC CNI's default settings.
    pub(super) fn likely_addresses(
        &self,
        request: &LaunchRequest,
        cluster: &ClusterAccess,
        types: &RegionTypes,
        instance_type: &str,
    ) -> i64 {
        let least = self.least_addresses(request, cluster);
        // Windows has one interface, and takes its addresses singly.
        if self.are_pods_elsewhere(cluster) || matches!(AmiFamily::of(&request.class.spec), AmiFamily::Windows(_)) {
            return least;
        }
        let whole = types.get(instance_type).map_or(0, |one| on_whole_interfaces(&one.facts, planned_pods(request)));
        least.max(i64::from(whole))
    }

    fn are_pods_elsewhere(&self, cluster: &ClusterAccess) -> bool {
        is_ipv6(cluster) || self.options.shapes.reserved_enis > 0
    }
}

fn planned_pods(request: &LaunchRequest) -> u32 {
    request.requests.get(keys::PODS).units().clamp(0, 1 << 16) as u32
}

/// The CNI fills each interface that it attaches, and keeps one to spare. An interface's first address is no pod's.
fn on_whole_interfaces(facts: &InstanceFacts, pods: u32) -> u32 {
    let in_use = pods.div_ceil(facts.ips_per_eni.saturating_sub(1).max(1));
    facts.enis.min(in_use + 1).saturating_mul(facts.ips_per_eni)
}

pub fn subnets_of(request: &LaunchRequest) -> &[SubnetStatus] {
    request.class.status.as_ref().map(|status| status.subnets.as_slice()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_takes_whole_interfaces_and_a_spare_while_it_has_one() {
        let facts = InstanceFacts { enis: 3, ips_per_eni: 10, ..InstanceFacts::default() };
        assert_eq!([0, 1, 9, 10, 27].map(|pods| on_whole_interfaces(&facts, pods)), [10, 20, 20, 30, 30]);
        assert_eq!(on_whole_interfaces(&InstanceFacts::default(), 5), 0);
    }
}
