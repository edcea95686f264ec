//! Takes a move from its stored state and the snapshot to its next step.

mod checks;
mod hand_over;
mod surge;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

pub use self::checks::recheck;
use super::{
    Blocker, Options, PodBlock,
    safeguards::survey::{Purpose, Survey},
};
use crate::{
    limits,
    model::{Leaving, Machine, MovePhase, MoveRecord, Pod, Snapshot, SurgeNote, Timestamp, has_passed},
};

/// How long a move that is ready waits for a PodDisruptionBudget which other evictions have used up.
const BUDGET_PATIENCE: Duration = Duration::from_secs(120);
/// A last check that nothing has followed for this long, as when the leader died, is made again.
const CHECK_LIFE: Duration = Duration::from_secs(30);

/// What a step depends on besides the cluster.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    pub options: Options,
    /// How long replacements may take to come up.
    pub patience: Duration,
    /// The next leader may be Karpenter, which would leave a held replacement cordoned.
    pub is_stopping: bool,
    /// A live list has just shown that the snapshot has every pod of the move's machines.
    pub knows_every_pod: bool,
}

/// The lists hold the names of claims, and are never empty.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Until the cluster changes, or until then.
    Wait(Option<Timestamp>),
    /// Taint the machines that are to go.
    Mark(Vec<String>),
    /// List their pods, and ask again.
    RollCall,
    /// It has passed the last check, and some pods' successors are to start first.
    BeginSurge,
    /// Have their ReplicaSets let these pods go.
    Release(Vec<(Arc<Pod>, SurgeNote)>),
    /// These are sure to go.
    Commit(Vec<String>),
    Remove(Vec<String>),
    /// Let these replacements take pods.
    Open(Vec<String>),
    CallOff(Blocker),
    /// Give these replacements up.
    Cancel(Vec<String>),
    Unmark(Vec<String>),
    /// Forget the move. It was undone if launches for its pods ate up the saving.
    Finish {
        was_undone: bool,
    },
}

/// A move's machines as they are now.
struct Cast<'a> {
    survey: &'a Survey<'a>,
    snapshot: &'a Snapshot,
    record: &'a MoveRecord,
    old: Vec<&'a Machine>,
    new: Vec<&'a Machine>,
}

pub fn next_step(snapshot: &Snapshot, record: &MoveRecord, circumstances: &Circumstances) -> Step {
    step(&Survey::new(snapshot, &circumstances.options, Purpose::Finish), record, circumstances)
}

/// That of each of the snapshot's moves, in order.
pub fn next_steps(snapshot: &Snapshot, circumstances: &Circumstances) -> Vec<Step> {
    let survey = Survey::new(snapshot, &circumstances.options, Purpose::Finish);
    snapshot.ongoing.moves.iter().map(|record| step(&survey, record, circumstances)).collect()
}

fn step<'a>(survey: &'a Survey<'a>, record: &'a MoveRecord, circumstances: &Circumstances) -> Step {
    let snapshot = survey.snapshot;
    let cast = Cast {
        survey,
        snapshot,
        record,
        old: snapshot.machines.iter().filter(|machine| record.removes(&machine.facts)).collect(),
        new: snapshot.machines.iter().filter(|machine| record.launches(&machine.facts)).collect(),
    };
    let standing = names(&cast.old, |machine| !machine.facts.is_deleted());
    let is_stale = standing.len() == record.claims.len() && has_passed(record.since, CHECK_LIFE, snapshot.now);
    let pause = cast.old.iter().find_map(|machine| survey.gate.pause(snapshot.pool_of(&machine.facts)?).err());
    match (record.phase, pause) {
        (MovePhase::CalledOff, _) => cast.undo(),
        // Something else has removed them all, so their pods need the replacements.
        (MovePhase::Preparing | MovePhase::Surging, _) if standing.is_empty() => Step::Commit(record.claims.clone()),
        (_, Some(pause)) if standing.len() == record.claims.len() => Step::CallOff(pause),
        (MovePhase::Preparing, _) => cast.prepare(circumstances),
        (MovePhase::Surging, _) => cast.surge(),
        (MovePhase::Committed, Some(pause)) if !standing.is_empty() => Step::Wait(pause.until()),
        (MovePhase::Committed, _) if is_stale => cast.prepare(circumstances),
        (MovePhase::Committed, _) if !standing.is_empty() => Step::Remove(standing),
        (MovePhase::Committed, _) => cast.hand_over(circumstances.is_stopping),
    }
}

