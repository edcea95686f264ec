//! Stores moves, their back-offs and their history on pools.

use std::time::Duration;

use serde_json::{Value, json};
use tracing::Span;

use super::CONTROLLER;
use crate::{
    cluster::ApiError,
    controllers::runtime::Env,
    convert::{Kind, PoolRecord, lifecycle},
    disruption::{self, Milestone},
    explain,
    model::{History, MovePhase, MoveRecord, Pause, Pauses, Snapshot, has_passed, keys},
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

/// What is stored on a pool, being edited.
pub struct Stored<'a> {
    pub pool: &'a PoolRecord,
    pub history: History,
    pub pauses: Pauses,
    /// Further annotations, as a merge patch.
    pub annotations: Value,
}

/// Applies `edit` to the pool's latest version. Returns false, and writes nothing, if `edit` does or the pool is gone.
pub async fn edit_pool(env: &Env, name: &str, edit: impl Fn(&mut Stored<'_>) -> bool) -> Result<bool, ApiError> {
    let mut conflicts = 0;
    loop {
        let Some(pool) = env.store().pool_record(name).cloned() else { return Ok(false) };
        let (history, pauses) = (History::clone(&pool.history), pool.move_pauses.clone());
        let mut stored = Stored { pool: &pool, history, pauses, annotations: json!({}) };
        if !edit(&mut stored) {
            return Ok(false);
        }
        let Stored { history, mut pauses, mut annotations, .. } = stored;
        pauses.retain(|_, pause| !has_passed(pause.until, STRIKE_MEMORY, env.now()));
        let pauses = Pause::latest(pauses, MOST_PAUSES);
        if pauses != pool.move_pauses {
            annotations[keys::MOVE_BACKOFFS] = json!((!pauses.is_empty()).then(|| json!(pauses).to_string()));
        }
        if history != *pool.history {
            annotations[keys::MOVE_HISTORY] = json!(json!(history).to_string());
        }
        let patch = json!({ "metadata": { "resourceVersion": pool.object.metadata.resource_version, "annotations": annotations } });
        match env.cluster.patch(Kind::NodePool, "", name, &patch).await {
            Err(error) if error.is_conflict() && conflicts < MOST_CONFLICTS => conflicts += 1,
            written => return written.map(|_| true),
        }
        env.cluster.get(Kind::NodePool, "", name).await?;
    }
}

/// Replaces the stored state `from` with `to`. Returns false, and writes nothing, if that is no longer what is stored.
pub async fn write(
    env: &Env,
    from: Option<&MoveRecord>,
    to: Option<&MoveRecord>,
    strike: Option<Strike<'_>>,
    milestone: Option<(&Snapshot, Milestone<'_>)>,
) -> Result<bool, ApiError> {
    let Some(record) = from.or(to) else { return Ok(false) };
    let edit = |stored: &mut Stored<'_>| {
        stored.annotations[format!("{}{}", keys::MOVE_PREFIX, record.id)] = json!(to.map(|to| json!(to).to_string()));
        if let Some(Strike { keys, intervals, cause }) = &strike {
            let first = env.settings.disruption_interval.saturating_mul(*intervals);
            let (backoff, cause) =
                (Backoff::new(first, first.saturating_mul(MOST_GROWTH)), explain::text::clip(cause, LONGEST_CAUSE));
            for key in keys {
                let last = stored.pauses.get(key).filter(|last| !has_passed(last.until, STRIKE_MEMORY, env.now()));
                stored.pauses.insert(key.clone(), Pause::after(last, backoff, &cause, env.now()));
            }
        }
        if let Some((snapshot, milestone)) = milestone {
            disruption::remember(&mut stored.history, snapshot, record, milestone);
        }
        stored.pool.moves.iter().find(|held| held.id == record.id).map(AsRef::as_ref) == from
    };
    edit_pool(env, &record.pool, edit).await
}

/// `backs_off` is for a cause that the same move would meet again, and `halts` for one that halts its roll.
pub async fn call_off(
    env: &Env,
    record: &MoveRecord,
    why: &str,
    backs_off: bool,
    halts: bool,
    snapshot: &Snapshot,
) -> Result<(), ApiError> {
    let keys = record.claims.iter().map(|name| Pause::of_claim(name)).collect();
    let strike = backs_off.then_some(Strike { keys, intervals: CLAIM_REST, cause: why });
    let called_off =
        MoveRecord { phase: MovePhase::CalledOff, since: env.now(), detail: why.to_owned(), ..record.clone() };
    let cause = format!("a move was called off, since {why}");
    let milestone = Some((snapshot, Milestone::CalledOff(halts.then_some(&cause))));
    if write(env, Some(record), Some(&called_off), strike, milestone).await? {
        env.metrics.disruption_failed(labels(record));
        span(env, &record.claims)
            .in_scope(|| tracing::info!(reason = record.cause().as_str(), detail = why, "called off a move"));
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
