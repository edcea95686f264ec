//! Everything about a snapshot that stays the same while pods are placed.

use std::{cell::Cell, rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    affinity,
    batches::{Batch, batches},
    custom_labels::Interest,
    dimensions::{Dimensions, fits, most_of},
    hosts::Hosts,
    market::Market,
    offers::Offers,
    reach::{Filter, Reach, Reaches},
    sets::Set,
    topology::{self, Applicant, Lanes, Ties, Topology},
};
use crate::model::{Pod, Snapshot};

/// A batch of pods, and what is known of where they can go.
pub(super) struct Group<'a> {
    pub batch: Batch<'a>,
    pub need: Vec<i64>,
    pub reach: Rc<Reach<'a>>,
    pub ties: Ties<'a>,
    /// The offers without a PreferNoSchedule taint that it does not tolerate.
    pub welcome: Set,
    /// At how many sites it could get a node.
    pub options: usize,
    /// The sum of its shares of the most that any offer has of each resource.
    pub size: f64,
    /// Shared by the groups that affinities tie to the same nodes.
    pub circle: Option<usize>,
    pub faulty: bool,
}

pub(super) struct Problem<'a> {
    pub snapshot: &'a Snapshot,
    pub dimensions: Dimensions<'a>,
    pub market: Market<'a>,
    pub hosts: Hosts<'a>,
    pub topology: Topology<'a>,
    pub groups: Vec<Group<'a>>,
    /// The work done so far, which bounds searches in place of a clock.
    pub work: Cell<u64>,
}

impl<'a> Problem<'a> {
    pub fn new(snapshot: &'a Snapshot, pods: impl Iterator<Item = &'a Arc<Pod>>) -> Self {
        let batches = batches(pods, snapshot);
        let dimensions = Dimensions::new(snapshot, &batches);
        let market = Market::new(Offers::new(snapshot, &dimensions, &Interest::of(snapshot, &batches)));
        let mut hosts = Hosts::new(snapshot, &dimensions);

        let reaches = Reaches::default();
        let reach_of = |batch: &Batch<'a>| {
            let places = batch.volumes.places.iter().map(|(_, terms)| *terms);
            let terms = places.chain([&batch.shape.node_terms]).cloned().collect();
            reaches.of(&market.offers, Filter { terms, tolerations: Some(&batch.shape.tolerations) })
        };
        let need_of = |batch: &Batch<'a>| dimensions.need(&batch.shape.requests, &batch.volumes.drivers);
        let basics: Vec<_> = batches.iter().map(|batch| (reach_of(batch), need_of(batch))).collect();
        let applicants: Vec<_> = batches
            .iter()
            .zip(&basics)
            .map(|(batch, (reach, need))| Applicant {
                shape: batch.shape,
                allowed: reach.offers,
                need,
                shared_claims: &batch.volumes.shared,
            })
            .collect();
        let (topology, ties) = topology::compile(&market, &reaches, std::mem::take(&mut hosts.awaited), &applicants);

        let largest = most_room(&market.offers, market.offers.everything);
        let mut sites = FxHashMap::default();
        let circles = affinity::circles(&topology, &ties);
        let groups =
            batches.into_iter().zip(basics).zip(ties).zip(circles).map(|(((batch, (reach, need)), ties), circle)| {
                let rooms = sites.entry(reach.offers).or_insert_with(|| rooms_by_site(&market, reach.offers));
                let tolerations = &batch.shape.tolerations;
                Group {
                    welcome: market.offers.without_taints(|taint| !taint.is_tolerated_by(tolerations)),
                    options: rooms.iter().filter(|room| fits(&need, room)).count(),
                    size: need.iter().zip(&largest).map(|(need, most)| *need as f64 / *most.max(&1) as f64).sum(),
                    faulty: batch.fault().is_some(),
                    circle,
                    batch,
                    need,
                    reach,
                    ties,
                }
            });
        let groups = groups.collect();
        Self { snapshot, dimensions, market, hosts, topology, groups, work: Cell::new(0) }
    }

    pub fn spend(&self, work: u64) {
        self.work.set(self.work.get() + work);
    }

    pub fn lanes(&self, group: &Group<'_>) -> Lanes {
        self.topology.lanes(&self.market, &self.hosts.order, &group.ties)
    }
}

fn rooms_by_site(market: &Market<'_>, set: Set) -> Vec<Vec<i64>> {
    let offers = &market.offers;
    let usable = offers.sets.both(set, market.available);
    let parts = offers.sites.iter().map(|site| offers.sets.both(usable, site.set));
    parts.filter(|part| *part != Set::EMPTY).map(|part| most_room(offers, part)).collect()
}

fn most_room(offers: &Offers<'_>, set: Set) -> Vec<i64> {
    most_of(offers.sets.bits(set).iter().map(|offer| offers.room(offer)))
}
