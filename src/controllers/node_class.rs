//! Resolves each node class against the cloud, reports the result, and cleans up after a deleted one.

pub(super) mod shapes;
mod status;
pub(super) mod warm_up;

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use self::status::Verdict;
use super::{Context, Error, workers};
use crate::{
    api::{EC2NodeClass, condition, validate},
    cluster::{self, ApiError, Subject},
    convert::Kind,
    model::{Catalog, keys},
    state::Store,
};

const CONTROLLER: &str = "nodeclass";
const CONCURRENCY: usize = 10;
/// How soon a class that is not ready is looked at again.
const NOT_READY_RETRY: Duration = Duration::from_secs(10);
/// The same, the first time that the cloud does not answer.
const UNANSWERED_RETRY: Duration = Duration::from_secs(1);
/// Real prices tend to arrive soon after the first result. The pause doubles while they do not.
const FIRST_PRICE_RETRY: Duration = Duration::from_secs(5);
const DELETION_POLL: Duration = Duration::from_secs(1);

/// The last look at a class.
#[derive(Clone)]
struct Look {
    uid: Option<String>,
    generation: Option<i64>,
    at: Instant,
    valid_for: Duration,
    /// What the store was given.
    catalog: Option<Arc<Catalog>>,
    /// Whether the cloud has stopped answering since that catalog came.
    is_stale: bool,
}

impl Look {
    fn is_of(&self, class: &EC2NodeClass) -> bool {
        self.uid == class.metadata.uid && self.generation == class.metadata.generation
    }
}

type Looks = Mutex<HashMap<String, Look>>;

pub async fn run(cx: Arc<Context>) {
    warm_up::drop_catalogs(&mut cx.cluster.store());
    let looks = Arc::new(Looks::default());
    let due = |store: &Store| -> Vec<String> {
        let mut looks = looks.lock();
        looks.retain(|name, _| store.class(name).is_some());
        let named = store.classes().map(|class| (class.name_any(), class));
        named.filter(|(name, class)| is_due(class, looks.get(name))).map(|(name, _)| name).collect()
    };
    let classes = workers::each(&cx, CONTROLLER, CONCURRENCY, due, |cx, name| step(cx, looks.clone(), name));
    tokio::join!(classes, shapes::run(&cx));
}

fn has_finalizer(class: &EC2NodeClass) -> bool {
    class.finalizers().iter().any(|name| name == keys::CLASS_FINALIZER)
}

fn is_due(class: &EC2NodeClass, look: Option<&Look>) -> bool {
    if class.metadata.deletion_timestamp.is_some() {
        return has_finalizer(class);
    }
    !has_finalizer(class) || look.is_none_or(|look| !look.is_of(class) || look.at.elapsed() >= look.valid_for)
}

async fn step(cx: Arc<Context>, looks: Arc<Looks>, name: String) -> Result<Duration, Error> {
    let class = cx.cluster.store().class(&name).cloned();
    let Some(class) = class else { return Ok(Duration::ZERO) };
    if class.metadata.deletion_timestamp.is_some() {
        return finalize(&cx, &class).await;
    }
    // Resolving may create things in the cloud, which the finalizer is there to delete.
    if !has_finalizer(&class) {
        set_finalizer(&cx, &class, true).await?;
    }
    let last = looks.lock().get(&name).filter(|look| look.uid == class.metadata.uid).cloned();
    // After an error it is unknown which catalog the store holds, so the next look starts afresh.
    let look = refresh(&cx, &class, last).await.inspect_err(|_| drop(looks.lock().remove(&name)))?;
    looks.lock().insert(name, look);
    Ok(Duration::ZERO)
}

async fn refresh(cx: &Context, class: &EC2NodeClass, last: Option<Look>) -> Result<Look, ApiError> {
    let name = class.name_any();
    let (verdict, catalog) = judge(cx, class).await;
    let interval = cx.settings.ami_refresh_interval;
    let soon = NOT_READY_RETRY.min(interval);

    if let Verdict::Unanswered(error) = &verdict
        && let Some(good) = last.as_ref().filter(|last| last.is_of(class) && last.catalog.is_some())
    {
        if !good.is_stale {
            tracing::warn!(controller = CONTROLLER, nodeclass = %name, %error, "could not refresh nodeclass");
        }
        return Ok(Look { at: Instant::now(), valid_for: soon, is_stale: true, ..good.clone() });
    }

    // The catalog goes first, so that Ready never vouches for that of an older spec.
    if last.as_ref().is_none_or(|last| !last.is_of(class) || last.catalog != catalog) {
        cx.cluster.store().set_class_catalog(&name, catalog.clone());
        cx.cluster.poke();
    }
    // A new leader's burst of lookups may well be throttled, which says nothing about the class.
    let is_unanswered = matches!(verdict, Verdict::Unanswered(_));
    let keeps_status = is_unanswered && warm_up::is_presumed_ready(cx, class);
    if !keeps_status {
        write_status(cx, class, &verdict).await?;
    }

    let valid_for = match &catalog {
        None if keeps_status || (is_unanswered && last.is_none()) => UNANSWERED_RETRY,
        None => soon,
        Some(catalog) if catalog.estimated_prices => price_retry(last.as_ref().map(|last| last.valid_for), interval),
        Some(_) => interval,
    };
    let (uid, generation) = (class.metadata.uid.clone(), class.metadata.generation);
    Ok(Look { uid, generation, at: Instant::now(), valid_for, catalog, is_stale: false })
}

