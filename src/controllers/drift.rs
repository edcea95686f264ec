//! Marks claims as drifted or consolidatable, and removes those that have expired.

mod judge;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use self::judge::{Standard, Verdict};
use super::{Context, claims, hashes, lifecycle};
use crate::{
    api::{EC2NodeClass, NodeClaim, NodeClaimStatus, NodePool, SecurityGroupStatus, SubnetStatus, condition},
    cloud::Instance,
    cluster::{self, ApiError},
    disruption::is_consolidatable,
    explain,
    model::{Cause, MachineFacts, Pool, Removal, Snapshot, Timestamp, has_passed},
    state::Store,
};

pub const DRIFTED: &str = "Drifted";
const CONSOLIDATABLE: &str = "Consolidatable";

const CONTROLLER: &str = "nodeclaim.disruption";
const CONCURRENCY: usize = 20;
const SHORTEST_GAP: Duration = Duration::from_secs(1);
/// A survey is followed by a gap this many times as long, up to [`LONGEST_GAP`].
const GAP_FACTOR: u32 = 50;
const LONGEST_GAP: Duration = Duration::from_secs(30);
const LISTING_LIFE: Duration = Duration::from_secs(300);
const LISTING_RETRY: Duration = Duration::from_secs(60);
/// How far `lastPodEventTime` may lag, so that a busy node does not cause a write for each pod.
const POD_EVENT_GAP: Duration = Duration::from_secs(10);

pub async fn run(cx: Arc<Context>) {
    let mut changes = cx.cluster.changes();
    let mut listing = Listing::default();
    loop {
        let seen = changes.borrow_and_update().machines;
        let mut gap = SHORTEST_GAP.min(cx.settings.disruption_interval);
        if cx.cluster.is_fresh() {
            listing.refresh(&cx).await;
            let started = Instant::now();
            let view = View::of(&cx.cluster.store());
            let work = survey(view, &listing);
            gap = started.elapsed().saturating_mul(GAP_FACTOR).clamp(gap, LONGEST_GAP);
            let succeeded = carry_out_all(&cx, &work).await;
            cx.metrics.reconciled(CONTROLLER, started.elapsed(), succeeded);
        }
        sleep(gap).await;
        let changed = async { changes.wait_for(|changes| changes.machines != seen).await.is_ok() };
        timeout(cx.settings.disruption_interval, changed).await.ok();
    }
}

/// The subnets and security groups that each class selects.
type Networks = Vec<(Vec<SubnetStatus>, Vec<SecurityGroupStatus>)>;

/// Only the cloud knows an instance's subnet and security groups.
#[derive(Default)]
struct Listing {
    /// By provider id.
    instances: HashMap<String, Instance>,
    /// As they were before the listing, which is no evidence against a later selection.
    networks: Networks,
    expires: Option<Instant>,
}

fn networks(store: &Store) -> Networks {
    let statuses = store.classes().filter_map(|class| class.status.as_ref());
    let networks = statuses.map(|status| {
        // Subnets are listed by their free addresses, so their order changes all the time.
        let mut subnets = status.subnets.clone();
        subnets.sort_by(|a, b| a.id.cmp(&b.id));
        (subnets, status.security_groups.clone())
    });
    networks.collect()
}

impl Listing {
    async fn refresh(&mut self, cx: &Context) {
        let networks = networks(&cx.cluster.store());
        if networks == self.networks && self.expires.is_some_and(|end| Instant::now() < end) {
            return;
        }
        let (listed, life) = match cx.cloud.instances(None).await {
            Ok(listed) => (listed, LISTING_LIFE),
            Err(error) => {
                tracing::warn!(controller = CONTROLLER, %error, "could not list instances to check for drift");
                (Vec::new(), LISTING_RETRY)
            }
        };
        let instances = listed.into_iter().map(|instance| (instance.provider_id.clone(), instance)).collect();
        *self = Self { instances, networks, expires: Some(Instant::now() + life) };
    }
}

/// What one claim needs.
enum Work {
    Expire,
    Mark(Marks),
}

struct Marks {
    drift: Verdict,
    consolidatable: bool,
    last_pod_event: Option<Timestamp>,
}

/// Says whether every write went through.
async fn carry_out_all(cx: &Context, work: &[(Arc<NodeClaim>, Work)]) -> bool {
    let writes: Vec<_> = work
        .iter()
        .map(|(claim, work)| carry_out(cx, claim, work).instrument(claims::span(CONTROLLER, claim)))
        .collect();
    let results: Vec<_> = stream::iter(writes).buffer_unordered(CONCURRENCY).collect().await;
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    if let Some(error) = errors.first() {
        tracing::warn!(controller = CONTROLLER, count = errors.len(), %error, "could not update nodeclaims");
    }
    errors.is_empty()
}

/// What a survey needs of the store, so that it can judge without the lock.
struct View {
    snapshot: Snapshot,
    /// Each pool, with its class while that is ready.
    specs: Vec<(Arc<NodePool>, Option<Arc<EC2NodeClass>>)>,
    /// The claims that may be touched, with the last pod event that was seen on their nodes.
    claims: Vec<(Arc<NodeClaim>, Arc<MachineFacts>, Option<Timestamp>)>,
    networks: Networks,
}

