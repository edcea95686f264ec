//! How static pools and buffers stand.

use serde::Serialize;

use super::rejection::{rejection_message, rejection_name};
use super::{standing_message, text};
use crate::disruption::{Blocker, Standing};
use crate::model::Snapshot;
use crate::scheduling::{Rejection, Upkeep};

/// The two lists that `plan` and `why` have in their JSON.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Upkeeps<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    static_pools: Vec<UpkeepJson<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    capacity_buffers: Vec<UpkeepJson<'a>>,
}

impl<'a> Upkeeps<'a> {
    pub fn of(snapshot: &'a Snapshot, all: impl Iterator<Item = &'a Upkeep>) -> Self {
        let (static_pools, capacity_buffers): (Vec<_>, Vec<_>) =
            all.map(|upkeep| upkeep_json(snapshot, upkeep)).partition(|one| one.namespace.is_none());
        Self { static_pools, capacity_buffers }
    }

    /// A sentence for each, and whether it is short.
    pub fn lines(&self) -> Vec<(String, bool)> {
        let line = |one: &UpkeepJson<'_>| {
            let sentence = match one.namespace {
                Some(namespace) => format!("CapacityBuffer {namespace}/{} {}", one.name, one.message),
                None => format!("NodePool {} {}", one.name, one.message),
            };
            (sentence, one.missing > 0)
        };
        self.static_pools.iter().chain(&self.capacity_buffers).map(line).collect()
    }
}

#[derive(Serialize)]
struct UpkeepJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    name: &'a str,
    replicas: usize,
    launching: usize,
    missing: usize,
    /// The nodes beyond a pool's replicas that go now, and those that have to wait.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    removing: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    held: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    message: String,
}

fn upkeep_json<'a>(snapshot: &'a Snapshot, upkeep: &'a Upkeep) -> UpkeepJson<'a> {
    let pool = snapshot.pool(&upkeep.name).filter(|_| upkeep.namespace.is_none());
    let (mut removing, mut held, mut cause) = (Vec::new(), Vec::new(), None);
    for (machine, standing) in pool.map(|pool| Standing::of_surplus(snapshot, pool)).unwrap_or_default() {
        let name = machine.facts.name.as_str();
        // As in the preview of consolidation, a dump need not hold the claims.
        if matches!(&standing, Standing::Stays { blockers, .. } if !blockers.contains(&Blocker::NoClaim)) {
            held.push(name);
            cause = cause.or_else(|| Some(standing_message(&standing)));
        } else {
            removing.push(name);
        }
    }
    let mut message = upkeep_message(upkeep);
    if !removing.is_empty() {
        message += &format!(", and removes {}", text::list(&removing, "and"));
    }
    if let Some(cause) = cause {
        message += &format!(", but cannot remove {} yet: {cause}", text::list(&held, "or"));
    }
    UpkeepJson {
        namespace: upkeep.namespace.as_deref(),
        name: &upkeep.name,
        replicas: upkeep.wanted,
        launching: upkeep.launching,
        missing: upkeep.missing,
        removing,
        held,
        reason: upkeep.rejection.as_ref().map(|(_, rejection)| rejection_name(rejection)),
        message: text::printable(&message).into_owned(),
    }
}

pub fn upkeep_message(upkeep: &Upkeep) -> String {
    let Upkeep { wanted, launching, missing, .. } = *upkeep;
    let mut message = match upkeep.namespace {
        Some(_) => format!("keeps room for {}", text::count(wanted, "pod")),
        None => format!("keeps {}", text::count(wanted, "node")),
    };
    if launching > 0 {
        message += &format!(", {launching} of them by new launches");
    }
    if missing > 0 {
        let why = match &upkeep.rejection {
            Some((pool, _)) if upkeep.gives_way => {
                format!("pods are waiting for a limit of nodepool {pool}, and come first")
            }
            Some((pool, rejection)) if upkeep.namespace.is_some() => {
                format!("nodepool {pool}: {}", rejection_message(pool, rejection))
            }
            Some((_, Rejection::MinValuesUnmet { key, wanted, found })) => {
                format!("its minValues asks for {wanted} values of {key}, but only {found} can be launched")
            }
            Some((pool, rejection)) => rejection_message(pool, rejection),
            None => "no node can be launched yet".to_owned(),
        };
        message += &format!(", but lacks {missing}: {why}");
    }
    text::printable(&message).into_owned()
}
