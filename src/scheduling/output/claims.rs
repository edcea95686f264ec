//! Turns a finished draft into the plan's new nodes and placements.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    sync::Arc,
};

use super::choice::{self, Widest};
use crate::model::devices::Driver;
use crate::{
    model::{Pod, Snapshot, keys},
    scheduling::{
        NewNode, Placement,
        input::{market::breadth, problem::Problem},
        search::{
            draft::{Draft, Node},
            strategy::Strategy,
        },
    },
    units::{Quantity, Resources},
};

/// Hands out each group's pods in order.
pub struct Roster<'a>(BTreeMap<usize, VecDeque<&'a Arc<Pod>>>);

impl<'a> Roster<'a> {
    pub fn new(groups: impl IntoIterator<Item = (usize, Vec<&'a Arc<Pod>>)>) -> Self {
        Self(groups.into_iter().map(|(group, pods)| (group, pods.into())).collect())
    }

    pub fn take(&mut self, group: usize, count: u32) -> Vec<Arc<Pod>> {
        self.0
            .get_mut(&group)
            .into_iter()
            .flat_map(|pods| pods.drain(..pods.len().min(count as usize)))
            .cloned()
            .collect()
    }
}

/// Like pods are interchangeable, so each that is nominated gets a place on its own machine if there is one.
pub fn placements(problem: &Problem<'_>, draft: &Draft, roster: &mut Roster<'_>) -> Vec<Placement> {
    let mut nominated = BTreeMap::<_, Vec<_>>::new();
    for (group, pods) in &roster.0 {
        for (machine, pod) in pods.iter().filter_map(|pod| Some((problem.nominated_machine(pod)?, *pod))) {
            nominated.entry((machine, *group)).or_default().push(pod);
        }
    }
    let owners: Vec<_> = draft.on_machines.iter().map(|place| nominated.get_mut(place)?.pop()).collect();
    let taken: BTreeSet<_> = owners.iter().flatten().map(|pod| Arc::as_ptr(pod)).collect();
    roster.0.values_mut().for_each(|pods| pods.retain(|pod| !taken.contains(&Arc::as_ptr(pod))));

    let mut by_machine = BTreeMap::<_, Vec<_>>::new();
    for (&(machine, group), owner) in draft.on_machines.iter().zip(owners) {
        by_machine
            .entry(machine)
            .or_default()
            .extend(owner.map_or_else(|| roster.take(group, 1), |pod| vec![Arc::clone(pod)]));
    }
    by_machine.into_iter().map(|(machine, pods)| Placement { machine, pods }).collect()
}

/// One for each of the draft's nodes, in order. `strategy` must enforce every cap.
pub fn new_nodes(problem: &Problem<'_>, draft: &Draft, strategy: &Strategy, roster: &mut Roster<'_>) -> Vec<NewNode> {
    let offers = &problem.market.offers;
    let mut names = Names::new(problem.snapshot);
    let claim = |(node, widest): (&Node, Rc<Widest>)| {
        let (expected, site, pool) =
            (&offers.all[node.deal.offer], offers.site(node.deal.offer), offers.pool(node.deal.offer));
        let Widest { sites, candidates, .. } = widest.as_ref();
        let sites = || sites.iter().map(|site| &offers.sites[*site]);
        let mut requests = Resources::default();
        for (seat, count) in &node.pods {
            requests.add_times(&problem.groups[seat.group].batch.shape.requests, *count);
        }
        for (daemon, runs_on) in problem.snapshot.daemons.iter().zip(&offers.daemons) {
            let runs_on = offers.sets.bits(*runs_on);
            if candidates.iter().all(|offer| runs_on.contains(*offer)) {
                // The claim is not initialised until its node has all that it requests.
                let is_offered = |&(name, amount): &(&str, Quantity)| {
                    !keys::is_extended(name)
                        || candidates.iter().all(|offer| {
                            requests.get(name) + amount <= offers.all[*offer].instance_type.allocatable.get(name)
                        })
                };
                // What it claims of a driver would be waited for from a device plugin.
                let is_claimed = |name: &str| {
                    daemon.drivers.iter().filter_map(|one| Driver::named(one)).any(|one| one.resource() == name)
                };
                let offered = daemon.requests.iter().filter(is_offered).filter(|(name, _)| !is_claimed(name)).collect();
                requests.add(&offered);
            }
        }
        NewNode {
            name: names.next(&pool.name),
            pool: pool.name.clone(),
            pods: node.pods.iter().flat_map(|(seat, count)| roster.take(seat.group, *count)).collect(),
            instance_type: Arc::clone(expected.instance_type),
            zone: site.zone.to_owned(),
            capacity_type: site.capacity_type,
            price: expected.price,
            candidates: candidates.iter().map(|offer| Arc::clone(offers.all[*offer].instance_type)).collect(),
            zones: sites().map(|site| site.zone).collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect(),
            capacity_types: sites().map(|site| site.capacity_type).collect::<BTreeSet<_>>().into_iter().collect(),
            labels: site.custom.as_ref().clone(),
            requests,
            min_values_relaxed: breadth::unmet(&problem.market, pool, candidates).is_some(),
            spills: Vec::new(),
        }
    };
    draft.nodes.iter().zip(choice::widest(problem, draft, strategy)).map(claim).collect()
}

struct Names<'a> {
    snapshot: &'a Snapshot,
    numbers: BTreeMap<&'a str, std::ops::RangeFrom<usize>>,
}

impl<'a> Names<'a> {
    fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, numbers: BTreeMap::new() }
    }

    /// Skips the names that machines have.
    fn next(&mut self, pool: &'a str) -> String {
        let mut names = self.numbers.entry(pool).or_insert(0..).map(|number| format!("{pool}-{number}"));
        let machines = &self.snapshot.machines;
        names
            .find(|name| machines.binary_search_by(|machine| machine.facts.name.cmp(name)).is_err())
            .unwrap_or_default()
    }
}
