//! The start of a term, when classes say that they are ready and this replica has no catalog for them yet.

use std::time::Duration;

use kube::ResourceExt;
use tokio::time::timeout_at;

use crate::{
    api::{EC2NodeClass, condition},
    controllers::runtime::Env,
    state::{Store, Topics},
};

/// How long the last leader's word on a class stands without the cloud's.
const SPAN: Duration = Duration::from_secs(15);

/// A class may have changed under another leader, whose `Ready` would then vouch for the catalog of an older spec.
pub(super) fn drop_catalogs(store: &mut Store) {
    let names: Vec<_> = store.classes().map(|class| class.name_any()).collect();
    for name in names {
        store.set_class_catalog(&name, None);
    }
}

/// Planning sooner would report healthy pools as not ready, and send their pods to lighter ones.
pub async fn wait_for_catalogs(env: &Env) {
    timeout_at(env.began + SPAN, env.cluster.until(Topics::CLASSES | Topics::POOLS, || !lacks_catalog(env))).await.ok();
}

pub(super) fn is_presumed_ready(env: &Env, class: &EC2NodeClass) -> bool {
    is_under_way(env) && was_ready(class)
}

fn is_under_way(env: &Env) -> bool {
    env.began.elapsed() < SPAN
}

fn was_ready(class: &EC2NodeClass) -> bool {
    class.metadata.deletion_timestamp.is_none()
        && class.status.as_ref().is_some_and(|status| condition::is_true(&status.conditions, condition::READY))
}

fn lacks_catalog(env: &Env) -> bool {
    let store = env.store();
    let mut used = store.pools().map(|pool| &pool.spec.template.spec.node_class_ref.name);
    used.any(|name| store.class(name).is_some_and(|class| was_ready(class)) && store.catalog_of(name).is_none())
}
