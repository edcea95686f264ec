//! Why one machine stays or goes.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Blocker, Move, Options, PodBlock, SurgeObstacle, drain_step,
    policy::{Gate, renewal},
    reasons::{consolidation::Consolidation, drift},
    repair,
    safeguards::{
        budgets::Budgets,
        pod_blocks::PodBudgets,
        survey::{Candidate, Purpose, Survey, waits_until},
    },
    scale_down,
};
use crate::model::{Ailment, Cause};
use crate::{
    model::{
        DisruptionReason, Leaving, Machine, Pod, PodVolume, Pool, Removal, Requirement, Snapshot, Test, Timestamp,
        WindowReason, keys,
    },
    scheduling,
};

#[derive(Clone, Debug)]
pub enum Standing {
    /// `blockers` is never empty. `drift` is the message of its `Drifted` condition.
    Stays { blockers: Vec<Blocker>, drift: Option<String> },
    /// This move could start now. It takes none to remove what a static pool has beyond its replicas.
    Due(Option<Move>),
    /// Tainted for a move that may still be called off.
    Moving,
    /// Deleted, with this many pods still to leave.
    Draining { removal: Removal, pods: usize, hold: Option<Blocker> },
}

impl Standing {
    /// Of each machine that a static pool has beyond its replicas.
    pub fn of_surplus<'a>(snapshot: &'a Snapshot, pool: &'a Pool) -> Vec<(&'a Machine, Self)> {
        let judge = |hold: Option<Blocker>| match hold {
            Some(hold) => Self::Stays { blockers: vec![hold], drift: None },
            None => Self::Due(None),
        };
        scale_down::excess(snapshot, pool).into_iter().map(|(machine, hold)| (machine, judge(hold))).collect()
    }
}

/// `None` unless the machine is beyond the replicas of a static pool.
fn as_surplus(snapshot: &Snapshot, machine: &Machine) -> Option<Standing> {
    let all = Standing::of_surplus(snapshot, snapshot.pool_of(&machine.facts)?);
    all.into_iter().find(|(one, _)| one.facts.name == machine.facts.name).map(|(_, standing)| standing)
}

/// What else an operator would want to know of a machine.
#[derive(Clone, Debug)]
pub enum Note {
    /// It has no room for this pod of a DaemonSet.
    Undersized(Arc<Pod>),
    /// From then on it is due to be replaced ahead of its expiry.
    ExpiryTurn(Timestamp),
    AtRisk,
    Unhealthy(Ailment),
    /// It takes no new pods until its Jobs have finished.
    FinishingJobs,
    /// It goes once nothing holds it, since its pool keeps so many nodes.
    Surplus(u32),
    /// It is due as surplus, and this would block its drain.
    DrainHeld(Blocker),
    Surge(Arc<Pod>),
    NoSurge(Arc<Pod>, SurgeObstacle),
}

pub fn notes(snapshot: &Snapshot, machine: &Machine) -> Vec<Note> {
    let (facts, gate) = (&machine.facts, Gate::new(snapshot));
    let Some((pool, claim)) = snapshot.pool_of(facts).zip(facts.claim.as_ref()).filter(|_| !facts.is_deleted()) else {
        return Vec::new();
    };
    let surplus = as_surplus(snapshot, machine).and_then(|standing| match standing {
        Standing::Due(_) => {
            let removal = Removal { cause: Cause::ScaledDown, detail: String::new() };
            drain_hold(snapshot, machine, &removal).map(Note::DrainHeld)
        }
        _ => pool.replicas.map(Note::Surplus),
    });
    let own = [
        surplus,
        renewal::turned_away(snapshot, machine).cloned().map(Note::Undersized),
        renewal::expiry_turn(claim, pool).map(Note::ExpiryTurn),
        claim.at_risk_since.map(|_| Note::AtRisk),
        facts.ailment.clone().map(Note::Unhealthy),
        facts.has_taint(keys::FINISHING_JOBS_TAINT).then_some(Note::FinishingJobs),
    ];
    let surges = machine.pods.iter().filter_map(|pod| match gate.surge(pod, pool) {
        Ok(surges) => (surges || pod.is_released()).then(|| Note::Surge(Arc::clone(pod))),
        Err(obstacle) => Some(Note::NoSurge(Arc::clone(pod), obstacle)),
    });
    own.into_iter().flatten().chain(surges).collect()
}

