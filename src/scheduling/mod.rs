//! Decides which nodes to launch for the pending pods, and why the rest get none. `docs/architecture.md` has the method.

mod diagnosis;
mod input;
mod output;
mod plan;
mod rejection;
mod search;
mod upkeep;
mod what_if;

use std::collections::BTreeMap;

pub use output::apply::apply;
pub(crate) use output::apply::{add_to_bill, at_billed_prices};
pub use plan::*;
pub use rejection::*;
pub(crate) use upkeep::static_pools::members as static_members;
pub(crate) use what_if::{Obstacle, Relocation, WhatIf};

use self::search::commitments;
use self::{
    diagnosis::{
        advice::Adviser,
        growth,
        leftovers::{self, Leftover},
        missing_pools, reports,
    },
    input::problem::Problem,
    output::claims::{self, Roster},
    search::{
        apart,
        draft::Draft,
        first_fit,
        new_domains::{self, NewDomains},
        solve::Solver,
        strategy::Strategy,
    },
};
use crate::model::{NotReady, PodShape, Snapshot};

/// How many times the search for a cheaper packing may look at an item: about a tenth of a second.
const EFFORT: u64 = 40_000_000;
/// A larger plan is mostly full nodes, which a search cannot improve.
const MOST_PODS_FOR_FULL_EFFORT: usize = 4_000;

/// The same snapshot always gives the same plan.
pub fn plan(snapshot: &Snapshot) -> Plan {
    let mut plan = widest_plan(snapshot);
    for (_, rejection) in plan.unschedulable.iter_mut().flat_map(|group| &mut group.rejections) {
        if matches!(rejection, Rejection::NodePoolNotReady(cause) if cause.barren_key().is_some()) {
            *rejection = Rejection::NodePoolNotReady(NotReady::NoInstanceTypes);
        }
    }
    plan
}

/// Also names the requirement that leaves a pool no instance type, which the public `NotReady` has no place for.
///
/// Its claims leave out bare metal, which is slow to start, and accelerators, unless such a type is the expected one.
pub(crate) fn detailed_plan(snapshot: &Snapshot) -> Plan {
    let mut plan = widest_plan(snapshot);
    let is_free = |node: &&mut NewNode| snapshot.pool(&node.pool).is_some_and(|pool| pool.min_values.is_empty());
    for node in plan.nodes.iter_mut().filter(is_free).filter(|node| !node.instance_type.is_exotic()) {
        node.candidates.retain(|candidate| !candidate.is_exotic());
    }
    plan
}

fn widest_plan(snapshot: &Snapshot) -> Plan {
    let keeps_capacity = !snapshot.buffers.is_empty() || snapshot.pools.iter().any(|pool| pool.replicas.is_some());
    if keeps_capacity { upkeep::plan(snapshot) } else { plan_pending(snapshot) }
}

/// Plans for the pending pods alone.
fn plan_pending(snapshot: &Snapshot) -> Plan {
    solve(Problem::new(snapshot, snapshot.pending.iter()), |_| true)
}

/// The pods whose shapes are not `wanted` get no place, and are there for their spreads alone.
fn solve(mut problem: Problem<'_>, wanted: fn(&PodShape) -> bool) -> Plan {
    let snapshot = problem.snapshot;

    let mut start = Draft::of_all(&problem);
    start.waiting.retain(|waiting| wanted(problem.groups[waiting.group].batch.shape));
    first_fit::sort(&problem, &mut start, first_fit::Order::LargeFirst);
    first_fit::fill_reserved(&problem, &mut start);

    let strategy = Strategy::within(problem.market.ledger.rooms(&[]));
    let effort = if snapshot.pending.len() <= MOST_PODS_FOR_FULL_EFFORT { EFFORT } else { EFFORT / 4 };
    let solver = Solver::new(&problem, start, Strategy::within(problem.market.ledger.stocks()), effort);
    let mut draft = solver.within(&strategy.rooms);
    // Under a limit that blocks pods, none of it is spent on this.
    let rooms = strategy
        .rooms
        .iter()
        .zip(&draft.charged)
        .map(|(room, charged)| if draft.is_done() { *room } else { room.and(Some(*charged)) });
    let parting = Strategy::within(rooms.collect());
    apart::keep_replicas_apart(&problem, &mut draft, &parting, &[]);
    commitments::use_up(&problem, &mut draft, &parting, &[]);
    let added = NewDomains::of(&problem, &draft.counts).avoid(&problem, &mut draft, &parting);
    if !added.is_empty() {
        new_domains::foresee(&mut problem, added);
        return solve(problem, wanted);
    }

    let mut roster =
        Roster::new(problem.groups.iter().enumerate().map(|(index, group)| (index, group.batch.pods.clone())));
    let mut plan = Plan {
        existing: claims::placements(&problem, &draft, &mut roster),
        nodes: claims::new_nodes(&problem, &draft, &strategy, &mut roster),
        ..Plan::default()
    };
    let mut leftovers = leftovers::leftovers(&problem, &draft, &solver.unlimited, &strategy.rooms);
    let may_gain_room = draft.nodes.iter().any(|node| !node.deal.companions.is_empty())
        || plan.nodes.iter().flat_map(|node| &node.pods).any(|pod| !pod.volumes.is_empty());
    if may_gain_room && leftovers.iter().any(|leftover| leftover.breaches().next().is_some()) {
        leftovers::defer_to_launched(&problem, apply(snapshot, &plan), &mut leftovers);
    }
    let adviser = Adviser::new(&problem, &solver, &draft, &strategy.rooms, &leftovers);
    plan.reports = reports::reports(&problem, &draft, &leftovers, &adviser);
    reports::note_spills(&problem, &draft, &solver.unlimited, &strategy.rooms, &mut plan.nodes);
    list_leftovers(&problem, leftovers, &mut roster, &mut plan);
    missing_pools::blame(snapshot, &mut plan.unschedulable);
    growth::note_risks(&problem, &draft, &mut plan);
    plan
}

/// The pods of one workload are listed together when their reasons agree.
fn list_leftovers(problem: &Problem<'_>, leftovers: Vec<Leftover>, roster: &mut Roster<'_>, plan: &mut Plan) {
    let mut listed = BTreeMap::<_, Vec<_>>::new();
    for Leftover { group, count, rejections } in leftovers {
        let (shape, pods) = (problem.groups[group].batch.shape, roster.take(group, count));
        match rejections {
            Some(rejections) => listed
                .entry((&shape.namespace, shape.workload.as_ref().ok_or(group), rejections))
                .or_default()
                .extend(pods),
            None => plan.deferred.extend(pods),
        }
    }
    for ((_, _, rejections), pods) in listed {
        plan.unschedulable.push(Unschedulable { pods, rejections: leftovers::nearest_first(problem, &rejections) });
    }
}
