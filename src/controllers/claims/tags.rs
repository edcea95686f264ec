//! Gives an instance its node's name, and the tag of its own claim in place of its batch's.

use std::time::Duration;

use futures::future::join_all;
use kube::ResourceExt;
use tokio::time::sleep;
use tracing::Instrument;

use super::launch::batch;
use crate::api::NodeClaim;
use crate::cloud::Instance;
use crate::controllers::runtime::Env;
use crate::convert::{NodeRecord, lifecycle};

/// In seconds, before each attempt to name an instance.
const NAMING_PAUSES: [u64; 4] = [0, 2, 10, 60];
const CONCURRENCY: usize = 20;

/// For a node that has just registered. The tags only help people, so nothing waits for them.
pub(super) fn name_instance(env: &Env, claim: &NodeClaim, node: &NodeRecord) {
    let (cloud, name, claim) = (env.cloud.clone(), node.name.clone(), claim.name_any());
    let Some(provider_id) = node.provider_id.clone() else { return };
    let naming = async move {
        for pause in NAMING_PAUSES {
            sleep(Duration::from_secs(pause)).await;
            let Err(error) = cloud.tag_instance(&provider_id, Some(name.as_str()), &claim).await else { return };
            tracing::debug!(%error, "could not name instance");
        }
    };
    tokio::spawn(naming.in_current_span());
}

/// Tags the listed instances that [`name_instance`] has missed, as it does when its process ends or no node comes.
pub(super) async fn catch_up(env: &Env, listed: &[Instance]) {
    let missed: Vec<_> = {
        let (store, window, now) = (env.store(), env.settings.cloud_visibility_window, env.now());
        let claims = listed.iter().filter(|instance| !instance.going).filter_map(|instance| {
            let claim = store.claim_by_provider_id(&instance.provider_id)?;
            let has_batch_tag = batch::shared_id(claim)? == instance.claim.as_deref()?;
            // A younger one is left to its registration, which sets both tags in one call.
            (has_batch_tag && lifecycle::launched_longer_ago(claim, window, now)).then(|| claim.clone())
        });
        claims.collect()
    };
    for claims in missed.chunks(CONCURRENCY) {
        let calls: Vec<_> = claims.iter().map(|claim| tag(env, claim)).collect();
        // The role may lack the permission, and then the others would fail too.
        if !join_all(calls).await.contains(&true) {
            return;
        }
    }
}

/// Says whether it worked.
async fn tag(env: &Env, claim: &NodeClaim) -> bool {
    let (provider_id, name) = (lifecycle::provider_id(claim).unwrap_or_default(), claim.name_any());
    let node = claim.status.as_ref().and_then(|status| status.node_name.as_deref());
    let tagged = env.cloud.tag_instance(provider_id, node, &name).await;
    tagged.inspect_err(|error| tracing::debug!(nodeclaim = %name, %error, "could not tag instance")).is_ok()
}
