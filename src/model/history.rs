//! What a pool's past moves mean for the next ones. It is stored on the pool.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Timestamp;

/// Workloads go by the [digest](super::digest) of their name, and times in maps are Unix seconds, to keep it small.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct History {
    /// When a move that evicts pods last began or ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_move: Option<Timestamp>,
    /// When each workload last had a pod moved. Kept only for a cooldown.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub workloads: BTreeMap<String, i64>,
    /// By claim, when it took in moved pods, and how many pods it then had.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hosts: BTreeMap<String, (i64, usize)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roll: Option<Roll>,
}

/// The replacement of a pool's drifted nodes, for one change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Roll {
    /// Of the pool and its class. Another revision is another roll.
    pub revision: String,
    /// The message of its first node's `Drifted` condition.
    pub change: String,
    pub began: Timestamp,
    /// When a node was last done.
    pub progressed: Timestamp,
    pub done: usize,
    /// How many of those have come through a soak.
    pub soaked: usize,
    /// Its canaries' pods have yet to leave, so that their soak has not begun.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_draining: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak_until: Option<Timestamp>,
    /// The workloads that the soak is for, each with the ready pods that it had before its move.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub watched: BTreeMap<String, usize>,
    /// Why it has halted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<String>,
}

impl Roll {
    /// Goes on after a halt, and takes what led to it as accepted.
    pub fn resume(&mut self, now: Timestamp) {
        if self.halt.take().is_some() {
            (self.watched, self.soak_until, self.progressed) = (BTreeMap::new(), Some(now), now);
        }
    }
}