impl View {
    fn of(store: &Store) -> Self {
        let snapshot = store.snapshot(cluster::now());
        let specs = snapshot.pools.iter().filter_map(|pool| {
            let class = store.class(&pool.class).filter(|_| pool.not_ready.is_none());
            Some((store.pool(&pool.name)?.clone(), class.cloned()))
        });
        let claims = snapshot.machines.iter().filter_map(|machine| {
            let claim = store.claim(&machine.facts.claim.as_ref()?.name)?;
            (!lifecycle::is_deleting(claim) && !hashes::is_claim_left_alone(store, claim))
                .then(|| (claim.clone(), machine.facts.clone(), store.last_pod_event(&machine.facts.name)))
        });
        let (specs, claims) = (specs.collect(), claims.collect());
        Self { snapshot, specs, claims, networks: networks(store) }
    }
}

fn survey(view: View, listing: &Listing) -> Vec<(Arc<NodeClaim>, Work)> {
    let snapshot = &view.snapshot;
    let standards = view.specs.iter().map(|(pool, class)| (pool.name_any(), Standard::new(pool, class.as_deref())));
    let standards: HashMap<_, _> = standards.collect();
    let is_listed = view.networks == listing.networks;
    let work = view.claims.iter().filter_map(|(claim, facts, pod_event)| {
        let about = facts.claim.as_ref()?;
        let pool = snapshot.pool(lifecycle::pool(claim));
        if about.expire_after.is_some_and(|life| has_passed(about.created, life, snapshot.now)) {
            return Some((Arc::clone(claim), Work::Expire));
        }
        let (pool, mut status) = (pool?, claim.status.clone()?);
        let instance = listing.instances.get(lifecycle::provider_id(claim)?).filter(|_| is_listed);
        let marked = condition::find(&status.conditions, DRIFTED).map(|drifted| drifted.reason.as_str());
        let marks = Marks {
            drift: standards.get(pool.name.as_str())?.judge(claim, instance, marked),
            consolidatable: is_consolidatable(facts, pool, snapshot.now),
            last_pod_event: unrecorded_pod_event(*pod_event, pool, &status, snapshot.now),
        };
        marks.apply(&mut status, claim.metadata.generation).then(|| (Arc::clone(claim), Work::Mark(marks)))
    });
    work.collect()
}

/// The record lets `consolidateAfter` outlast a restart, so it is kept only where there is a wait.
fn unrecorded_pod_event(
    seen: Option<Timestamp>,
    pool: &Pool,
    status: &NodeClaimStatus,
    now: Timestamp,
) -> Option<Timestamp> {
    let waits = pool.disruption.consolidate_after.is_some_and(|wait| !wait.is_zero());
    let seen = Timestamp::from_second(seen?.as_second()).ok()?;
    let recorded = status.last_pod_event_time.as_ref().map(|time| time.0);
    let is_news = recorded.is_none_or(|recorded| recorded < seen && has_passed(recorded, POD_EVENT_GAP, now));
    (waits && is_news).then_some(seen)
}

impl Marks {
    /// Says whether anything changed. As in Karpenter, a condition that does not hold is removed.
    fn apply(&self, status: &mut NodeClaimStatus, generation: Option<i64>) -> bool {
        let (conditions, now) = (&mut status.conditions, cluster::now());
        let mut changed = match &self.drift {
            Verdict::Drifted(drift) => {
                let message = explain::drift_message(drift);
                condition::set(conditions, DRIFTED, true, drift.kind.as_str(), &message, generation, now)
            }
            Verdict::Current => condition::remove(conditions, DRIFTED),
            Verdict::Unknown => false,
        };
        changed |= if self.consolidatable {
            condition::set(conditions, CONSOLIDATABLE, true, CONSOLIDATABLE, "", generation, now)
        } else {
            condition::remove(conditions, CONSOLIDATABLE)
        };
        if let Some(time) = self.last_pod_event {
            status.last_pod_event_time = Some(Time(time));
        }
        changed || self.last_pod_event.is_some()
    }
}

async fn carry_out(cx: &Context, claim: &NodeClaim, work: &Work) -> Result<(), ApiError> {
    if !cx.cluster.is_fresh() {
        return Ok(());
    }
    let Work::Mark(marks) = work else {
        let detail = format!("it is older than its expireAfter of {}", claim.spec.expire_after);
        return claims::remove(cx, claim, Removal { cause: Cause::Expired, detail }).await;
    };
    let edit = |status: &mut NodeClaimStatus| {
        marks.apply(status, claim.metadata.generation);
    };
    claims::update_status(cx, &claim.name_any(), edit).await?;
    if let Verdict::Drifted(drift) = &marks.drift
        && !lifecycle::has_reached(claim, DRIFTED)
    {
        tracing::info!(reason = drift.kind.as_str(), detail = %explain::drift_message(drift), "nodeclaim drifted");
    }
    Ok(())
}
