//! Terminates instances that no claim owns, and removes claims whose instance is gone.
//!
//! Instances are listed before claims. A claim exists before its instance does, so a listed instance that a later list
//! of claims does not account for is truly an orphan.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span};

use super::absence::{self, is_shifted};
use super::launch::batch;
use super::{outages, tags, writes};
use crate::{
    api::NodeClaim,
    cloud::Instance,
    controllers::runtime::{Env, Error},
    convert::{
        Kind, NodeRecord,
        lifecycle::{self, INITIALIZED, REGISTERED},
    },
    model::{Cause, Removal, Timestamp, has_passed, keys},
    state::{NeverJoined, Store, Topics},
    telemetry::Repeats,
};

const CONTROLLER: &str = "garbage";
const CONCURRENCY: usize = 10;
/// Karpenter tags an instance with its claim only later, so its last launches get this long to be recorded.
const YOUNGEST_ORPHAN: Duration = Duration::from_secs(30);

pub async fn run(env: Arc<Env>) {
    let (mut occupied, mut tagging) = (Repeats::default(), JoinSet::new());
    loop {
        env.cluster.until(Topics::VIEW, || env.cluster.is_fresh()).await;
        let started = Instant::now();
        let result = collect(&env, &mut occupied).await;
        env.metrics.reconciled(CONTROLLER, started.elapsed(), result.is_ok());
        tagging.try_join_next();
        match result {
            // Hundreds of tags take minutes, which the next pass must not wait for.
            Ok(listed) if tagging.is_empty() => {
                let env = env.clone();
                tagging.spawn(async move { tags::catch_up(&env, &listed).await });
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(controller = CONTROLLER, %error, "could not compare instances with nodeclaims")
            }
        }
        sleep(env.settings.gc_interval).await;
    }
}

/// The instances that claims account for.
#[derive(Default)]
struct Owners {
    provider_ids: BTreeSet<String>,
    /// The names and batches of the claims that have no provider id. One from a backup has an instance by its name.
    launching: BTreeSet<String>,
}

impl Owners {
    fn add(&mut self, tags: [Option<&str>; 2], provider_id: Option<&str>) {
        match provider_id.filter(|id| !id.is_empty()) {
            Some(id) => self.provider_ids.extend([id.to_owned()]),
            None => self.launching.extend(tags.into_iter().flatten().map(str::to_owned)),
        }
    }

    fn own(&self, instance: &Instance) -> bool {
        self.provider_ids.contains(&instance.provider_id)
            || instance.claim.as_ref().is_some_and(|claim| self.launching.contains(claim))
    }
}

/// Returns the listing.
async fn collect(env: &Env, occupied: &mut Repeats) -> Result<Vec<Instance>, Error> {
    let listed_at = env.now();
    let instances = env.cloud.instances(None).await?;
    let window = env.settings.cloud_visibility_window;
    let (mut orphans, mut bereft) = suspects(&env.store(), &instances, window, listed_at);

    if !orphans.is_empty() || !bereft.is_empty() {
        let mut live = Owners::default();
        for claim in env.cluster.list(Kind::NodeClaim, None).await? {
            let metadata = &claim["metadata"];
            let shared = metadata["annotations"][keys::LAUNCH_BATCH]
                .as_str()
                .filter(|_| metadata["deletionTimestamp"].is_null());
            live.add([metadata["name"].as_str(), shared], claim["status"]["providerID"].as_str());
        }
        orphans.retain(|instance| !live.own(instance));
        bereft.retain(|claim| lifecycle::provider_id(claim).is_some_and(|id| live.provider_ids.contains(id)));
    }

    let in_use: BTreeMap<_, _> = orphans
        .iter()
        .filter_map(|instance| {
            let node = busy_node(&env.store(), instance)?;
            Some((instance.provider_id.clone(), span(instance, Some(&node))))
        })
        .collect();
    orphans.retain(|instance| !in_use.contains_key(&instance.provider_id));
    report_in_use(occupied, &in_use, env.now());

    let terminations: Vec<_> = orphans.iter().map(|instance| terminate(env, instance)).collect();
    stream::iter(terminations).buffer_unordered(CONCURRENCY).count().await;
    let removals: Vec<_> =
        bereft.iter().map(|claim| remove(env, claim, &instances).instrument(writes::span(CONTROLLER, claim))).collect();
    stream::iter(removals).buffer_unordered(CONCURRENCY).count().await;
    Ok(instances)
}

/// By the store: the instances without a claim, and the claims without an instance.
fn suspects(
    store: &Store,
    instances: &[Instance],
    window: Duration,
    listed_at: Timestamp,
) -> (Vec<Instance>, Vec<Arc<NodeClaim>>) {
    let mut owners = Owners::default();
    for claim in store.claims() {
        // A deleted claim of a batch takes none of its instances.
        let shared = batch::shared_id(claim).filter(|_| !lifecycle::is_deleting(claim));
        owners.add([claim.metadata.name.as_deref(), shared], lifecycle::provider_id(claim));
    }
    let is_old_enough = |instance: &Instance| has_passed(instance.launched, YOUNGEST_ORPHAN.min(window), listed_at);
    let orphans = instances.iter().filter(|instance| !owners.own(instance) && is_old_enough(instance));

    let by_id: BTreeMap<_, _> = instances.iter().map(|instance| (instance.provider_id.as_str(), instance)).collect();
    let bereft = store.claims().filter(|claim| {
        lifecycle::provider_id(claim).is_some_and(|id| {
            has_lost_instance(claim, by_id.get(id).copied(), window, listed_at) && !has_ready_node(store, id)
        })
    });
    (orphans.cloned().collect(), bereft.cloned().collect())
}

