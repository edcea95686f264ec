//! What keeps a node's drain from finishing, and how that is told.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    cluster::Subject,
    controllers::{claims::drain::Remainder, runtime::Env},
    disruption::{Blocker, PodBlock},
    explain,
    model::Policy,
    telemetry::{DrainBlocker, DrainGauges, Phase, Repeats},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hold {
    /// As a condition's reason, and as a log line's.
    pub reason: &'static str,
    label: &'static str,
    pub message: String,
    /// The pod that the message names, and its budgets.
    pod: Option<String>,
    pdb: Option<String>,
    blockers: BTreeSet<DrainBlocker>,
    /// Of all the node's pods, by namespace and name.
    budgets: BTreeSet<(String, String)>,
}

impl Hold {
    pub fn of_pods(progress: &Remainder) -> Option<Self> {
        let Some(first) = progress.blocks.first() else {
            let message = progress.failure.clone()?;
            return Some(Self { reason: "EvictionFailed", label: "eviction_failed", message, ..Self::default() });
        };
        let (reason, label, pod) = match first {
            PodBlock::Protected(pod) => ("DoNotDisrupt", "do_not_disrupt", pod),
            PodBlock::Budgets(pod, _) => ("PodDisruptionBudget", "pdb", pod),
            PodBlock::LastReady(pod) => ("LastReadyPod", "last_ready_pod", pod),
        };
        let named: Vec<_> = first.budgets().iter().map(|one| format!("{}/{}", one.namespace, one.name)).collect();
        let blockers = progress.blocks.iter().map(|block| match block {
            PodBlock::Protected(_) => DrainBlocker::DoNotDisrupt,
            PodBlock::Budgets(..) => DrainBlocker::Pdb,
            PodBlock::LastReady(_) => DrainBlocker::LastReadyPod,
        });
        Some(Self {
            reason,
            label,
            message: explain::pod_block_message(first),
            pod: Some(pod.to_string()),
            pdb: (!named.is_empty()).then(|| named.join(",")),
            blockers: blockers.collect(),
            budgets: budget_names(&progress.blocks),
        })
    }

    pub fn of_pause(policy: Arc<Policy>) -> Self {
        let message = explain::blocker_message(&Blocker::Paused(policy));
        Self { reason: "Paused", label: "paused", message, ..Self::default() }
    }

    pub fn of_volumes(volumes: &[String]) -> Self {
        Self {
            reason: "AwaitingVolumeDetachment",
            label: "volumes",
            message: explain::volumes_message(volumes),
            blockers: [DrainBlocker::Volumes].into(),
            ..Self::default()
        }
    }

    pub fn count(&self, pool: &str, gauges: &mut DrainGauges) {
        for blocker in &self.blockers {
            *gauges.blocked.entry((pool.to_owned(), *blocker)).or_default() += 1;
        }
        for budget in &self.budgets {
            *gauges.pdbs.entry(budget.clone()).or_default() += 1;
        }
    }
}

/// The namespace and name of each budget behind these blocks.
pub fn budget_names(blocks: &[PodBlock]) -> BTreeSet<(String, String)> {
    blocks.iter().flat_map(PodBlock::budgets).map(|budget| (budget.namespace.clone(), budget.name.clone())).collect()
}

/// One line and one event when a cause starts, however many of the node's pods it holds in turn.
pub fn report(env: &Env, repeats: &mut Repeats, hold: Option<&Hold>, about: &[Subject]) {
    let causes = hold.iter().map(|hold| format!("{}/{}", hold.label, hold.pdb.as_deref().unwrap_or_default()));
    for (_, phase) in repeats.observe(causes.collect(), env.now()) {
        match (phase, hold) {
            (Phase::Ended, Some(_)) => {}
            (_, None) => tracing::info!("drain is no longer blocked"),
            (Phase::Started | Phase::Reminder, Some(hold)) => {
                let (pod, pdb) = (hold.pod.as_deref(), hold.pdb.as_deref());
                tracing::warn!(reason = hold.label, pod, pdb, detail = %hold.message, "drain is blocked");
                let event = if hold.blockers.contains(&DrainBlocker::Volumes) { hold.reason } else { "FailedDraining" };
                about.iter().for_each(|subject| env.cluster.event(subject.clone(), true, event, hold.message.clone()));
            }
        }
    }
}
