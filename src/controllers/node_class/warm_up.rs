//! The start of a term, when classes say that they are ready and this replica has no catalog for them yet.

use std::time::Duration;

use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use crate::{
    api::{EC2NodeClass, condition},
    controllers::Context,
    state::Store,
};

/// How long the last leader's word on a class stands without the cloud's.
const SPAN: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(20);

/// A class may have changed under another leader, whose `Ready` would then vouch for the catalog of an older spec.
pub(super) fn drop_catalogs(store: &mut Store) {
    let names: Vec<_> = store.classes().map(|class| class.name_any()).collect();
    for name in names {
        store.set_class_catalog(&name, None);
    }
}

/// Planning sooner would report healthy pools as not ready, and send their pods to lighter ones.
pub async fn wait_for_catalogs(cx: &Context) {
    while is_under_way(cx) && lacks_catalog(cx) {
        sleep(POLL).await;
    }
}

pub(super) fn is_presumed_ready(cx: &Context, class: &EC2NodeClass) -> bool {
    is_under_way(cx) && was_ready(class)
}

fn is_under_way(cx: &Context) -> bool {
    cx.warm_up_began.get_or_init(Instant::now).elapsed() < SPAN
}

fn was_ready(class: &EC2NodeClass) -> bool {
    class.metadata.deletion_timestamp.is_none()
        && class.status.as_ref().is_some_and(|status| condition::is_true(&status.conditions, condition::READY))
}

fn lacks_catalog(cx: &Context) -> bool {
    let store = cx.cluster.store();
    let mut used = store.pools().map(|pool| &pool.spec.template.spec.node_class_ref.name);
    used.any(|name| store.class(name).is_some_and(|class| was_ready(class)) && store.catalog_of(name).is_none())
}
