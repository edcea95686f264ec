//! Where the pods of some machines would go. One snapshot answers many such questions cheaply.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    NewNode, Placement,
    board::{Board, Waiting},
    breadth::Breadth,
    claims::{self, Roster},
    first_fit::{self, Order},
    problem::Problem,
    solve::{Solver, price},
    terms::{Terms, Wishes},
};
use crate::{
    model::{Pod, Snapshot},
    units::Price,
};

/// The search for a cheaper packing of one machine's pods, and of several machines'.
const EFFORTS: [u64; 2] = [40_000, 1_500_000];
const WORK_PER_POD_READ: u64 = 250;

/// A place for every pod.
#[derive(Clone, Debug, Default)]
pub struct Relocation {
    pub nodes: Vec<NewNode>,
    pub existing: Vec<Placement>,
}

pub struct WhatIf<'a> {
    problem: Problem<'a>,
    groups: FxHashMap<*const Pod, usize>,
    /// With the pending pods on the machines that have room for them, and only machines that are up left open.
    board: Board,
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
        let mut board = Board::new(&problem, waiting(&by_group(&groups, snapshot.pending.iter())));
        first_fit::sort(&problem, &mut board, Order::LargeFirst);
        first_fit::fill_reserved(&problem, &mut board);
        first_fit::fill(&problem, &mut board, &Terms::machines_only());
        board.on_machines.clear();
        board.closed = snapshot.machines.iter().map(|machine| !machine.facts.is_up()).collect();
        Self { problem, groups, board }
    }

    /// A place for the machines' pods on the others that are not `closed`, and on new nodes that cost less than `ceiling`.
    pub fn without(&self, machines: &[usize], closed: &[bool], ceiling: Option<Price>) -> Option<Relocation> {
        let problem = &self.problem;
        let (mut start, pods) = self.emptied(machines);
        start.closed.iter_mut().zip(closed).for_each(|(own, closed)| *own |= closed);
        if ceiling.is_some_and(|ceiling| self.must_cost(&start, ceiling)) {
            return None;
        }
        let moving: Vec<_> =
            machines.iter().map(|machine| problem.snapshot.machines[*machine].facts.as_ref()).collect();
        let terms = Terms::within(problem.market.ledger.rooms(&moving));
        let effort = EFFORTS[usize::from(machines.len() > 1)];
        let solver = Solver::new(
            problem,
            start,
            Terms { wishes: Wishes::Everywhere, gathered: true, ..Terms::default() },
            effort,
        );
        let is_good = |board: &Board| {
            board.is_done() && (board.nodes.is_empty() || ceiling.is_none_or(|ceiling| price(board) < ceiling))
        };
        // Limits can lower the price only by sending pods to a pool that they prefer less.
        let board = Some(&solver)
            .filter(|solver| solver.unlimited.is_done())
            .map(|solver| solver.within(&terms.rooms))
            .filter(is_good)?;
        let mut roster = Roster::new(pods);
        let existing = claims::placements(&board, &mut roster);
        Some(Relocation { nodes: claims::new_nodes(problem, &board, &terms, &mut roster), existing })
    }

    /// The work done so far, in the packer's units of a few nanoseconds.
    pub fn work(&self) -> u64 {
        self.problem.work.get()
    }

    /// Whether the other machines hold these ones' pods, those that were launched for them first.
    pub fn absorbs(&self, machines: &[usize]) -> bool {
        let (mut board, _) = self.emptied(machines);
        first_fit::sort(&self.problem, &mut board, Order::LargeFirst);
        let terms = Terms::machines_only();
        [true, false].into_iter().any(|reserved| {
            let mut board = board.clone();
            if reserved {
                first_fit::fill_reserved(&self.problem, &mut board);
            }
            first_fit::fill(&self.problem, &mut board, &terms);
            board.is_done()
        })
    }

    /// Whether some pod that no machine has room for needs a node of at least this price. That spares most searches.
    fn must_cost(&self, board: &Board, price: Price) -> bool {
        let (problem, market) = (&self.problem, &self.problem.market);
        let terms = Terms::machines_only();
        board.waiting.iter().any(|waiting| {
            let group = &problem.groups[waiting.group];
            let frontier =
                market.frontier(market.offers.sets.both(group.reach.offers, market.available), Breadth::Any, false);
            let is_dear = frontier.holding(&group.need).next().is_none_or(|deal| deal.price >= price);
            is_dear && group.ties.rules.is_empty() && !first_fit::has_place(problem, board, &terms, waiting.group)
        })
    }

    fn emptied(&self, machines: &[usize]) -> (Board, BTreeMap<usize, Vec<&'a Arc<Pod>>>) {
        let mut board = self.board.clone();
        for &machine in machines {
            board.closed[machine] = true;
            self.problem.topology.count_machine(&mut board.counts, machine, -1);
        }
        let pods = machines.iter().flat_map(|machine| &self.problem.snapshot.machines[*machine].pods);
        let pods = by_group(&self.groups, pods.filter(|pod| pod.is_reschedulable()));
        board.waiting = waiting(&pods);
        self.problem.spend((board.closed.len() * (1 + pods.len())) as u64);
        (board, pods)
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
