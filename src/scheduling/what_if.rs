//! Where the pods of some machines would go. One snapshot answers many such questions cheaply.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    NewNode, Placement,
    input::{
        dimensions::{add, fits},
        market::breadth::Breadth,
        problem::Problem,
        sets::Set,
    },
    output::claims::{self, Roster},
    search::{
        draft::{Draft, Node, Waiting},
        first_fit::{self, Order},
        solve::{Solver, price},
        strategy::{Strategy, Wishes},
    },
};
use crate::{
    model::{Pod, Snapshot},
    units::Price,
};
use std::cell::RefCell;

/// The search for a cheaper packing of one machine's pods, and of several machines'.
const EFFORTS: [u64; 2] = [40_000, 1_500_000];
const EFFORT_PER_POD: u64 = 15_000;
const WORK_PER_POD_READ: u64 = 250;

/// A place for every pod.
#[derive(Clone, Debug, Default)]
pub struct Relocation {
    pub nodes: Vec<NewNode>,
    pub existing: Vec<Placement>,
    /// Pods that are waiting already would be bound to a new node first, and leave too little of it.
    pub is_contested: bool,
}

pub struct WhatIf<'a> {
    problem: Problem<'a>,
    groups: FxHashMap<*const Pod, usize>,
    /// With the pending pods on the machines that have room for them, and only machines that are up left open.
    draft: Draft,
    /// By the pods that needed new nodes, a price that those could not be had below.
    too_dear: RefCell<FxHashMap<Vec<(usize, u32)>, Price>>,
}

