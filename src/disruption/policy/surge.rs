//! Which pods get a ready successor before they are evicted, and how that is undone.

use std::{sync::Arc, time::Duration};

use super::Gate;
use crate::model::{
    DeploymentFacts, Machine, MovePhase, Pod, Pool, Snapshot, Surge, SurgeNote, Timestamp, has_passed, keys,
};

/// A pod that has had its label back for this long and has not been adopted has lost its ReplicaSet.
const ADOPTION: Duration = Duration::from_secs(60);

/// Why a pod that needs a successor first cannot have one.
#[derive(Clone, Debug, PartialEq)]
pub enum SurgeObstacle {
    NoDeployment,
    Recreate,
    /// It tolerates the taint of a node that is to go, and so could its successor.
    Tolerates,
    /// The name of a claim that only one node can mount.
    Volume(String),
    /// It allows no other of its kind in its domain of this key.
    AntiAffinity(String),
    Forbidden,
    DeploymentUnknown,
    /// Its Deployment is rolling out pods that have no node, and may not replace one of the revision before.
    RollingOut,
}

impl SurgeObstacle {
    /// Whether the operator can mend it. The others last, so they do not hold up a replacement that is due.
    pub fn is_operators(&self) -> bool {
        matches!(self, Self::Forbidden | Self::DeploymentUnknown | Self::RollingOut)
    }
}

impl Gate<'_> {
    /// Whether the pod's successor is to start first.
    pub fn surge(&self, pod: &Pod, pool: &Pool) -> Result<bool, SurgeObstacle> {
        let (surge, snapshot) = (pool.policies.surge(), self.snapshot);
        if surge == Surge::Never || !pod.is_serving() || pod.is_released() || pod.is_protected(snapshot.now) {
            return Ok(false);
        }
        let Some(name) = pod.workload_name() else { return Ok(false) };
        let replicas = self.replicas(pod);
        // The room that another pod's surge has made in a budget is for that pod.
        let mut strict = snapshot.pod_budgets.iter().filter(|budget| budget.never_allows || replicas.released > 0);
        let is_needed = replicas.ready - replicas.released <= 1 || strict.any(|budget| budget.covers(&pod.shape));
        let obstacle = match snapshot.deployments.get(&name) {
            _ if !is_needed && surge == Surge::WhenNeeded => return Ok(false),
            _ if pod.shape.controller().is_none_or(|(kind, _)| kind != "Deployment") => {
                Some(SurgeObstacle::NoDeployment)
            }
            None => Some(SurgeObstacle::DeploymentUnknown),
            Some(deployment) => obstacle(snapshot, pod, deployment)
                .or(pool.policies.any(|policy| policy.is_surge_forbidden).then_some(SurgeObstacle::Forbidden))
                .or((replicas.released == 0 && is_rolling_out(snapshot, pod)).then_some(SurgeObstacle::RollingOut)),
        };
        match obstacle {
            Some(obstacle) if is_needed || obstacle.is_operators() => Err(obstacle),
            obstacle => Ok(obstacle.is_none()),
        }
    }

    /// What is stored on the pod as it is let go.
    pub fn note(&self, pod: &Pod) -> Option<SurgeNote> {
        Some(SurgeNote {
            deployment: pod.shape.controller()?.1.to_owned(),
            template_hash: pod.shape.labels.get(keys::TEMPLATE_HASH)?.clone(),
            ready: self.replicas(pod).ready,
            restored: None,
        })
    }

    /// Whether the Deployment of a pod that was let go has as many ready pods without such as it had before.
    pub fn has_successor(&self, pod: &Pod) -> bool {
        let (replicas, wanted) = (self.replicas(pod), deployment(self.snapshot, pod).map_or(1, |one| one.replicas));
        pod.surge.as_ref().is_none_or(|note| replicas.ready - replicas.released >= note.ready.min(wanted))
    }
}

pub fn deployment<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Option<&'a DeploymentFacts> {
    snapshot.deployments.get(&pod.workload_name()?)
}

fn obstacle(snapshot: &Snapshot, pod: &Pod, deployment: &DeploymentFacts) -> Option<SurgeObstacle> {
    let mut terms = pod.shape.anti_affinity.iter();
    let term = terms.find(|term| term.topology_key != keys::HOSTNAME && pod.shape.is_selected_by(term));
    deployment
        .recreates
        .then_some(SurgeObstacle::Recreate)
        .or(pod.tolerates_disruption().then_some(SurgeObstacle::Tolerates))
        .or(pod.single_node_claim(&snapshot.storage).map(|claim| SurgeObstacle::Volume(claim.to_owned())))
        .or(term.map(|term| SurgeObstacle::AntiAffinity(term.topology_key.clone())))
}

fn is_rolling_out(snapshot: &Snapshot, pod: &Pod) -> bool {
    let is_other_revision =
        |other: &Pod| other.shape.labels.get(keys::TEMPLATE_HASH) != pod.shape.labels.get(keys::TEMPLATE_HASH);
    let mut waiting = snapshot
        .pending
        .iter()
        .filter(|other| other.node_name.is_none() && other.shape.namespace == pod.shape.namespace);
    waiting.any(|other| other.shape.controller() == pod.shape.controller() && is_other_revision(other))
}

/// The next step for a pod that has a surge's note.
#[derive(Clone, Debug, PartialEq)]
pub enum Undo {
    Wait(Option<Timestamp>),
    /// Put its label back. A ready successor goes first, or the ReplicaSet might keep that one in its place.
    Restore {
        successor: Option<Arc<Pod>>,
    },
    /// It has been adopted again.
    Forget,
    /// Its Deployment is gone or wants no pod.
    DeleteUnwanted,
    /// Its ReplicaSet is gone, and another has taken over.
    DeleteSuperseded,
}

pub fn undo_step(snapshot: &Snapshot, machine: &Machine, pod: &Pod) -> Undo {
    let Some(note) = pod.surge.as_ref().filter(|_| pod.deletion.is_none()) else { return Undo::Wait(None) };
    let (wanted, is_owned) = (deployment(snapshot, pod).map_or(0, |one| one.replicas), pod.shape.workload.is_some());
    let name = pod.workload_name();
    let nearby = snapshot.pods().filter(|other| other.shape.namespace == pod.shape.namespace);
    let mut others =
        nearby.filter(|other| other.is_serving() && other.surge.is_none() && other.workload_name() == name);
    let mut moves = snapshot.ongoing.moves.iter().filter(|record| record.removes(&machine.facts));
    let is_going = machine.facts.is_deleted()
        || moves.any(|record| matches!(record.phase, MovePhase::Surging | MovePhase::Committed));
    match note.restored {
        _ if wanted == 0 && !is_owned => Undo::DeleteUnwanted,
        None if is_going => Undo::Wait(None),
        None => {
            let successor =
                others.find(|other| other.shape.labels.get(keys::TEMPLATE_HASH) == Some(&note.template_hash));
            Undo::Restore { successor: successor.filter(|_| wanted == 1 && pod.is_serving()).cloned() }
        }
        Some(_) if is_owned => Undo::Forget,
        Some(since) if has_passed(since, ADOPTION, snapshot.now) && others.next().is_some() => Undo::DeleteSuperseded,
        Some(since) => Undo::Wait(since.checked_add(ADOPTION).ok()),
    }
}
