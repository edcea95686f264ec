//! How static pools and buffers stand.

use serde::Serialize;

use super::rejection::{rejection_message, rejection_name};
use super::text;
use crate::scheduling::{Rejection, Upkeep};

#[derive(Serialize)]
pub(super) struct UpkeepJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    name: &'a str,
    replicas: usize,
    launching: usize,
    missing: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    message: String,
}

pub(super) fn upkeep_json(upkeep: &Upkeep) -> UpkeepJson<'_> {
    UpkeepJson {
        namespace: upkeep.namespace.as_deref(),
        name: &upkeep.name,
        replicas: upkeep.wanted,
        launching: upkeep.launching,
        missing: upkeep.missing,
        reason: upkeep.rejection.as_ref().map(|(_, rejection)| rejection_name(rejection)),
        message: upkeep_message(upkeep),
    }
}

pub fn upkeep_subject(Upkeep { namespace, name, .. }: &Upkeep) -> String {
    namespace
        .as_ref()
        .map_or_else(|| format!("NodePool {name}"), |namespace| format!("CapacityBuffer {namespace}/{name}"))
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
