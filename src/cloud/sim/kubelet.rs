//! One stand-in for the kubelets of all simulated nodes: it renews leases, starts pods and finishes their deletion.

use std::{collections::BTreeMap, fmt::Debug, future, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Node, NodeCondition, Pod},
    },
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta, Time},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
    runtime::{
        WatchStreamExt,
        watcher::{Config, Event, watcher},
    },
};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use tokio::{sync::Notify, time};

use super::{class, instance};
use crate::model::Timestamp;

/// The node lifecycle controller gives up on a node after 40 to 50 seconds without a renewal.
const LEASE_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const CONCURRENT_WRITES: usize = 16;
/// A page is parsed whole, and a pod's managed fields then take ten times their size as text.
const PAGE_SIZE: u32 = 50;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = "Node")]
struct SlimNode {
    metadata: ObjectMeta,
    #[serde(default)]
    status: SlimNodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct SlimNodeStatus {
    conditions: Option<Vec<NodeCondition>>,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = "Pod")]
struct SlimPod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: SlimPodSpec,
    #[serde(default)]
    status: SlimPodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SlimPodSpec {
    node_name: String,
    containers: Vec<SlimContainer>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SlimContainer {
    name: String,
    image: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SlimPodStatus {
    phase: String,
}

impl SlimPod {
    fn awaits_kubelet(&self) -> bool {
        match self.metadata.deletion_timestamp {
            // With no grace left, only finalizers hold the pod.
            Some(_) => self.metadata.deletion_grace_period_seconds != Some(0),
            None => self.status.phase == "Pending",
        }
    }
}

#[derive(Clone)]
struct RunningNode {
    uid: String,
    /// Its lease ran out, as it does while no controller runs.
    given_up: bool,
    breaks_pods: bool,
}

struct Kubelets {
    client: Client,
    nodes: Mutex<BTreeMap<String, RunningNode>>,
    /// By UID, only the pods that wait for a kubelet.
    waiting: Mutex<BTreeMap<String, SlimPod>>,
    wake: Notify,
}

pub(super) async fn run(client: Client) {
    let kubelets = Kubelets { client, nodes: Mutex::default(), waiting: Mutex::default(), wake: Notify::new() };
    let own_nodes = Config::default().labels(&instance::selector(None));
    let bound_pods = Config::default().fields("spec.nodeName!=");
    tokio::join!(
        kubelets.follow(own_nodes, Kubelets::see_node),
        kubelets.follow(bound_pods, Kubelets::see_pod),
        kubelets.renew_leases(),
        kubelets.serve_pods(),
    );
}

impl Kubelets {
    async fn follow<K>(&self, config: Config, see: fn(&Self, Event<K>))
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let events = watcher(Api::<K>::all(self.client.clone()), config.page_size(PAGE_SIZE)).default_backoff().boxed();
        let seen = events.for_each(|event| {
            match event {
                Ok(event) => {
                    see(self, event);
                    self.wake.notify_one();
                }
                Err(error) => tracing::warn!(controller = "sim", %error, "watch failed"),
            }
            future::ready(())
        });
        seen.await;
    }

    fn see_node(&self, event: Event<SlimNode>) {
        let mut nodes = self.nodes.lock();
        match event {
            Event::Init => nodes.clear(),
            Event::Apply(node) | Event::InitApply(node) if !instance::is_terminated(&node.metadata) => {
                let mut conditions = node.status.conditions.iter().flatten();
                let given_up = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "Unknown");
                nodes.insert(
                    node.name_any(),
                    RunningNode {
                        uid: node.uid().unwrap_or_default(),
                        given_up,
                        breaks_pods: class::breaks_pods(node.labels()),
                    },
                );
            }
            Event::Apply(node) | Event::InitApply(node) | Event::Delete(node) => {
                nodes.remove(&node.name_any());
            }
            Event::InitDone => {}
        }
    }

    fn see_pod(&self, event: Event<SlimPod>) {
        let mut waiting = self.waiting.lock();
        match event {
            Event::Init => waiting.clear(),
            Event::Apply(mut pod) | Event::InitApply(mut pod) if pod.awaits_kubelet() => {
                pod.metadata.managed_fields = None;
                waiting.insert(pod.uid().unwrap_or_default(), pod);
            }
            Event::Apply(pod) | Event::InitApply(pod) | Event::Delete(pod) => {
                waiting.remove(&pod.uid().unwrap_or_default());
            }
            Event::InitDone => {}
        }
    }

    async fn renew_leases(&self) {
        // Leaves time for the first listing, so that a restart does not cost a whole interval.
        time::sleep(RETRY_INTERVAL).await;
        loop {
            let next_round = time::Instant::now() + LEASE_INTERVAL;
            let nodes = self.nodes.lock().clone();
            stream::iter(nodes)
                .for_each_concurrent(CONCURRENT_WRITES, |(name, node)| async move {
                    if let Some(error) = failure(self.heartbeat(&name, &node).await) {
                        tracing::warn!(controller = "sim", node = name.as_str(), %error, "heartbeat failed");
                    }
                })
                .await;
            time::sleep_until(next_round).await;
        }
    }

    async fn heartbeat(&self, name: &str, node: &RunningNode) -> Result<(), kube::Error> {
        let now = Timestamp::now();
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": name,
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid}],
            },
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": MicroTime(now)},
        }));
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        leases.patch(name, &PatchParams::apply("headroom-sim").force(), &lease).await?;
        if node.given_up {
            // The node lifecycle controller marked the pods unready along with their node.
            let running = ListParams::default().fields(&format!("spec.nodeName={name},status.phase=Running"));
            for pod in Api::<SlimPod>::all(self.client.clone()).list(&running).await?.items {
                self.mark_ready(&pod).await?;
            }
            let ready = Patch::Strategic(json!({"status": {"conditions": [instance::ready(now)]}}));
            Api::<Node>::all(self.client.clone()).patch_status(name, &PatchParams::default(), &ready).await?;
        }
        Ok(())
    }

    async fn serve_pods(&self) {
        loop {
            stream::iter(self.take_waiting())
                .for_each_concurrent(CONCURRENT_WRITES, |(uid, pod)| async move {
                    if let Some(error) = failure(self.serve(&pod).await) {
                        let node = pod.spec.node_name.as_str();
                        tracing::warn!(controller = "sim", node, %error, "pod update failed");
                        time::sleep(RETRY_INTERVAL).await;
                        self.waiting.lock().entry(uid).or_insert(pod);
                        self.wake.notify_one();
                    }
                })
                .await;
            self.wake.notified().await;
        }
    }

    /// Pods on other nodes stay behind, since the watch of nodes may lag that of pods.
    fn take_waiting(&self) -> Vec<(String, SlimPod)> {
        let nodes = self.nodes.lock();
        let mut waiting = self.waiting.lock();
        waiting.extract_if(.., |_, pod| nodes.contains_key(&pod.spec.node_name)).collect()
    }

    async fn serve(&self, pod: &SlimPod) -> Result<(), kube::Error> {
        if pod.metadata.deletion_timestamp.is_none() {
            return self.mark_ready(pod).await;
        }
        let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
        let params = DeleteParams { grace_period_seconds: Some(0), preconditions, ..DeleteParams::default() };
        self.pods_beside(pod).delete(&pod.name_any(), &params).await?;
        Ok(())
    }

    async fn mark_ready(&self, pod: &SlimPod) -> Result<(), kube::Error> {
        let now = Time(Timestamp::now());
        let is_broken = self.nodes.lock().get(&pod.spec.node_name).is_some_and(|node| node.breaks_pods);
        let holds = |name| if is_broken && name == "Ready" { "False" } else { "True" };
        let conditions = ["Initialized", "ContainersReady", "Ready"]
            .map(|name| json!({"type": name, "status": holds(name), "lastTransitionTime": now}));
        let mut status = json!({"phase": "Running", "conditions": conditions});
        if pod.status.phase == "Pending" {
            let state = json!({"running": {"startedAt": now}});
            let containers = pod.spec.containers.iter().map(|SlimContainer { name, image }| {
                json!({"name": name, "image": image, "ready": true, "started": true, "state": state})
            });
            status["containerStatuses"] = containers.collect();
            status["startTime"] = json!(now);
        }
        let patch =
            Patch::Strategic(json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status}));
        self.pods_beside(pod).patch_status(&pod.name_any(), &PatchParams::default(), &patch).await?;
        Ok(())
    }

    fn pods_beside(&self, pod: &SlimPod) -> Api<SlimPod> {
        Api::namespaced(self.client.clone(), pod.metadata.namespace.as_deref().unwrap_or_default())
    }
}

/// An object that has gone or changed is no failure: the watch brings its new state.
fn failure(result: Result<(), kube::Error>) -> Option<kube::Error> {
    result
        .err()
        .filter(|error| !matches!(error, kube::Error::Api(status) if status.is_not_found() || status.is_conflict()))
}
