//! A control plane with an AWS account, and manifests that suit the account.

use std::{collections::BTreeSet, env, str::FromStr};

use serde_json::{Value, json};

use super::double::Double;
use crate::harness::{
    self, Cluster, Controller, PATIENCE, condition, eventually, eventually_eq, merged, name_of, run, text,
};

pub const POOL_LABEL: &str = "karpenter.sh/nodepool";
/// Types with 2 vCPUs, each of which holds one pod that asks for `MOST_OF_A_NODE`.
pub const SMALL_TYPES: [&str; 3] = ["c5.large", "m5.large", "r5.large"];
pub const MOST_OF_A_NODE: &str = "1500m";

pub struct Site {
    /// First, so that its kubelets stop before the API server does.
    pub aws: Double,
    pub cluster: Cluster,
}

impl Site {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// For what needs a right that Karpenter 1.0's IAM policy lacks.
    pub fn with_current_policy() -> Self {
        Self::with(&["--policy", "current"])
    }

    /// With these options of the double.
    pub fn with(options: &[&str]) -> Self {
        let cluster = Cluster::start();
        Self { aws: Double::start(&cluster, options), cluster }
    }

    /// It holds no lease, so a successor need not wait for one.
    pub fn controller(&self, settings: &[(&str, &str)]) -> Controller {
        let usual =
            [("CLOUD", "aws"), ("CATALOG", ""), ("DISABLE_LEADER_ELECTION", "true"), ("AMI_REFRESH_INTERVAL", "2s")];
        let mut launch = self.cluster.controller();
        for (name, value) in usual.iter().chain(&self.aws.environment()).chain(settings) {
            launch = launch.env(name, *value);
        }
        launch.start()
    }

    /// The JSON that a command prints.
    #[track_caller]
    pub fn ask(&self, arguments: &[&str]) -> Value {
        let mut command = self.cluster.headroom(&self.cluster.path("kubeconfig"));
        serde_json::from_str(&run(command.envs(self.aws.environment()).args(arguments).args(["-o", "json"]))).unwrap()
    }

    /// Waits until so many pods of `app` run, and no claim is starting or going.
    #[track_caller]
    pub fn await_running(&self, app: &str, count: usize) {
        self.cluster.await_running(&format!("app={app}"), count);
        eventually("every claim is initialised", PATIENCE, || {
            self.cluster.list("NodeClaim").iter().all(|claim| {
                condition(claim, "Initialized")["status"] == "True" && claim["metadata"]["deletionTimestamp"].is_null()
            })
        });
    }

    /// The instance on which the first pod of `app` runs.
    #[track_caller]
    pub fn host_of(&self, app: &str) -> Value {
        let pods = self.cluster.select("Pod", &format!("app={app}"));
        let node = pods[0]["spec"]["nodeName"].as_str().expect("the pod is bound");
        self.aws
            .instances()
            .into_iter()
            .rfind(|instance| instance["nodeName"] == node)
            .expect("its node is an instance")
    }

    /// The labels of the instance's node.
    pub fn labels_of(&self, instance: &Value) -> Value {
        self.cluster.get("Node", text(&instance["nodeName"]))["metadata"]["labels"].clone()
    }

    /// Checks that running instances and claims pair up, and waits until each is tagged with its own claim.
    #[track_caller]
    pub fn assert_paired(&self, count: usize) {
        let (mut instances, claims) = (self.aws.instances(), self.cluster.list("NodeClaim"));
        instances.retain(|instance| instance["state"] == "running");
        let held: BTreeSet<_> = claims.iter().map(|claim| text(&claim["status"]["providerID"])).collect();
        assert_eq!([instances.len(), claims.len(), held.len()], [count; 3], "instances, claims and their provider ids");
        let running: BTreeSet<_> = instances.iter().map(|instance| text(&instance["providerId"])).collect();
        assert_eq!(running, held, "the instances that run, and those that claims hold");

        // EC2 takes ten tags a second.
        eventually_eq("claims whose instance has another tag", PATIENCE * 3, Vec::<&str>::new(), || {
            let instances = self.aws.instances();
            let tagged: BTreeSet<_> = instances.iter().map(|one| (text(&one["providerId"]), claim_name(one))).collect();
            let mistagged =
                claims.iter().filter(|claim| !tagged.contains(&(text(&claim["status"]["providerID"]), name_of(claim))));
            mistagged.map(name_of).collect::<Vec<_>>()
        });
    }

    /// Deletes every claim, and waits until they and their nodes have gone.
    #[track_caller]
    pub fn delete_claims(&self) {
        for claim in self.cluster.names("NodeClaim") {
            self.cluster.delete("NodeClaim", &claim);
        }
        eventually_eq("claims and nodes left", PATIENCE, (0, 0), || {
            (self.cluster.list("NodeClaim").len(), self.cluster.list("Node").len())
        });
    }
}

/// A number that the environment gives.
pub fn variable<T: FromStr>(name: &str) -> Option<T> {
    env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Until its node registers, an instance that was launched with others has the name of their batch instead.
pub fn claim_name(instance: &Value) -> &str {
    text(&instance["tags"]["karpenter.sh/nodeclaim"])
}

/// An AL2023 class with the node role. `spec` is laid over its spec, and may name a profile in place of the role.
pub fn class(name: &str, spec: Value) -> Value {
    let mut class = merged(harness::class(name), &json!({ "spec": spec }).to_string());
    let spec = class["spec"].as_object_mut().unwrap();
    if spec.contains_key("instanceProfile") {
        spec.remove("role");
    } else {
        spec.insert("role".to_owned(), json!("node-role"));
    }
    class
}

/// A pool of these offerings. `spec` is YAML to lay over its spec.
pub fn pool(name: &str, types: &[&str], capacity_types: &[&str], spec: &str) -> Value {
    let mut pool = harness::pool(name, spec);
    pool["spec"]["template"]["spec"]["requirements"] = json!([
        { "key": "node.kubernetes.io/instance-type", "operator": "In", "values": types },
        { "key": "karpenter.sh/capacity-type", "operator": "In", "values": capacity_types },
    ]);
    pool
}

/// A pod that only the pool of the same name can run.
pub fn pod_for_pool(name: &str) -> Value {
    harness::pod(name, "1", &json!({ "nodeSelector": { (POOL_LABEL): name } }).to_string())
}

/// What the controller takes an on-demand m5.large to cost. The account asks $0.096.
pub fn m5_large_price(controller: &Controller) -> Option<f64> {
    let offering = [("instance_type", "m5.large"), ("capacity_type", "on-demand"), ("zone", "us-east-1a")];
    controller.metric("karpenter_cloudprovider_instance_type_offering_price_estimate", &offering)
}
