//! A large cluster whose nodes are full, so that consolidation looks at all of them and finds nothing to do.
//!
//! The nodes are not `sim`'s, so no stand-in kubelet renews their leases at the controller's expense. Pods are copies
//! of one that the API server admitted, put straight into etcd: that spares two requests for each.

use std::{ops::Range, thread};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    etcd,
    harness::{Cluster, documents, merged, name_of},
    karpenter::{self, node_name, store},
};

pub const PODS_PER_NODE: usize = 25;
pub const NEW_PODS: usize = 1_000;
const REPLICAS: usize = 50;
const WRITERS: usize = 4;
/// etcd takes at most 128 operations and 1.5 MB in one request.
const PODS_PER_WRITE: usize = 50;

pub struct Fleet<'a> {
    pub cluster: &'a Cluster,
    pub nodes: usize,
    specimen: Value,
}

impl<'a> Fleet<'a> {
    pub fn load(cluster: &'a Cluster, nodes: usize) -> Self {
        let class = store(cluster, karpenter::class("default", "v5", &karpenter::resolved_status(cluster)));
        let one_type = format!(
            "spec:
               disruption: {{consolidationPolicy: WhenEmptyOrUnderutilized}}
               template: {{spec: {{requirements: [
                 {{key: node.kubernetes.io/instance-type, operator: In, values: [{}]}},
                 {{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}}]}}}}",
            karpenter::INSTANCE_TYPE
        );
        let pool = store(cluster, merged(karpenter::pool("services", "default"), &one_type));
        let tainted = "spec: {template: {spec: {taints: [{key: batch, effect: NoSchedule}]}}}";
        store(cluster, merged(karpenter::pool("batch", "default"), tainted));
        in_parallel(nodes, |number| {
            let claim = store(cluster, karpenter::claim(number, &pool, &class));
            cluster.request("POST", "/api/v1/nodes", &karpenter::node(&claim)).unwrap();
        });

        let fleet = Self { cluster, nodes, specimen: admit_specimen(cluster) };
        fleet.put_pods(0..nodes * PODS_PER_NODE, PODS_PER_WRITE, |number, pod| {
            pod["spec"]["nodeName"] = json!(node_name(number % nodes));
        });
        fleet
    }

    pub fn pod_bytes(&self) -> usize {
        self.specimen.to_string().len()
    }

    /// Adds pending pods of 20 sizes, which only the pool `batch` takes.
    pub fn add_pending_pods(&self) {
        let first = self.nodes * PODS_PER_NODE;
        // The pods of one write share a resource version, so a watch that resumed among them would skip the rest.
        self.put_pods(first..first + NEW_PODS, 1, |number, pod| {
            let size = (number - first) / REPLICAS;
            pod["metadata"]["labels"]["team"] = json!("batch");
            pod["spec"]["nodeName"] = Value::Null;
            pod["spec"]["nodeSelector"] = json!({"karpenter.sh/nodepool": "batch"});
            pod["spec"]["tolerations"] = json!([{"key": "batch", "operator": "Exists"}]);
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(format!("{}m", 250 + size * 150));
            let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
            pod["status"] = json!({"phase": "Pending", "conditions": [refused]});
        });
    }

    /// Removes them with their claims and nodes, while no controller runs. A drain would list each node's pods, and this
    /// etcd is too old for the API server to answer that from its cache.
    pub fn remove_pending_pods(&self) {
        let first = self.nodes * PODS_PER_NODE;
        let pods = (first..first + NEW_PODS).map(|number| format!("pods/default/{}", name_of(&self.replica(number))));
        for prefix in pods.chain(["karpenter.sh/nodeclaims/batch-", "minions/sim-"].map(str::to_owned)) {
            let [key, end] = ["", "~"].map(|suffix| STANDARD.encode(format!("/registry/{prefix}{suffix}")));
            etcd::call(self.cluster, "deleterange", &json!({"key": key, "range_end": end}));
        }
    }

    fn put_pods(&self, numbers: Range<usize>, per_write: usize, edit: impl Fn(usize, &mut Value) + Sync) {
        let numbers: Vec<_> = numbers.collect();
        let writes: Vec<_> = numbers.chunks(per_write).collect();
        let put = |number: &usize| {
            let mut pod = self.replica(*number);
            edit(*number, &mut pod);
            let key = format!("/registry/pods/default/{}", name_of(&pod));
            json!({"requestPut": {"key": STANDARD.encode(key), "value": STANDARD.encode(pod.to_string())}})
        };
        in_parallel(writes.len(), |index| {
            etcd::call(self.cluster, "txn", &json!({"success": writes[index].iter().map(put).collect::<Vec<_>>()}));
        });
    }

    fn replica(&self, number: usize) -> Value {
        let app = format!("service-{}", number / REPLICAS);
        let mut pod = self.specimen.clone();
        let metadata = &mut pod["metadata"];
        metadata["name"] = json!(format!("{app}-6f7d8c9b54-{number:05}"));
        metadata["uid"] = json!(format!("{:036x}", fastrand::u128(..)));
        metadata["ownerReferences"][0]["name"] = json!(format!("{app}-6f7d8c9b54"));
        metadata["ownerReferences"][0]["uid"] = json!(format!("{:036x}", number / REPLICAS));
        metadata["labels"]["app"] = json!(app);
        pod
    }
}

/// The pod as the API server stores it, with its defaults and managed fields.
fn admit_specimen(cluster: &Cluster) -> Value {
    store(cluster, documents(include_str!("pod.yaml")).remove(0));
    let mut specimen = cluster.get("Pod", "specimen");
    cluster.delete("Pod", "specimen");
    specimen["metadata"]["resourceVersion"] = Value::Null;
    specimen
}

fn in_parallel(jobs: usize, work: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for first in 0..WRITERS {
            let work = &work;
            scope.spawn(move || (first..jobs).step_by(WRITERS).for_each(work));
        }
    });
}
