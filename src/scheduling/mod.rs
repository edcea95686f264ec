//! Decides which nodes to launch for the pending pods, and why the rest get none. `docs/architecture.md` has the method.

mod advice;
mod affinity;
mod apply;
mod batches;
mod board;
mod breadth;
mod choice;
mod claims;
mod custom_labels;
mod diagnose;
mod dimensions;
mod expected;
mod first_fit;
mod forest;
mod growth;
mod hosts;
mod market;
mod offers;
mod packing;
mod plan;
mod problem;
mod reach;
mod rejection;
mod repack;
mod reports;
mod seating;
mod sets;
mod solve;
mod terms;
mod topology;
mod verdicts;
mod volumes;
mod what_if;

use std::collections::BTreeMap;

pub use apply::apply;
pub use plan::*;
pub use rejection::*;
pub(crate) use what_if::{Relocation, WhatIf};

use self::{
    advice::Adviser,
    board::{Board, Waiting},
    claims::Roster,
    problem::Problem,
    solve::Solver,
    terms::Terms,
    verdicts::Verdict,
};
use crate::model::Snapshot;

/// How many times the search for a cheaper packing may look at an item: about a tenth of a second.
const EFFORT: u64 = 40_000_000;
/// A larger plan is mostly full nodes, which a search cannot improve.
const MOST_PODS_FOR_FULL_EFFORT: usize = 4_000;

/// The same snapshot always gives the same plan.
pub fn plan(snapshot: &Snapshot) -> Plan {
    let problem = Problem::new(snapshot, snapshot.pending.iter());
    let groups = || problem.groups.iter().enumerate();
    let waiting = groups().map(|(group, known)| Waiting { group, left: known.batch.pods.len() as u32 });
    let mut start = Board::new(&problem, waiting.collect());
    first_fit::sort(&problem, &mut start, first_fit::Order::LargeFirst);
    first_fit::fill_reserved(&problem, &mut start);

    let terms = Terms::within(problem.market.ledger.rooms(&[]));
    let effort = if snapshot.pending.len() <= MOST_PODS_FOR_FULL_EFFORT { EFFORT } else { EFFORT / 4 };
    let solver = Solver::new(&problem, start, Terms::default(), effort);
    let board = solver.within(&terms.rooms);
    let verdicts = verdicts::verdicts(&problem, &board, &solver.unlimited, &terms.rooms);
    let adviser = Adviser::new(&problem, &solver, &board, &terms.rooms, &verdicts);

    let mut roster = Roster::new(groups().map(|(index, group)| (index, group.batch.pods.clone())));
    let mut plan = Plan {
        existing: claims::placements(&board, &mut roster),
        nodes: claims::new_nodes(&problem, &board, &terms, &mut roster),
        reports: reports::reports(&problem, &board, &verdicts, &adviser),
        ..Plan::default()
    };
    reports::note_spills(&problem, &board, &solver.unlimited, &terms.rooms, &mut plan.nodes);
    list_leftovers(&problem, verdicts, &mut roster, &mut plan);
    growth::note_risks(&problem, &board, &mut plan);
    plan
}

/// The pods of one workload are listed together when their reasons agree.
fn list_leftovers(problem: &Problem<'_>, verdicts: Vec<Verdict>, roster: &mut Roster<'_>, plan: &mut Plan) {
    let mut listed = BTreeMap::<_, Vec<_>>::new();
    for Verdict { group, count, rejections } in verdicts {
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
        plan.unschedulable.push(Unschedulable { pods, rejections: verdicts::nearest_first(problem, &rejections) });
    }
}