fn price_retry(last_pause: Option<Duration>, interval: Duration) -> Duration {
    last_pause.unwrap_or_default().saturating_mul(2).max(FIRST_PRICE_RETRY).min(interval)
}

async fn judge(cx: &Context, class: &EC2NodeClass) -> (Verdict, Option<Arc<Catalog>>) {
    if let Some(objection) = validate::objection(class) {
        return (Verdict::Refused(objection), None);
    }
    match cx.cloud.resolve(class).await {
        Ok(resolved) => (Verdict::Resolved(resolved.status), resolved.catalog),
        Err(error) => (Verdict::Unanswered(error), None),
    }
}

async fn write_status(cx: &Context, judged: &EC2NodeClass, verdict: &Verdict) -> Result<(), ApiError> {
    let name = judged.name_any();
    let latest = cx.cluster.store().class(&name).cloned();
    let Some(class) = latest.filter(|latest| latest.metadata.uid == judged.metadata.uid) else { return Ok(()) };
    let old = class.status.clone().unwrap_or_default();
    let new = status::updated(&old, verdict, judged.metadata.generation, cluster::now());
    if new == old {
        return Ok(());
    }
    let patch = json!({
        "metadata": { "resourceVersion": class.metadata.resource_version },
        // Spelled out, since a merge patch would keep a list that serialisation leaves out for being empty.
        "status": {
            "subnets": new.subnets,
            "securityGroups": new.security_groups,
            "amis": new.amis,
            "instanceProfile": new.instance_profile,
            "conditions": new.conditions,
        },
    });
    cx.cluster.patch_status(Kind::Ec2NodeClass, "", &name, &patch).await?;

    let before = condition::find(&old.conditions, condition::READY).map(|ready| (ready.status, &ready.reason));
    let after = condition::find(&new.conditions, condition::READY);
    if let Some(ready) = after.filter(|ready| before != Some((ready.status, &ready.reason))) {
        let about = Subject::of(Kind::Ec2NodeClass, &class.metadata);
        if condition::is_true(&new.conditions, condition::READY) {
            tracing::info!(controller = CONTROLLER, nodeclass = %name, "nodeclass is ready");
            cx.cluster.event(about, false, condition::READY, "the class is ready".to_owned());
        } else {
            let error = status::trouble(&new);
            tracing::warn!(
                controller = CONTROLLER, nodeclass = %name, reason = %ready.reason, %error,
                "nodeclass is not ready"
            );
            cx.cluster.event(about, true, condition::READY, format!("the class is not ready: {error}"));
        }
    }
    Ok(())
}

async fn finalize(cx: &Context, class: &EC2NodeClass) -> Result<Duration, Error> {
    if !has_finalizer(class) {
        return Ok(Duration::ZERO);
    }
    let name = class.name_any();
    let is_used = cx.cluster.store().claims().any(|claim| claim.spec.node_class_ref.name == name);
    if is_used {
        let message = "the class is deleted once no NodeClaim uses it".to_owned();
        cx.cluster.event(
            Subject::of(Kind::Ec2NodeClass, &class.metadata),
            false,
            "WaitingOnNodeClaimTermination",
            message,
        );
        return Ok(DELETION_POLL);
    }
    let live = cx.cluster.list(Kind::NodeClaim, None).await?;
    let mut references = live.iter().map(|claim| &claim["spec"]["nodeClassRef"]);
    let is_used = references.any(|used| used["kind"] == Kind::Ec2NodeClass.name() && used["name"] == name.as_str());
    if is_used || !cx.cluster.is_fresh() {
        return Ok(NOT_READY_RETRY);
    }
    cx.cloud.release(class).await?;
    cx.cluster.store().set_class_catalog(&name, None);
    set_finalizer(cx, class, false).await?;
    tracing::info!(controller = CONTROLLER, nodeclass = %name, "deleted nodeclass");
    Ok(Duration::ZERO)
}

async fn set_finalizer(cx: &Context, class: &EC2NodeClass, present: bool) -> Result<(), ApiError> {
    let mut finalizers = class.finalizers().to_vec();
    finalizers.retain(|name| name != keys::CLASS_FINALIZER);
    finalizers.extend(present.then(|| keys::CLASS_FINALIZER.to_owned()));
    let patch = json!({ "metadata": { "resourceVersion": class.metadata.resource_version, "finalizers": finalizers } });
    cx.cluster.patch(Kind::Ec2NodeClass, "", &class.name_any(), &patch).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use super::*;

    #[test]
    fn estimated_prices_are_looked_at_again_soon_and_then_less_often() {
        let next = |last| price_retry(last, Duration::from_secs(60));
        let pauses = successors(Some(next(None)), |last| Some(next(Some(*last))));
        assert_eq!(pauses.map(|pause| pause.as_secs()).take(6).collect::<Vec<_>>(), [5, 10, 20, 40, 60, 60]);
        assert_eq!(next(Some(UNANSWERED_RETRY)), FIRST_PRICE_RETRY);
    }
}
