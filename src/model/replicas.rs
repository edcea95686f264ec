//! Workloads as wholes: how many of their pods are ready, and what a Deployment asks for.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Pod, PodShape, Snapshot, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeploymentFacts {
    pub(crate) replicas: usize,
    pub(crate) recreates: bool,
    pub(crate) progress_deadline: Duration,
}

/// By [workload name](Pod::workload_name).
pub type Deployments = BTreeMap<String, DeploymentFacts>;

pub(crate) fn workload_name(kind: &str, namespace: &str, name: &str) -> String {
    format!("{kind} {namespace}/{name}")
}

/// On a pod whose ReplicaSet was made to let it go, so that it starts a successor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SurgeNote {
    pub(crate) deployment: String,
    /// The value of the label that was taken off.
    pub(crate) template_hash: String,
    /// How many of the Deployment's pods were ready.
    pub(crate) ready: usize,
    /// When the label was put back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) restored: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Replicas {
    /// The pods that run, or are meant to.
    pub live: usize,
    pub ready: usize,
    /// Of the ready ones, those that their ReplicaSet has let go.
    pub released: usize,
}

impl Replicas {
    fn of(pod: &Pod) -> Self {
        let is_ready = pod.is_serving();
        let live = usize::from(pod.is_reschedulable() || (pod.is_released() && pod.deletion.is_none()));
        Self { live, ready: is_ready.into(), released: (is_ready && pod.is_released()).into() }
    }

    fn combine(&mut self, other: Self, by: fn(usize, usize) -> usize) {
        let Self { live, ready, released } = *self;
        *self =
            Self { live: by(live, other.live), ready: by(ready, other.ready), released: by(released, other.released) };
    }
}

/// By [workload name](Pod::workload_name).
#[derive(Debug, Default)]
pub(crate) struct ReplicaCounts(FxHashMap<String, Replicas>);

impl ReplicaCounts {
    pub fn of(snapshot: &Snapshot) -> Self {
        let (mut counts, mut by_shape) = (Self::default(), FxHashMap::<*const PodShape, (&Pod, Replicas)>::default());
        for pod in snapshot.pods() {
            if pod.surge.is_some() {
                counts.add(pod);
            } else {
                let (_, replicas) = by_shape.entry(Arc::as_ptr(&pod.shape)).or_insert((pod, Replicas::default()));
                replicas.combine(Replicas::of(pod), usize::saturating_add);
            }
        }
        by_shape.into_values().for_each(|(pod, replicas)| counts.change(pod, replicas, usize::saturating_add));
        counts
    }

    pub fn add(&mut self, pod: &Pod) {
        self.change(pod, Replicas::of(pod), usize::saturating_add);
    }

    pub fn remove(&mut self, pod: &Pod) {
        self.change(pod, Replicas::of(pod), usize::saturating_sub);
    }

    fn change(&mut self, pod: &Pod, amount: Replicas, by: fn(usize, usize) -> usize) {
        let Some(name) = pod.workload_name() else { return };
        let mut replicas = self.0.remove(&name).unwrap_or_default();
        replicas.combine(amount, by);
        self.0.extend((replicas != Replicas::default()).then_some((name, replicas)));
    }

    pub fn get(&self, workload: &str) -> Replicas {
        self.0.get(workload).copied().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Replicas)> {
        self.0.iter()
    }
}