impl Cast<'_> {
    /// What has become of its machines that it cannot go on without.
    fn loss(&self) -> Option<Blocker> {
        let coming = names(&self.new, |machine| machine.facts.leaving.is_none() && !machine.facts.overdue);
        let failed = self.record.replacements.iter().find(|name| !coming.contains(name));
        let is_partial = names(&self.old, |machine| !machine.facts.is_deleted()).len() < self.record.claims.len();
        failed
            .cloned()
            .map(Blocker::ReplacementFailed)
            .or((self.record.needs_room() && is_partial).then_some(Blocker::Leaving))
    }

    fn prepare(&self, circumstances: &Circumstances) -> Step {
        let (record, now) = (self.record, self.snapshot.now);
        if let Some(loss) = self.loss() {
            return Step::CallOff(loss);
        }
        if has_passed(record.since, circumstances.patience, now) {
            return Step::CallOff(Blocker::TimedOut);
        }
        let unmarked = names(&self.old, |machine| !is_marked(machine) && !machine.facts.is_deleted());
        if !unmarked.is_empty() {
            return Step::Mark(unmarked);
        }
        if !self.new.iter().all(|machine| machine.facts.is_up()) {
            let wait = Step::Wait(record.since.checked_add(circumstances.patience).ok());
            return checks::early_objection(self.survey, record).map_or(wait, Step::CallOff);
        }
        if let Some(until) = self.waits_for_pod_budgets() {
            return Step::Wait(Some(until));
        }
        if !circumstances.knows_every_pod {
            return Step::RollCall;
        }
        match checks::last_check(self.snapshot, &circumstances.options, record) {
            Ok(_) if record.needs_room() && !self.to_release().is_empty() => Step::BeginSurge,
            checked => checked.map_or_else(Step::CallOff, Step::Commit),
        }
    }

    fn waits_for_pod_budgets(&self) -> Option<Timestamp> {
        let unbounded = self.old.iter().filter(|machine| {
            self.record.ceiling.is_some()
                || machine.facts.claim.as_ref().is_some_and(|claim| claim.termination_grace.is_none())
        });
        let blocks: Vec<_> = unbounded
            .filter_map(|machine| Some(self.survey.pod_blocks(machine, self.snapshot.pool_of(&machine.facts)?)))
            .flatten()
            .collect();
        let until = last_pod_event(&self.new, self.record.since).checked_add(BUDGET_PATIENCE).ok()?;
        let may_pass = self.record.needs_room() && !blocks.is_empty() && blocks.iter().all(PodBlock::may_pass);
        (may_pass && self.snapshot.now < until).then_some(until)
    }

    /// Replacements go first, since a machine counts against limits again once its taint is off.
    fn undo(&self) -> Step {
        let stands = |name: &String| {
            let mut machines = self.snapshot.machines.iter().map(|machine| &machine.facts);
            machines.any(|facts| !facts.is_deleted() && facts.claim.as_ref().is_some_and(|claim| claim.name == *name))
        };
        let is_needless = |machine: &Machine| machine.facts.claim.iter().flat_map(|claim| &claim.replaces).any(stands);
        // One that a surge opened may have taken other pods since.
        let is_kept = |machine: &Machine| {
            !machine.facts.is_held()
                && machine.pods.iter().any(|pod| pod.is_reschedulable() && pod.ready)
                && self.has_room_for_both()
        };
        let needless =
            names(&self.new, |machine| !machine.facts.is_deleted() && is_needless(machine) && !is_kept(machine));
        let standing = self.old.iter().filter(|machine| !machine.facts.is_deleted());
        let is_undoing_surge =
            standing.flat_map(|machine| &machine.pods).any(|pod| pod.surge.is_some() && pod.deletion.is_none());
        let held = names(&self.new, |machine| !machine.facts.is_deleted() && machine.facts.is_held());
        let marked = names(&self.old, |machine| {
            !machine.facts.is_deleted() && (is_marked(machine) || machine.facts.leaving.is_some())
        });
        if is_undoing_surge {
            Step::Wait(None)
        } else if !needless.is_empty() {
            Step::Cancel(needless)
        } else if !held.is_empty() {
            Step::Open(held)
        } else if marked.is_empty() {
            Step::Finish { was_undone: false }
        } else if self.must_outlast_replacements() {
            Step::Wait(None)
        } else {
            Step::Unmark(marked)
        }
    }

    /// Whether the replacements may stay for good. The machines of other moves count too, since those may yet come back.
    fn has_room_for_both(&self) -> bool {
        let lifted = self.lifted(|_| true);
        !limits::passes_a_limit(&lifted, &[&self.without_replacements(&lifted)])
    }

    /// Whether a limit has no room for the old machines beside what is left of their replacements.
    fn must_outlast_replacements(&self) -> bool {
        self.snapshot.machines.iter().any(|machine| self.is_replacement(machine)) && {
            let lifted = self.lifted(|machine| self.record.removes(&machine.facts));
            // A limit that was lowered is passed without the replacements too, so waiting for them would not help.
            limits::passes_a_limit(&lifted, &[self.snapshot, &self.without_replacements(&lifted)])
        }
    }

    /// The cluster once the taints are off these machines.
    fn lifted(&self, returns: impl Fn(&Machine) -> bool) -> Snapshot {
        let mut lifted = self.snapshot.clone();
        for machine in lifted.machines.iter_mut().filter(|machine| returns(machine)) {
            if machine.facts.leaving == Some(Leaving::Tainted) {
                Arc::make_mut(&mut machine.facts).leaving = None;
            }
        }
        lifted
    }

    fn without_replacements(&self, snapshot: &Snapshot) -> Snapshot {
        let mut rest = snapshot.clone();
        rest.machines.retain(|machine| !self.is_replacement(machine));
        rest
    }

    /// Those of an earlier move of the same machines are, too.
    fn is_replacement(&self, machine: &Machine) -> bool {
        machine.facts.claim.iter().flat_map(|claim| &claim.replaces).any(|name| self.record.claims.contains(name))
    }
}

fn is_marked(machine: &Machine) -> bool {
    machine.facts.claim.as_ref().is_some_and(|claim| claim.marked)
}

fn names(machines: &[&Machine], is_wanted: impl Fn(&Machine) -> bool) -> Vec<String> {
    let wanted = machines.iter().filter(|machine| is_wanted(machine));
    wanted.filter_map(|machine| Some(machine.facts.claim.as_ref()?.name.clone())).collect()
}

/// When one of the machines last came up or saw a pod come or go, and no earlier than `since`.
fn last_pod_event(machines: &[&Machine], since: Timestamp) -> Timestamp {
    machines.iter().filter_map(|machine| machine.facts.claim.as_ref()?.last_pod_event).fold(since, Timestamp::max)
}