impl<'a> WhatIf<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let is_movable = |pod: &&Arc<Pod>| pod.is_reschedulable();
        let managed = snapshot.machines.iter().filter(|machine| machine.facts.pool().is_some());
        let mut groups: FxHashMap<_, _> = snapshot.pending.iter().map(|pod| (Arc::as_ptr(pod), 0)).collect();
        let bound = managed
            .flat_map(|machine| &machine.pods)
            .filter(is_movable)
            .filter(|pod| !groups.contains_key(&Arc::as_ptr(pod)));
        let problem = Problem::new(snapshot, snapshot.pending.iter().chain(bound));
        for (index, group) in problem.groups.iter().enumerate() {
            groups.extend(group.batch.pods.iter().map(|pod| (Arc::as_ptr(pod), index)));
        }
        problem.spend(WORK_PER_POD_READ * groups.len() as u64);
        let mut draft = Draft::new(&problem, waiting(&by_group(&groups, snapshot.pending.iter())));
        first_fit::sort(&problem, &mut draft, Order::LargeFirst);
        first_fit::fill_reserved(&problem, &mut draft);
        first_fit::fill(&problem, &mut draft, &Strategy::machines_only());
        draft.on_machines.clear();
        draft.closed = snapshot.machines.iter().map(|machine| !machine.facts.is_up()).collect();
        Self { problem, groups, draft, too_dear: RefCell::default() }
    }

    /// A place for the machines' pods on the others that are not `closed`, and on new nodes that cost less than `ceiling`.
    pub fn without(&self, machines: &[usize], closed: &[bool], ceiling: Option<Price>) -> Option<Relocation> {
        let problem = &self.problem;
        let (mut start, pods) = self.emptied(machines);
        start.closed.iter_mut().zip(closed).for_each(|(own, closed)| *own |= closed);
        if ceiling.is_some_and(|ceiling| self.must_cost(&start, ceiling)) {
            return None;
        }
        let rest = ceiling.and_then(|_| self.rest(&start));
        if rest.as_ref().is_some_and(|rest| self.too_dear.borrow().get(rest) >= ceiling.as_ref()) {
            return None;
        }
        let moving: Vec<_> =
            machines.iter().map(|machine| problem.snapshot.machines[*machine].facts.as_ref()).collect();
        let strategy = Strategy::within(problem.market.ledger.rooms(&moving));
        let count: u64 = start.waiting.iter().map(|waiting| u64::from(waiting.left)).sum();
        let effort = EFFORTS[usize::from(machines.len() > 1)].min(EFFORT_PER_POD * count);
        let solver = Solver::new(
            problem,
            start,
            Strategy { wishes: Wishes::Everywhere, gathered: true, ceiling, ..Strategy::default() },
            effort,
        );
        let is_good = |draft: &Draft| {
            draft.is_done() && (draft.nodes.is_empty() || ceiling.is_none_or(|ceiling| price(draft) < ceiling))
        };
        let is_within = (0..strategy.rooms.len()).all(|cap| !solver.unlimited.passes(&strategy.rooms, cap));
        if is_within && !is_good(&solver.unlimited) {
            self.too_dear.borrow_mut().extend(rest.zip(ceiling));
            return None;
        }
        // Limits can lower the price only by sending pods to a pool that they prefer less.
        let draft = Some(&solver)
            .filter(|solver| solver.unlimited.is_done())
            .map(|solver| solver.within(&strategy.rooms))
            .filter(is_good)?;
        let mut roster = Roster::new(pods);
        let existing = claims::placements(problem, &draft, &mut roster);
        let is_contested = draft.nodes.iter().any(|node| self.is_contested(node));
        Some(Relocation { nodes: claims::new_nodes(problem, &draft, &strategy, &mut roster), existing, is_contested })
    }

    fn is_contested(&self, node: &Node) -> bool {
        let (problem, offers) = (&self.problem, &self.problem.market.offers);
        let own = node.pods.iter().flat_map(|(seat, _)| problem.groups[seat.group].batch.pods.first());
        let lowest = own.map(|pod| pod.preempts_below()).min();
        let mut room = offers.room(node.deal.offer).to_vec();
        for waiting in self.draft.waiting.iter().filter(|waiting| waiting.left > 0) {
            let group = &problem.groups[waiting.group];
            let is_rival = Some(group.batch.shape.priority) >= lowest
                && offers.sets.both(node.set, group.eligible.offers) != Set::EMPTY
                && first_fit::has_place(problem, &self.draft, &Strategy::default(), waiting.group);
            for _ in (0..waiting.left).take_while(|_| is_rival) {
                if !fits(&group.need, &room) {
                    break;
                }
                add(&mut room, &group.need, -1);
            }
        }
        !fits(&node.load, &room)
    }

    /// The work done so far, in the packer's units of a few nanoseconds.
    pub fn work(&self) -> u64 {
        self.problem.work.get()
    }

    /// Whether the other machines hold these ones' pods, those that were launched for them first.
    pub fn absorbs(&self, machines: &[usize]) -> bool {
        let (mut draft, _) = self.emptied(machines);
        first_fit::sort(&self.problem, &mut draft, Order::LargeFirst);
        let strategy = Strategy::machines_only();
        [true, false].into_iter().any(|reserved| {
            let mut draft = draft.clone();
            if reserved {
                first_fit::fill_reserved(&self.problem, &mut draft);
            }
            first_fit::fill(&self.problem, &mut draft, &strategy);
            draft.is_done()
        })
    }

    /// Whether some pod that no machine has room for needs a node of at least this price. That spares most searches.
    fn must_cost(&self, draft: &Draft, price: Price) -> bool {
        let (problem, market) = (&self.problem, &self.problem.market);
        let strategy = Strategy::machines_only();
        draft.waiting.iter().any(|waiting| {
            let group = &problem.groups[waiting.group];
            let frontier =
                market.frontier(market.offers.sets.both(group.eligible.offers, market.available), Breadth::Any, false);
            let is_dear = frontier.holding(&group.need).next().is_none_or(|deal| deal.price >= price);
            is_dear && group.ties.rules.is_empty() && !first_fit::has_place(problem, draft, &strategy, waiting.group)
        })
    }

    /// By group, the pods that no machine has room for, if their price depends on nothing else.
    fn rest(&self, start: &Draft) -> Option<Vec<(usize, u32)>> {
        let is_plain = |waiting: &Waiting| {
            let group = &self.problem.groups[waiting.group];
            group.ties.partitions.is_empty() && group.ties.wishes.is_empty() && group.circle.is_none()
        };
        let mut draft = start.waiting.iter().all(is_plain).then(|| start.clone())?;
        first_fit::sort(&self.problem, &mut draft, Order::LargeFirst);
        first_fit::fill(&self.problem, &mut draft, &Strategy::machines_only());
        Some(draft.waiting.iter().map(|waiting| (waiting.group, waiting.left)).filter(|(_, left)| *left > 0).collect())
    }

    fn emptied(&self, machines: &[usize]) -> (Draft, BTreeMap<usize, Vec<&'a Arc<Pod>>>) {
        let mut draft = self.draft.clone();
        for &machine in machines {
            draft.closed[machine] = true;
            self.problem.topology.count_machine(&mut draft.counts, machine, -1);
        }
        let pods = machines.iter().flat_map(|machine| &self.problem.snapshot.machines[*machine].pods);
        let pods = by_group(&self.groups, pods.filter(|pod| pod.is_reschedulable()));
        draft.waiting = waiting(&pods);
        self.problem.spend((draft.closed.len() / 8 + 200 * (1 + pods.len())) as u64);
        (draft, pods)
    }
}

fn by_group<'a>(
    groups: &FxHashMap<*const Pod, usize>,
    pods: impl Iterator<Item = &'a Arc<Pod>>,
) -> BTreeMap<usize, Vec<&'a Arc<Pod>>> {
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        if let Some(group) = groups.get(&Arc::as_ptr(pod)) {
            by_group.entry(*group).or_default().push(pod);
        }
    }
    by_group
}

fn waiting(pods: &BTreeMap<usize, Vec<&Arc<Pod>>>) -> Vec<Waiting> {
    pods.iter().map(|(group, pods)| Waiting { group: *group, left: pods.len() as u32 }).collect()
}