/// The pause of a pool, and each of its windows that is shut.
pub fn policy_holds(snapshot: &Snapshot, pool: &Pool) -> Vec<Blocker> {
    let gate = Gate::new(snapshot);
    let windows = WindowReason::ALL.into_iter().filter_map(|reason| gate.window(pool, reason).err());
    gate.pause(pool).err().into_iter().chain(windows).collect()
}

fn drain_hold(snapshot: &Snapshot, machine: &Machine, removal: &Removal) -> Option<Blocker> {
    let (gate, is_voluntary) = (Gate::new(snapshot), removal.cause.spares_last_ready());
    let pause = snapshot.pool_of(&machine.facts).and_then(|pool| gate.pause(pool).err()).filter(|_| is_voluntary);
    let last = machine.pods.iter().find(|pod| is_voluntary && gate.is_last_ready(pod));
    let block = PodBudgets::new(snapshot).blocks(machine).into_iter().next().or(last.cloned().map(PodBlock::LastReady));
    pause.or(block.map(Blocker::Pod))
}

/// Judges the machine at this index on its own. One that stays may still go as part of a larger move.
pub fn standing(snapshot: &Snapshot, options: &Options, machine: usize) -> Standing {
    let Some(subject) = snapshot.machines.get(machine) else {
        return Standing::Stays { blockers: vec![Blocker::Unmanaged], drift: None };
    };
    match &subject.facts.leaving {
        Some(Leaving::Tainted) => Standing::Moving,
        Some(Leaving::Deleted { removal, .. }) => Standing::Draining {
            removal: removal.clone(),
            pods: drain_step(&subject.pods, None, snapshot.now).remaining,
            hold: drain_hold(snapshot, subject, removal),
        },
        None if let Some(found) = as_surplus(snapshot, subject) => found,
        None => {
            let mut snapshot = snapshot.clone();
            snapshot.ongoing.nominated = awaited_machines(&snapshot);
            let survey = Survey::new(&snapshot, options, Purpose::Start);
            let drift = subject.facts.claim.as_ref().and_then(|claim| claim.drifted.clone()).map(|(_, drift)| drift);
            match survey.candidate(machine).and_then(|candidate| best_alone(&survey, &candidate)) {
                Ok(found) => Standing::Due(Some(found)),
                Err(first) => Standing::Stays { blockers: all_blockers(&survey, subject, first), drift },
            }
        }
    }
}

/// `first`, and whatever else would keep the machine once that is mended.
pub(super) fn all_blockers(survey: &Survey<'_>, machine: &Machine, first: Blocker) -> Vec<Blocker> {
    let (snapshot, facts) = (survey.snapshot, machine.facts.as_ref());
    let local = local_volume(snapshot, machine);
    let mut blockers: Vec<_> =
        Some(first).filter(|first| *first != Blocker::NoRoom || local.is_none()).into_iter().chain(local).collect();
    let Some(pool) = facts.pool().and_then(|name| snapshot.pool(name)) else { return blockers };
    let has_pods = machine.pods.iter().any(|pod| pod.is_reschedulable());
    let due = renewal::renewals(snapshot, machine, pool).first().map(|(renewal, _)| *renewal);
    let reason = match due {
        Some(_) => DisruptionReason::Drifted,
        None if has_pods => DisruptionReason::Underutilized,
        None => DisruptionReason::Empty,
    };
    let mut further = survey.holds(machine, pool, reason, due);
    further.extend(repair::hold(snapshot, facts));
    further.extend(facts.do_not_disrupt.then_some(Blocker::NodeProtected));
    if reason != DisruptionReason::Drifted
        || facts.claim.as_ref().is_some_and(|claim| claim.termination_grace.is_none())
    {
        // One pod stands for all that the same budgets hold.
        let mut named = Vec::new();
        for block in survey.pod_blocks(machine, pool) {
            if block.budgets().is_empty() || !named.contains(&block.budgets().to_vec()) {
                named.push(block.budgets().to_vec());
                further.push(Blocker::Pod(block));
            }
        }
    }
    if reason != DisruptionReason::Drifted && pool.replicas.is_none() {
        further.extend(pool.disruption.consolidate_after.is_none().then_some(Blocker::Never));
        further.extend(waits_until(facts, pool, snapshot.now).map(Blocker::Waiting));
    }
    further.extend(survey.gate.objections(machine, pool, reason));
    further.extend(survey.has_turn(facts, reason).err().filter(|_| has_pods));
    further.extend(Budgets::now(snapshot).check(&pool.name, reason).err());
    further.retain(|blocker| !blockers.contains(blocker));
    blockers.extend(further);
    for blocker in &mut blockers {
        if let Blocker::NodeBudget(budget) = blocker {
            let window = budget.index.and_then(|index| pool.disruption.budgets.get(index)?.window.as_ref());
            budget.until = window.and_then(|window| window.closes(snapshot.now));
        }
    }
    blockers
}

