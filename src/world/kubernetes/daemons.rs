//! The DaemonSet controller.

use serde_json::{Value, json};

use super::{
    index::Site,
    matching::{tolerates_node, wants_node},
    workloads::{is_of_revision, pod_of, revision},
};
use crate::world::{
    World,
    agenda::Key,
    api::DAEMON_SETS,
    json::{items, merge},
};

/// The controller adds a toleration of each.
const TOLERATED: [(&str, &str); 3] = [
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];

/// The pod that a DaemonSet would make for the node, if it would make one.
fn daemon_for(set: &Value, site: &Site) -> Option<Value> {
    let spec = &set["spec"]["template"]["spec"];
    let node = site.node.as_ref().filter(|_| wants_node(spec, &site.name, &site.labels))?;
    let added = TOLERATED.map(|(key, effect)| json!({ "key": key, "operator": "Exists", "effect": effect }));
    let mut own = json!({ "tolerations": ([items(&spec["tolerations"]), &added].concat()) });
    tolerates_node(&own, node).then(|| {
        let pin = json!({ "nodeSelectorTerms": [{ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [site.name] }] }] });
        own["affinity"] = json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": pin } });
        let mut pod = pod_of(set);
        merge(&mut pod, json!({ "spec": own }));
        pod
    })
}

impl World {
    pub(in crate::world) fn daemons_for(&self, site: &Site) -> Vec<Value> {
        self.objects.of_kind(DAEMON_SETS).filter_map(|set| daemon_for(set, site)).collect()
    }

    pub(super) fn sync_daemons(&mut self, node: &str) {
        let site = self.index.sites.get(node).filter(|site| site.node.is_some());
        let pods: Vec<_> = self.index.daemons_of(node).cloned().collect();
        let lacking = self
            .objects
            .of_kind(DAEMON_SETS)
            .filter(|set| !pods.iter().any(|pod| pod.owner == Some(Key::of(DAEMON_SETS, set))));
        let new: Vec<_> = lacking.filter_map(|set| daemon_for(set, site?)).collect();
        let outdated = pods.iter().filter(|pod| {
            let set = pod.owner.as_ref().and_then(|owner| self.objects.get(owner)).filter(|_| site.is_some());
            !pod.is_deleted && set.is_none_or(|set| !is_of_revision(pod, &revision(set)))
        });
        self.delete_pods(outdated.collect::<Vec<_>>());
        for pod in new {
            self.create_pods(|| pod.clone(), 1);
        }
    }
}
