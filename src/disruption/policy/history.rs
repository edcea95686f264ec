//! What a move leaves in its pool's history.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::model::{
    History, Machine, MachineFacts, MovePhase, MoveRecord, ReplicaCounts, Roll, Snapshot, Timestamp, digest,
};

/// In seconds, how long a machine counts as having taken in moved pods.
const HOST_MEMORY: i64 = 24 * 3600;
/// These bound a pool's annotation. The oldest entries give way.
const MOST_HOSTS: usize = 400;
const MOST_WORKLOADS: usize = 1_500;

#[derive(Clone, Copy, Debug)]
pub enum Milestone<'a> {
    Begun,
    Committed,
    Finished,
    /// With the cause, if that halts a roll.
    CalledOff(Option<&'a str>),
}

/// A dump need not hold claims.
pub fn host_key(facts: &MachineFacts) -> &str {
    facts.claim.as_ref().map_or(&facts.name, |claim| &claim.name)
}

pub fn movable_pods(machine: &Machine) -> usize {
    machine.pods.iter().filter(|pod| pod.is_reschedulable()).count()
}

pub(super) fn is_recent_host(second: i64, now: Timestamp) -> bool {
    now.as_second().saturating_sub(second) < HOST_MEMORY
}

pub fn remember(history: &mut History, snapshot: &Snapshot, record: &MoveRecord, milestone: Milestone<'_>) {
    if !record.needs_room() {
        return;
    }
    history.last_move = Some(snapshot.now);
    let old = snapshot.machines.iter().filter(|machine| record.removes(&machine.facts));
    let moved = match milestone {
        Milestone::Committed => {
            let pods = old.clone().flat_map(|machine| &machine.pods).filter(|pod| pod.deletion.is_none());
            pods.filter_map(|pod| pod.workload_name()).collect()
        }
        Milestone::Finished => note_successors(history, snapshot, record),
        Milestone::Begun | Milestone::CalledOff(_) => BTreeSet::new(),
    };
    note_cooldowns(history, snapshot, &moved);

    // A wave that a further change has overtaken proves nothing about that one.
    let current = snapshot.ongoing.revisions.get(&record.pool);
    let Some(revision) = record.revision.as_ref().filter(|own| Some(*own) == current) else { return };
    history.roll.take_if(|roll| roll.revision != *revision);
    if let Milestone::Begun = milestone {
        let change =
            old.filter_map(|machine| machine.facts.claim.as_ref()?.drifted.clone()).min().unwrap_or_default().1;
        let (began, progressed) = (snapshot.now, snapshot.now);
        history.roll.get_or_insert(Roll { revision: revision.clone(), change, began, progressed, ..Roll::default() });
    }
    let Some(roll) = &mut history.roll else { return };
    let soak = snapshot.pool(&record.pool).and_then(|pool| pool.policies.rollout(0)).map(|rollout| rollout.soak);
    let soak_end = |soak: Duration| snapshot.now.checked_add(soak).unwrap_or(Timestamp::MAX);
    match milestone {
        Milestone::Begun => {}
        Milestone::Committed => {
            (roll.done, roll.progressed, roll.soak_until) =
                (roll.done + record.claims.len(), snapshot.now, soak.map(soak_end));
            watch(roll, snapshot, moved.iter().filter(|_| soak.is_some()));
        }
        Milestone::Finished => roll.soak_until = soak.map(soak_end),
        Milestone::CalledOff(cause) => {
            roll.halt = roll.halt.take().or(soak.and(cause).map(str::to_owned));
            if record.phase == MovePhase::Committed {
                roll.done = roll.done.saturating_sub(record.claims.len());
            }
        }
    }
}

/// Returns their workloads.
fn note_successors(history: &mut History, snapshot: &Snapshot, record: &MoveRecord) -> BTreeSet<String> {
    let (mut hosts, mut workloads) = (BTreeMap::new(), BTreeSet::new());
    for machine in snapshot.machines.iter().filter(|machine| machine.facts.leaving.is_none()) {
        let key = host_key(&machine.facts);
        let successors: Vec<_> = machine.pods.iter().filter(|pod| record.has_successor(pod)).collect();
        let entry = if successors.is_empty() {
            history.hosts.get(key).copied().filter(|(second, _)| is_recent_host(*second, snapshot.now))
        } else {
            Some((snapshot.now.as_second(), movable_pods(machine)))
        };
        hosts.extend(entry.map(|entry| (key.to_owned(), entry)));
        workloads.extend(successors.into_iter().filter_map(|pod| pod.workload_name()));
    }
    history.hosts = latest(hosts, MOST_HOSTS);
    workloads
}

fn note_cooldowns(history: &mut History, snapshot: &Snapshot, moved: &BTreeSet<String>) {
    let longest = snapshot.pools.iter().filter_map(|pool| pool.policies.pod_cooldown()).max().unwrap_or_default();
    let (mut workloads, now) = (std::mem::take(&mut history.workloads), snapshot.now.as_second());
    workloads.extend(moved.iter().map(|name| (digest(name), now)));
    workloads.retain(|_, second| now.abs_diff(*second) < longest.as_secs());
    history.workloads = latest(workloads, MOST_WORKLOADS);
}

/// A wave begins only once those before it are ready again, so they are what gives way.
fn watch<'a>(roll: &mut Roll, snapshot: &Snapshot, workloads: impl Iterator<Item = &'a String>) {
    let counts = ReplicaCounts::of(snapshot);
    let before = workloads.map(|name| (digest(name), counts.get(name).ready - counts.get(name).released));
    let wave: Vec<_> = before.filter(|(_, ready)| *ready > 0).take(MOST_WORKLOADS).collect();
    if roll.watched.len() + wave.len() > MOST_WORKLOADS {
        roll.watched.clear();
    }
    for (workload, ready) in wave {
        let most = roll.watched.entry(workload).or_default();
        *most = ready.max(*most);
    }
}

fn latest<T: Copy + Ord>(entries: BTreeMap<String, T>, most: usize) -> BTreeMap<String, T> {
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort_by_key(|(_, entry)| *entry);
    entries.split_off(entries.len().saturating_sub(most)).into_iter().collect()
}