/// Drivers pin a volume by the hostname, or by a label of their own that holds the node's name.
fn local_volume(snapshot: &Snapshot, machine: &Machine) -> Option<Blocker> {
    let (storage, names) =
        (&snapshot.storage, [Some(machine.facts.name.as_str()), machine.facts.label(keys::HOSTNAME)]);
    let names_it = |one: &Requirement| matches!(&one.test, Test::In(values) if values.iter().all(|value| names.contains(&Some(value))));
    machine.pods.iter().filter(|pod| pod.is_reschedulable()).find_map(|pod| {
        let mut claims = pod.volumes.iter().filter(|volume| !pod.leaves_behind(volume)).map(PodVolume::claim);
        let claim = claims.find(|claim| {
            let bound = storage.claims.get(&(pod.shape.namespace.clone(), (*claim).to_owned()));
            let volume = bound.and_then(|bound| storage.volumes.get(bound.volume.as_ref()?));
            volume.is_some_and(|volume| volume.node_terms.0.iter().all(|term| term.0.iter().any(names_it)))
        })?;
        Some(Blocker::LocalVolume(Arc::clone(pod), claim.to_owned()))
    })
}

/// The machines that pending pods would go to, for callers that have no provisioner to ask.
pub(super) fn awaited_machines(snapshot: &Snapshot) -> BTreeSet<String> {
    let placements = if snapshot.pending.is_empty() { Vec::new() } else { scheduling::plan(snapshot).existing };
    let planned =
        placements.iter().filter_map(|placed| Some(snapshot.machines.get(placed.machine)?.facts.name.clone()));
    planned.chain(snapshot.ongoing.nominated.iter().cloned()).collect()
}

pub(super) fn best_alone<'a>(survey: &Survey<'a>, candidate: &Candidate<'a>) -> Result<Move, Blocker> {
    let to_save = if candidate.is_empty() { DisruptionReason::Empty } else { DisruptionReason::Underutilized };
    if candidate.renewal.is_none() {
        return alone(survey, candidate, to_save);
    }
    alone(survey, candidate, DisruptionReason::Drifted)
        .or_else(|blocker| alone(survey, candidate, to_save).map_err(|_| blocker))
}

/// A node budget is blamed last, since it only sets the pace.
fn alone<'a>(survey: &Survey<'a>, candidate: &Candidate<'a>, reason: DisruptionReason) -> Result<Move, Blocker> {
    survey.permits(candidate, reason)?;
    let set = [candidate];
    let found = match reason {
        DisruptionReason::Underutilized => {
            let consolidation = Consolidation::new(survey, &[]);
            let found = consolidation.of(&set);
            found
                .map_err(|blocker| if consolidation.has_room_for(&set) { blocker } else { Blocker::NoRoom })
                .map_err(|blocker| if candidate.evictions == 0 { candidate.occupant() } else { blocker })?
        }
        DisruptionReason::Drifted if candidate.needs_successor() => {
            drift::replace(survey, &set, &survey.closed(reason, &[]))?
        }
        DisruptionReason::Drifted | DisruptionReason::Empty => Move::removing(reason, &set),
    };
    if found.needs_room() {
        survey.has_turn(&candidate.machine.facts, reason)?;
    }
    Budgets::now(survey.snapshot).check(&candidate.pool.name, reason)?;
    Ok(found)
}