fn has_lost_instance(claim: &NodeClaim, listed: Option<&Instance>, window: Duration, listed_at: Timestamp) -> bool {
    !lifecycle::is_deleting(claim)
        && listed.map_or_else(|| lifecycle::launched_longer_ago(claim, window, listed_at), |instance| instance.going)
}

fn has_ready_node(store: &Store, provider_id: &str) -> bool {
    store.node_by_provider_id(provider_id).is_some_and(|node| node.ready)
}

/// The instance's node, if that is Ready and runs more than DaemonSets and static pods.
fn busy_node(store: &Store, instance: &Instance) -> Option<Arc<NodeRecord>> {
    let node = store.node_by_provider_id(&instance.provider_id).filter(|node| node.ready)?;
    store.pods_on(&node.name).iter().any(|pod| pod.is_reschedulable()).then(|| node.clone())
}

/// Gives every line that is written in it the orphan's known identifiers.
fn span(instance: &Instance, node: Option<&NodeRecord>) -> Span {
    tracing::info_span!(
        "instance",
        controller = CONTROLLER,
        nodepool = node.and_then(|node| node.labels.get(keys::NODE_POOL)).map(String::as_str),
        nodeclaim = instance.claim.as_deref(),
        node = node.map(|node| node.name.as_str()),
        provider_id = instance.provider_id.as_str(),
    )
}

/// `in_use` is by provider id.
fn report_in_use(repeats: &mut Repeats, in_use: &BTreeMap<String, Span>, now: Timestamp) {
    let active: BTreeSet<_> = in_use.keys().cloned().collect();
    for (provider_id, _) in repeats.observe(active, now) {
        let Some(span) = in_use.get(&provider_id) else { continue };
        let _entered = span.enter();
        tracing::warn!("instance has no nodeclaim but runs pods; drain its node to have it terminated");
    }
}

async fn terminate(env: &Env, instance: &Instance) {
    if !env.cluster.is_fresh() || is_shifted(env, Some(&instance.zone)) {
        return;
    }
    let provider_id = instance.provider_id.as_str();
    let record = env.store().node_by_provider_id(provider_id).cloned();
    let outcome = async {
        env.cloud.terminate(provider_id).await?;
        if let Some(record) = &record {
            env.cluster.delete(Kind::Node, "", &record.name, &record.uid, None).await?;
        }
        Ok::<(), Error>(())
    };
    let outcome = outcome.await;
    span(instance, record.as_deref()).in_scope(|| match outcome {
        Ok(()) if instance.going => {}
        Ok(()) => tracing::info!("terminated orphaned instance"),
        Err(error) => tracing::warn!(%error, "could not remove orphaned instance"),
    });
}

async fn remove(env: &Env, claim: &NodeClaim, listed: &[Instance]) {
    let provider_id = lifecycle::provider_id(claim).unwrap_or_default();
    // A listing can lack the instances of a disrupted zone.
    let is_gone = match env.cloud.instance(provider_id).await {
        Ok(found) => found.is_none_or(|instance| instance.going),
        Err(error) if error.is_omission() && absence::is_confirmed(env, claim, listed) => true,
        Err(error) => return tracing::warn!(%error, "could not look for the instance of a nodeclaim"),
    };
    if !is_gone
        || has_ready_node(&env.store(), provider_id)
        || !env.cluster.is_fresh()
        || is_shifted(env, lifecycle::label(claim, keys::ZONE))
    {
        return;
    }
    if !lifecycle::has_reached(claim, REGISTERED) {
        // Whatever killed it at boot, such as a disk key that it may not use, would kill its successor too.
        let refusal = NeverJoined::InstanceDied.refusal("an instance ended before its node joined the cluster");
        outages::record_unless_dud(env, claim, INITIALIZED, refusal);
    }
    let removal = Removal { cause: Cause::InstanceGone, detail: "its instance is no longer running".to_owned() };
    if let Err(error) = writes::remove(env, claim, removal).await {
        tracing::warn!(%error, "could not remove a nodeclaim whose instance is gone");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{convert::fixtures::claim, model::CapacityType};

    fn instance(provider_id: &str, claim: Option<&str>) -> Instance {
        Instance {
            provider_id: provider_id.into(),
            claim: claim.map(str::to_owned),
            instance_type: "m".into(),
            zone: "a".into(),
            capacity_type: CapacityType::Spot,
            image_id: String::new(),
            subnet_id: None,
            security_groups: Vec::new(),
            launched: Timestamp::UNIX_EPOCH,
            going: false,
        }
    }

    #[test]
    fn a_tag_protects_an_instance_only_while_its_claim_has_none() {
        let mut owners = Owners::default();
        owners.add([Some("launched"), None], Some("i-1"));
        owners.add([Some("launching"), Some("batch/a")], None);
        assert!(owners.own(&instance("i-0", Some("batch/a"))));
        assert!(owners.own(&instance("i-1", None)));
        assert!(owners.own(&instance("i-2", Some("launching"))));
        assert!(!owners.own(&instance("i-3", Some("launched"))));
        assert!(!owners.own(&instance("i-4", Some("deleted"))));
        assert!(!owners.own(&instance("i-5", None)));
    }

    #[test]
    fn absence_from_a_listing_counts_only_after_the_visibility_window() {
        let claim =
            claim(json!([{ "type": "Launched", "status": "True", "lastTransitionTime": "1970-01-01T00:01:40Z" }]));
        let is_lost = |listed: Option<&Instance>, second| {
            has_lost_instance(&claim, listed, Duration::from_secs(300), Timestamp::from_second(second).unwrap())
        };
        assert!(!is_lost(None, 399));
        assert!(is_lost(None, 400));
        assert!(!is_lost(Some(&instance("i-1", None)), 400));
        assert!(is_lost(Some(&Instance { going: true, ..instance("i-1", None) }), 101));
    }
}
