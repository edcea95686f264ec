//! What the world's parts have to do, and when.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::sync::Notify;

use super::json::{name, text};
use crate::model::Timestamp;

/// An object's place in the API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub plural: &'static str,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(plural: &'static str, namespace: &str, name: &str) -> Self {
        Self { plural, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(plural: &'static str, object: &serde_json::Value) -> Self {
        Self::new(plural, text(&object["metadata"]["namespace"]), name(object))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Workload(Key),
    /// The DaemonSets' pods on this node.
    Daemons(String),
    /// The status of a namespace's PodDisruptionBudgets.
    PodBudgets(String),
    /// Deletes the claims whose pool has gone.
    CollectClaims,
    Schedule,
    /// The kubelet's work on a pod.
    Pod(Key),
    /// The life of a node and its instance.
    Node(String),
    CheckLimits,
}

#[derive(Default)]
pub struct Agenda {
    /// The number keeps jobs of one moment in the order in which they came.
    queue: BTreeSet<(Timestamp, u64, Job)>,
    due: BTreeMap<Job, (Timestamp, u64)>,
    added: u64,
    /// Rings when something is due sooner than anything was.
    pub bell: Arc<Notify>,
}

impl Agenda {
    /// A job is listed once, at the earliest time that it was asked for.
    pub fn add(&mut self, job: Job, at: Timestamp) {
        match self.due.get(&job) {
            Some((listed, _)) if *listed <= at => return,
            Some(&(listed, number)) => drop(self.queue.remove(&(listed, number, job.clone()))),
            None => {}
        }
        if self.next().is_none_or(|next| at < next) {
            self.bell.notify_one();
        }
        self.added += 1;
        self.due.insert(job.clone(), (at, self.added));
        self.queue.insert((at, self.added, job));
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.queue.first().map(|(at, ..)| *at)
    }

    pub fn take_due(&mut self, now: Timestamp) -> Option<Job> {
        self.next().filter(|at| *at <= now)?;
        let (_, _, job) = self.queue.pop_first()?;
        self.due.remove(&job);
        Some(job)
    }
}
