//! Starts the successors of the pods that must not be missed, while their move can still be undone.

use std::{sync::Arc, time::Duration};

use super::{Cast, Step, checks, names};
use crate::{
    disruption::{Blocker, PodBlock, policy::surge::deployment},
    model::{Pod, SurgeNote},
};

/// A Deployment can ask for no deadline at all.
const LONGEST_SURGE: Duration = Duration::from_secs(3600);

impl Cast<'_> {
    pub(super) fn to_release(&self) -> Vec<(Arc<Pod>, SurgeNote)> {
        let gate = &self.survey.gate;
        let pods = self.old.iter().filter_map(|machine| Some((self.snapshot.pool_of(&machine.facts)?, &machine.pods)));
        let due = pods.flat_map(|(pool, pods)| pods.iter().filter(move |pod| gate.surge(pod, pool) == Ok(true)));
        due.filter_map(|pod| Some((Arc::clone(pod), gate.note(pod)?))).collect()
    }

    pub(super) fn surge(&self) -> Step {
        let (survey, record, now) = (self.survey, self.record, self.snapshot.now);
        if let Some(objection) = self.loss().or_else(|| checks::early_objection(survey, record)) {
            return Step::CallOff(objection);
        }
        let to_release = self.to_release();
        let released =
            self.old.iter().flat_map(|machine| &machine.pods).filter(|pod| pod.is_released() && pod.deletion.is_none());
        // A budget's status follows its pods with a delay.
        let blocks: Vec<_> = self.old.iter().flat_map(|machine| survey.pod_budgets.blocks(machine)).collect();
        let is_refused =
            |pod: &Pod| blocks.iter().any(|block| matches!(block, PodBlock::Budgets(held, _) if held.uid == pod.uid));
        let waiting = released.filter(|pod| !survey.gate.has_successor(pod) || is_refused(pod));
        let deadlines = waiting.chain(to_release.iter().map(|(pod, _)| pod)).map(|pod| {
            let patience =
                deployment(self.snapshot, pod).map(|deployment| deployment.progress_deadline.min(LONGEST_SURGE));
            (record.since.checked_add(patience.unwrap_or(super::BUDGET_PATIENCE)).unwrap_or(now), pod)
        });
        let Some((deadline, pod)) = deadlines.min_by_key(|(deadline, _)| *deadline) else {
            // Meanwhile other pods may have taken the room of those that have yet to move.
            let checked =
                || checks::last_check(self.snapshot, &survey.options, record).map_or_else(Step::CallOff, Step::Commit);
            return self.waits_for_pod_budgets().map_or_else(checked, |until| Step::Wait(Some(until)));
        };
        let awaiting = names(&self.new, |machine| {
            let awaited = machine.facts.claim.as_ref().and_then(|claim| claim.awaited_pods.as_ref());
            awaited.is_some_and(|uids| to_release.iter().any(|(pod, _)| uids.contains(&pod.uid)))
        });
        if deadline <= now {
            Step::CallOff(Blocker::SurgeFailed(Arc::clone(pod)))
        } else if !awaiting.is_empty() {
            Step::Open(awaiting)
        } else if to_release.is_empty() {
            Step::Wait(Some(deadline))
        } else {
            Step::Release(to_release.clone())
        }
    }
}
