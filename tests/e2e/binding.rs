//! kube-scheduler has the last word: it must accept our plans, and bind pods about as cheaply as they say.

mod cost;
mod differential;
mod model;
mod random;

use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, class, deployment, documents, eventually, pod, pool};

const REFUSE_NOMINATIONS: &str = "
metadata: {name: no-nominations}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}]
  validations: [{expression: '!has(object.status.nominatedNodeName)'}]
---
metadata: {name: no-nominations}
spec: {policyName: no-nominations, validationActions: [Deny]}";

#[test]
fn a_tight_plan_costs_little_more_once_its_pods_are_bound() {
    let cluster = Cluster::start();
    // They fill nodes to the last millicore, and the small ones come first, which kube-scheduler would scatter.
    let workloads = [(32, "500m"), (20, "800m"), (20, "1200m"), (16, "1500m"), (16, "2500m")];
    let mut manifests = vec![class("default"), pool("main", "")];
    manifests.extend(workloads.map(|(replicas, cpu)| deployment(&format!("web-{cpu}"), replicas, cpu, "")));

    let costs = cost::after_binding(&cluster, &manifests, &cluster.path("catalog.json"), true);

    println!("planned ${:.2} an hour, and paid ${:.2}", costs.planned, costs.bound);
    assert!(costs.bound <= costs.planned * 1.05 + 1e-9, "{costs:?}");
}

#[test]
fn pods_bind_when_nominations_are_refused_and_when_steering_is_off() {
    let cluster = Cluster::with(&["--no-controller-manager"]);
    cluster.apply_all([class("default"), pool("main", ""), pod("first", "5", ""), pod("second", "5", "")]);
    refuse_nominations(&cluster, "first");
    let refusal = "could not change the pod's nomination";

    let mut steering = cluster.controller().set("logLevel=debug").start();
    cluster.await_running("", 2);
    assert!(!steering.lines(refusal).is_empty(), "no nomination was tried");
    steering.stop();

    let unsteered = cluster.controller().set("logLevel=debug").set("settings.disablePodSteering=true").start();
    cluster.apply_all([pod("third", "5", ""), pod("fourth", "5", "")]);
    cluster.await_running("", 4);
    assert_eq!(unsteered.lines(refusal), Vec::<Value>::new());
    assert_eq!(cluster.names("NodeClaim").len(), 4);
}

fn refuse_nominations(cluster: &Cluster, pending_pod: &str) {
    let kinds = ["validatingadmissionpolicies", "validatingadmissionpolicybindings"];
    for (kind, object) in kinds.into_iter().zip(documents(REFUSE_NOMINATIONS)) {
        cluster.request("POST", &format!("/apis/admissionregistration.k8s.io/v1/{kind}"), &object).unwrap();
    }
    let trial = format!("/api/v1/namespaces/default/pods/{pending_pod}/status?dryRun=All");
    eventually("the policy takes effect", PATIENCE, || {
        let answer = cluster.request("PATCH", &trial, &json!({"status": {"nominatedNodeName": "any"}}));
        answer.is_err_and(|refusal| refusal.message.contains("no-nominations"))
    });
}
