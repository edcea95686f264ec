//! `headroom plan` with what a class has its kubelets set aside.

use serde_json::{Value, json};

use crate::{
    desk::{Desk, assert_has},
    manifests::{CLASS, open_pool, requiring, web},
};

const CUSTOM: &str = "  amiFamily: Custom\n";
const SCRIPT: &str = "#!/bin/bash\njq '.kubeReserved.cpu=\"1500m\"' kubelet-config.json\n";

/// For a pod of 3 CPUs, which fits an m5.xlarge unless more than one CPU is reserved.
fn plan(alias: &str, fields: &str, user_data: &str) -> Value {
    let class = format!("{}{fields}  userData: {}\n", CLASS.replace("al2023", alias), json!(user_data));
    let pool = requiring(&open_pool(), "node.kubernetes.io/instance-type", "m5.xlarge, m5.2xlarge");
    let desk = Desk::new();
    desk.write("input.yaml", [class, pool, web(1, "")].concat());
    desk.run("plan -o json input.yaml").json()
}

fn node_config(kubelet: &str) -> String {
    format!("apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {{kubelet: {{{kubelet}}}}}\n")
}

#[test]
fn each_readable_reservation_is_planned_with_and_not_warned_of() {
    for (alias, fields, user_data) in [
        ("al2023", "  kubelet: {reservedSystemCPUs: '0-1'}\n", String::new()),
        ("al2023", "", node_config("config: {reservedSystemCPUs: '0,2'}")),
        ("al2023", "", node_config("flags: ['--kube-reserved=cpu=1500m']")),
        ("al2023", CUSTOM, node_config("flags: ['--system-reserved=cpu=1500m']")),
        ("bottlerocket", "", "[settings.kubernetes]\nreserved-cpus = '0-1'\n".to_owned()),
        ("bottlerocket", CUSTOM, "[settings.kubernetes.kube-reserved]\ncpu = '1500m'\n".to_owned()),
        ("al2", "  kubelet: {kubeReserved: {cpu: 1500m}}\n", SCRIPT.to_owned()),
    ] {
        let plan = plan(alias, fields, &user_data);
        let outcome = json!([plan["nodeClaims"][0]["instanceType"], plan["warnings"]]);
        assert_eq!(outcome, json!(["m5.2xlarge", []]), "{fields}{user_data}");
    }
}

#[test]
fn a_reservation_that_cannot_be_read_is_warned_of() {
    for (alias, fields, user_data, field) in [
        ("al2", "", SCRIPT.to_owned(), "kubeReserved"),
        ("al2023", "", SCRIPT.to_owned(), "kubeReserved"),
        ("al2023", "", node_config("flags: ['--system-reserved=cpu=$CPU']"), "systemReserved"),
        ("al2", CUSTOM, "#!/bin/sh\nstart '--eviction-hard=memory.available<1Gi'\n".to_owned(), "evictionHard"),
    ] {
        let plan = plan(alias, fields, &user_data);
        assert_eq!(plan["nodeClaims"][0]["instanceType"], "m5.xlarge", "{user_data}");
        assert_has(&plan["warnings"].to_string(), &[&format!("EC2NodeClass default: spec.userData mentions {field},")]);
    }
}

#[test]
fn a_comment_or_a_cgroup_is_no_reservation() {
    for user_data in
        ["#!/bin/sh\n# kubeReserved is left alone\n", &node_config("config: {kubeReservedCgroup: /runtime}")]
    {
        assert_eq!(plan("al2023", "", user_data)["warnings"], json!([]), "{user_data}");
    }
}
