//! Where the buffers' room is, so that consolidation keeps it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::Pod;
use crate::scheduling::diagnosis::hearing::Hearing;
use crate::scheduling::input::problem::Problem;
use crate::scheduling::search::draft::{Draft, Waiting};
use crate::scheduling::search::first_fit::{self, Order};
use crate::scheduling::search::strategy::Strategy;

pub struct Spares<'a> {
    /// With the buffers' pods on the machines that have room for them.
    pub draft: Draft,
    /// By machine, each such pod with its group.
    pub seats: BTreeMap<usize, Vec<(usize, &'a Arc<Pod>)>>,
    /// By machine, whether a buffer could use it, but keeps no room there since it counts against a limit that blocks pods.
    pub gives_way: Vec<bool>,
}

impl<'a> Spares<'a> {
    /// `draft` has the pending pods on machines, and the rest of them waiting.
    pub fn seat(problem: &Problem<'a>, draft: &Draft) -> Option<Self> {
        let groups = problem.groups.iter().enumerate().filter(|(_, group)| group.batch.shape.is_spare());
        let mut pods: BTreeMap<_, _> = groups.map(|(index, group)| (index, group.batch.pods.clone())).collect();
        pods.first_key_value()?;
        let mut seated = draft.clone();
        seated.waiting = pods.iter().map(|(group, pods)| Waiting { group: *group, left: pods.len() as u32 }).collect();
        // A machine that only a buffer keeps gives way to the pods that its limit blocks.
        let contested = contested_accounts(problem, draft);
        for (closed, machine) in seated.closed.iter_mut().zip(&problem.snapshot.machines) {
            let accounts = &problem.market.ledger.accounts;
            *closed = contested.iter().any(|account| accounts[*account].selector.matches(&machine.facts.labels));
        }
        first_fit::sort(problem, &mut seated, Order::LargeFirst);
        first_fit::fill(problem, &mut seated, &Strategy::machines_only());
        let mut seats = BTreeMap::<_, Vec<_>>::new();
        for (machine, group) in std::mem::take(&mut seated.on_machines) {
            seats.entry(machine).or_default().extend(pods.get_mut(&group).and_then(Vec::pop).map(|pod| (group, pod)));
        }
        let mut gives_way = std::mem::replace(&mut seated.closed, draft.closed.clone());
        for (machine, gives_way) in gives_way.iter_mut().enumerate().filter(|(_, is_contested)| **is_contested) {
            *gives_way = pods.keys().any(|group| problem.groups[*group].eligible.admits(machine));
        }
        Some(Self { draft: seated, seats, gives_way })
    }
}

fn contested_accounts(problem: &Problem<'_>, draft: &Draft) -> Vec<usize> {
    let ledger = &problem.market.ledger;
    let strategy = Strategy::within(ledger.as_expected(&ledger.rooms(&[])));
    let mut blocking = BTreeSet::new();
    for waiting in draft.waiting.iter().filter(|waiting| waiting.left > 0 && strategy.is_limited()) {
        let pools = 0..problem.snapshot.pools.len();
        let rejections: Option<Vec<_>> =
            pools.map(|pool| Hearing::new(problem, draft, waiting.group, pool).rejection(&strategy)).collect();
        blocking.extend(rejections.iter().flatten().flat_map(|one| one.breaches()).map(|breach| breach.source.clone()));
    }
    (0..ledger.reported()).filter(|account| blocking.contains(&ledger.accounts[*account].source)).collect()
}
