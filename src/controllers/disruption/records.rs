//! Stores moves and their back-offs on pools.

use std::time::Duration;

use serde_json::json;
use tracing::Span;

use super::CONTROLLER;
use crate::{
    cluster::ApiError,
    controllers::runtime::Env,
    convert::{Kind, Record, lifecycle},
    explain,
    model::{Cause, MovePhase, MoveRecord, Pause, has_passed, keys},
    telemetry::MoveLabels,
    units::backoff::Backoff,
};

/// In disruption intervals, the first pause for the claims of a failed move, and for a pool whose move was undone.
const CLAIM_REST: u32 = 6;
const POOL_REST: u32 = 30;
/// A pause grows to so many times the first.
const MOST_GROWTH: u32 = 64;
/// How long after its end a pause still makes the next one longer.
const STRIKE_MEMORY: Duration = Duration::from_secs(12 * 3600);
const MOST_PAUSES: usize = 300;
const LONGEST_CAUSE: usize = 160;
const MOST_CONFLICTS: usize = 5;

/// A failure to back off from.
pub struct Strike<'a> {
    keys: Vec<String>,
    intervals: u32,
    cause: &'a str,
}

impl<'a> Strike<'a> {
    pub fn of_pool(record: &MoveRecord, cause: &'a str) -> Self {
        Self { keys: vec![Pause::of_pool(&record.pool)], intervals: POOL_REST, cause }
    }
}

/// Replaces the stored state `from` with `to`. Returns false, and writes nothing, if that is no longer what is stored.
pub async fn write(
    env: &Env,
    from: Option<&MoveRecord>,
    to: Option<&MoveRecord>,
    strike: Option<Strike<'_>>,
) -> Result<bool, ApiError> {
    let Some(MoveRecord { id, pool: name, .. }) = from.or(to) else { return Ok(false) };
    let mut conflicts = 0;
    loop {
        let Some(Record::Pool(pool)) = env.store().record(Kind::NodePool, "", name).cloned() else { return Ok(false) };
        if pool.moves.iter().find(|stored| stored.id == *id).map(AsRef::as_ref) != from {
            return Ok(false);
        }
        let mut annotations =
            json!({ (format!("{}{id}", keys::MOVE_PREFIX)): to.map(|record| json!(record).to_string()) });
        let (mut pauses, now) = (pool.move_pauses.clone(), env.now());
        pauses.retain(|_, pause| !has_passed(pause.until, STRIKE_MEMORY, now));
        if let Some(Strike { keys, intervals, cause }) = &strike {
            let first = env.settings.disruption_interval.saturating_mul(*intervals);
            let (backoff, cause) =
                (Backoff::new(first, first.saturating_mul(MOST_GROWTH)), explain::text::clip(cause, LONGEST_CAUSE));
            for key in keys {
                pauses.insert(key.clone(), Pause::after(pauses.get(key), backoff, &cause, now));
            }
        }
        let pauses = Pause::latest(pauses, MOST_PAUSES);
        if pauses != pool.move_pauses {
            annotations[keys::MOVE_BACKOFFS] = json!((!pauses.is_empty()).then(|| json!(pauses).to_string()));
        }
        let patch = json!({ "metadata": { "resourceVersion": pool.object.metadata.resource_version, "annotations": annotations } });
        match env.cluster.patch(Kind::NodePool, "", name, &patch).await {
            Err(error) if error.is_conflict() && conflicts < MOST_CONFLICTS => conflicts += 1,
            written => return written.map(|_| true),
        }
        env.cluster.get(Kind::NodePool, "", name).await?;
    }
}

/// `backs_off` is for a cause that the same move would meet again.
pub async fn call_off(env: &Env, record: &MoveRecord, why: &str, backs_off: bool) -> Result<(), ApiError> {
    let keys = record.claims.iter().map(|name| Pause::of_claim(name)).collect();
    let strike = backs_off.then_some(Strike { keys, intervals: CLAIM_REST, cause: why });
    let called_off =
        MoveRecord { phase: MovePhase::CalledOff, since: env.now(), detail: why.to_owned(), ..record.clone() };
    if write(env, Some(record), Some(&called_off), strike).await? {
        env.metrics.disruption_failed(labels(record));
        let reason = Cause::from(record.reason).as_str();
        span(env, &record.claims).in_scope(|| tracing::info!(reason, detail = why, "called off a move"));
    }
    Ok(())
}

pub fn labels(record: &MoveRecord) -> MoveLabels {
    MoveLabels { reason: record.reason, nodes: record.claims.len(), replaces: !record.replacements.is_empty() }
}

/// Lists the identifiers of a move's machines. A lone machine's also go under their usual names.
pub fn span(env: &Env, names: &[String]) -> Span {
    let store = env.store();
    let known: Vec<_> = names.iter().filter_map(|name| store.claim(name)).collect();
    let joined = |identifiers: Vec<&str>| identifiers.join(",");
    let pools = joined(known.iter().map(|claim| lifecycle::pool(claim)).collect());
    let nodes = joined(known.iter().filter_map(|claim| Some(store.node_of(claim)?.name.as_str())).collect());
    let ids = joined(known.iter().filter_map(|claim| lifecycle::provider_id(claim)).collect());
    let (claims, is_lone) = (names.join(","), names.len() == 1);
    tracing::info_span!(
        "move",
        controller = CONTROLLER,
        nodepool = is_lone.then_some(pools.as_str()),
        nodeclaim = is_lone.then_some(claims.as_str()),
        node = is_lone.then_some(nodes.as_str()),
        provider_id = is_lone.then_some(ids.as_str()),
        nodepools = pools.as_str(),
        nodeclaims = claims.as_str(),
        nodes = nodes.as_str(),
        provider_ids = ids.as_str(),
    )
}
