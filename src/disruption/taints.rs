//! The taints that keep new pods off machines which are to go, though no move has them yet.

use std::{collections::BTreeSet, time::Duration};

use super::{Move, safeguards::survey::Survey};
use crate::model::{ConsolidationPolicy, Machine, Pod, Pool, Snapshot, Timestamp, has_passed, keys, repelling};

/// How long a taint outlasts its cause, so that the next move finds it in place.
const LINGER: Duration = Duration::from_secs(120);
/// A pod that has waited this long gets the room of a machine that waits for its Jobs.
const POD_PATIENCE: Duration = Duration::from_secs(120);

/// The taints that a node should have, where it has others.
#[derive(Clone, Debug, PartialEq)]
pub struct TaintChange {
    pub node: String,
    pub goes_next: bool,
    pub finishes_jobs: bool,
}

/// `moves` are about to begin, and the machines at the indices `awaiting_jobs` would go but for their Jobs.
pub(super) fn changes(survey: &Survey<'_>, moves: &[Move], awaiting_jobs: &BTreeSet<usize>) -> Vec<TaintChange> {
    let snapshot = survey.snapshot;
    let moves: Vec<_> = moves.iter().filter(|planned| planned.needs_room()).collect();
    let next: BTreeSet<_> = moves.iter().flat_map(|planned| &planned.goes_next).collect();
    let hosts: BTreeSet<_> =
        moves.iter().flat_map(|planned| &planned.placements).map(|placed| placed.machine).collect();
    let staying = snapshot.machines.iter().enumerate().filter(|(_, machine)| machine.facts.leaving.is_none());
    let changes = staying.filter_map(|(index, machine)| {
        let facts = &machine.facts;
        let has = [keys::GOES_NEXT_TAINT, keys::FINISHING_JOBS_TAINT].map(|key| facts.has_taint(key));
        let pool = snapshot.pool_of(facts).filter(|pool| survey.gate.pause(pool).is_ok());
        let goes_next = pool.is_some_and(|pool| {
            let own = moves.iter().find(|planned| planned.machines.iter().any(|old| old.pool() == Some(&pool.name)));
            let is_wanted = match own {
                Some(planned) => planned.renewal.is_some() && survey.due()[index] && !planned.removes(&facts.name),
                None => has[0] && is_moving(snapshot, pool),
            };
            (is_wanted || next.contains(&facts.name)) && !hosts.contains(&index) && !survey.is_host(facts)
        });
        let finishes_jobs = (has[1] || awaiting_jobs.contains(&index))
            && pool.is_some_and(|pool| waits_for_jobs(snapshot, machine, pool));
        (has != [goes_next, finishes_jobs]).then(|| TaintChange { node: facts.name.clone(), goes_next, finishes_jobs })
    });
    changes.collect()
}

fn is_moving(snapshot: &Snapshot, pool: &Pool) -> bool {
    let last = snapshot.ongoing.histories.get(&pool.name).and_then(|history| history.last_move);
    snapshot.ongoing.moves.iter().any(|record| record.pool == pool.name)
        || last.is_some_and(|last| !has_passed(last, LINGER, snapshot.now))
}

fn waits_for_jobs(snapshot: &Snapshot, machine: &Machine, pool: &Pool) -> bool {
    let has_jobs = machine.pods.iter().any(|pod| pod.shape.is_job() && pod.is_reschedulable());
    let is_starved = |pod: &Pod| {
        pod.node_name.is_none()
            && pod.created.is_some_and(|created| has_passed(created, POD_PATIENCE, snapshot.now))
            && would_fit(pod, machine)
    };
    pool.policies.any(|policy| policy.finishes_jobs)
        && pool.disruption.consolidation != ConsolidationPolicy::WhenEmpty
        && jobs_linger_until(machine, pool).is_some_and(|until| has_jobs || snapshot.now < until)
        && !snapshot.pending.iter().any(|pod| is_starved(pod))
}

/// `None` if the pool is never consolidated.
fn jobs_linger_until(machine: &Machine, pool: &Pool) -> Option<Timestamp> {
    let claim = machine.facts.claim.as_ref()?;
    claim.last_pod_event.unwrap_or(claim.created).checked_add(pool.disruption.consolidate_after? + LINGER).ok()
}

fn would_fit(pod: &Pod, machine: &Machine) -> bool {
    let mut taints = machine.facts.taints.clone();
    taints.retain(|taint| taint.key != keys::FINISHING_JOBS_TAINT);
    let mut needed = pod.shape.requests.clone();
    machine.pods.iter().for_each(|other| needed.add(&other.shape.requests));
    pod.shape.requests.iter().all(|(name, _)| needed.get(name) <= machine.facts.allocatable.get(name))
        && pod.shape.node_terms.matches(&machine.facts.labels)
        && repelling(&taints, &pod.shape.tolerations).is_none()
}

/// When a taint may have to go though nothing changed.
pub(super) fn timers(snapshot: &Snapshot) -> Vec<Timestamp> {
    let closed = snapshot.machines.iter().filter(|machine| machine.facts.has_taint(keys::FINISHING_JOBS_TAINT));
    let mut times: Vec<_> =
        closed.filter_map(|machine| jobs_linger_until(machine, snapshot.pool_of(&machine.facts)?)).collect();
    if !times.is_empty() {
        times.extend(snapshot.pending.iter().filter_map(|pod| pod.created?.checked_add(POD_PATIENCE).ok()));
    }
    times.extend(snapshot.ongoing.histories.values().filter_map(|history| history.last_move?.checked_add(LINGER).ok()));
    times
}
