//! What a cluster or a set of manifests uses that headroom does not implement.

use std::collections::BTreeSet;

use super::text;
use crate::{
    api::validate::{self, Validate},
    model::Pod,
};

/// A warning if a pool, class or CapacityLimit uses such a field.
pub fn unsupported_object<K: Validate + kube::Resource<DynamicType = ()>>(object: &K) -> Option<String> {
    let field = validate::unsupported(object)?;
    let name = object.meta().name.as_deref().unwrap_or_default();
    Some(format!("{} {name} uses {field}, which headroom does not support", K::kind(&())))
}

/// One warning for each workload, running or not, that headroom could not launch a node for.
pub fn unsupported_pods<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeSet<String> {
    let warning = |pod: &Pod| {
        let field = pod.shape.unsupported.as_ref().filter(|_| !pod.is_finished())?;
        Some(format!("{} uses {field}, so headroom launches no node for it", text::workload(pod)))
    };
    pods.filter_map(warning).collect()
}

/// For an object of one of Karpenter's kinds that headroom does not serve.
pub fn ignored_object(kind: &str, name: &str) -> String {
    format!("{kind} {name} has no effect: headroom does not support this kind")
}
