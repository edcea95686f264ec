//! Renders each family's user data and reads it back as the node would.

use serde_json::{Value, json};

use super::*;
use crate::cloud::ec2::{InstanceFacts, ShapeSettings};

fn render(family: &str, image_name: &str, mut spec: Value) -> Result<String, UserDataError> {
    spec["amiFamily"] = json!(family);
    for terms in ["amiSelectorTerms", "subnetSelectorTerms", "securityGroupSelectorTerms"] {
        spec[terms] = json!([]);
    }
    let spec: EC2NodeClassSpec = serde_json::from_value(spec).unwrap();
    let cluster = ClusterAccess {
        name: "demo".into(),
        endpoint: "https://api.example".into(),
        certificate: "UEVN".into(),
        service_cidr: Some("172.20.0.0/16".into()),
        dns_ip: "172.20.0.10".parse().ok(),
    };
    let labels = [
        (keys::NODE_POOL, "default"),
        (keys::ZONE_ID, "use1-az1"),
        ("node-role.kubernetes.io/worker", ""),
        ("broken", "a\" --flag"),
        ("team", "a"),
    ];
    let labels: Labels = labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let taints = [Taint { key: "gpu".into(), value: "on".into(), effect: Effect::NoSchedule }];
    let shape = Shape::new(InstanceFacts::named("m5.large"), &spec, &ShapeSettings::default()).unwrap();
    Bootstrap { cluster: &cluster, spec: &spec, shape: &shape, image_name, labels: &labels, taints: &taints }.render()
}

/// The type and body of each part.
fn al2023(spec: Value) -> Vec<(String, String)> {
    let text = render("AL2023", "", spec).unwrap();
    let document = mailparse::parse_mail(text.as_bytes()).unwrap();
    let body = |part: &mailparse::ParsedMail<'_>| String::from_utf8(part.get_body_raw().unwrap()).unwrap();
    document.subparts.iter().map(|part| (part.ctype.mimetype.clone(), body(part))).collect()
}

fn bottlerocket(image_name: &str, spec: Value) -> Value {
    let document: toml::Table = render("Bottlerocket", image_name, spec).unwrap().parse().unwrap();
    json!(document)["settings"].clone()
}

#[test]
fn al2023_gets_a_complete_node_config() {
    let parts = al2023(json!({ "instanceStorePolicy": "RAID0", "kubelet": { "maxPods": 20, "cpuCFSQuota": false } }));
    assert_eq!((parts.len(), parts[0].0.as_str()), (1, "application/node.eks.aws"));
    let config: Value = serde_yaml::from_str(&parts[0].1).unwrap();
    let expected = json!({
        "cluster": {
            "name": "demo",
            "apiServerEndpoint": "https://api.example",
            "certificateAuthority": "UEVN",
            "cidr": "172.20.0.0/16",
        },
        "instance": { "localStorage": { "strategy": "RAID0" } },
        "kubelet": {
            "config": {
                "maxPods": 20,
                "cpuCFSQuota": false,
                "clusterDNS": ["172.20.0.10"],
                "kubeReserved": { "cpu": "70m", "memory": "574Mi", "ephemeral-storage": "1Gi" },
                "evictionHard": { "memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%" },
                "registerWithTaints": [
                    { "key": "gpu", "value": "on", "effect": "NoSchedule" },
                    { "key": "karpenter.sh/unregistered", "effect": "NoExecute" },
                ],
            },
            "flags": ["--node-labels=\"karpenter.sh/do-not-sync-taints=true,karpenter.sh/nodepool=default,team=a\""],
        },
    });
    assert_eq!(config["spec"], expected);
}

#[test]
fn plain_user_data_comes_first_and_unchanged() {
    for (own, content_type) in [
        ("#!/bin/bash\necho note: é\n", "text/x-shellscript"),
        ("#!/bin/bash\ncat <<END\n--//\n--//--\nEND\n", "text/x-shellscript"),
        ("#cloud-config\npackages: [jq]\n", "text/cloud-config"),
        ("apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n", "application/node.eks.aws"),
        ("---\nkind: NodeConfig\n---\n", "application/node.eks.aws"),
        ("kind: NodeConfig\nspec:\n  kubelet: {}\n  kubelet: {}\n", "application/node.eks.aws"),
        ("echo joined\n", "text/x-shellscript"),
        ("# nothing yet\n", "text/x-shellscript"),
    ] {
        let parts = al2023(json!({ "userData": own }));
        assert_eq!(parts.len(), 2, "{own}");
        assert_eq!(parts[0], (content_type.to_owned(), own.to_owned()));
    }
}

#[test]
fn mime_parts_keep_their_headers() {
    let own = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n\
        --B\nContent-Type: text/x-shellscript\nContent-Transfer-Encoding: base64\n\nZWNobyBh\n\
        --B\nContent-Type: application/node.eks.aws\n\nkind: NodeConfig\n--B--\n";
    let parts = al2023(json!({ "userData": own }));
    assert_eq!((parts.len(), parts[0].1.as_str(), parts[1].1.as_str()), (3, "echo a", "kind: NodeConfig"));
}

#[test]
fn bottlerocket_settings_are_laid_over_the_users() {
    let own = "[settings.kubernetes]\ncluster-name = 'other'\nregistry-qps = 9\n\
        node-labels = { team = 'b', own = 'x' }\nnode-taints = { own = [':NoSchedule'] }\n\
        [settings.kernel]\nlockdown = 'none'";
    let kubelet = json!({ "maxPods": 110, "imageGCHighThresholdPercent": 80 });
    let settings = bottlerocket("", json!({ "userData": own, "kubelet": kubelet }));
    assert_eq!(settings["kernel"]["lockdown"], "none");
    let expected = json!({
        "cluster-name": "demo",
        "api-server": "https://api.example",
        "cluster-certificate": "UEVN",
        "cluster-dns-ip": "172.20.0.10",
        "registry-qps": 9,
        "max-pods": 110,
        "image-gc-high-threshold-percent": "80",
        "kube-reserved": { "cpu": "70m", "memory": "1465Mi", "ephemeral-storage": "1Gi" },
        "eviction-hard": { "memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%" },
        "node-labels": {
            "karpenter.sh/do-not-sync-taints": "true",
            "karpenter.sh/nodepool": "default",
            "own": "x",
            "team": "a",
        },
        "node-taints": { "gpu": ["on:NoSchedule"], "karpenter.sh/unregistered": [":NoExecute"] },
    });
    assert_eq!(settings["kubernetes"], expected);
}

#[test]
fn bottlerocket_keeps_the_users_reservations_and_signals() {
    let own = "[settings.kubernetes]\nkube-reserved = { pid = '1000', cpu = '1' }\n\
        eviction-hard = { 'pid.available' = '10%' }";
    let settings = bottlerocket("", json!({ "userData": own }));
    let (reserved, signals) = (&settings["kubernetes"]["kube-reserved"], &settings["kubernetes"]["eviction-hard"]);
    assert_eq!(json!([reserved["pid"], reserved["cpu"]]), json!(["1000", "1"]));
    assert_eq!(json!([signals["pid.available"], signals["memory.available"]]), json!(["10%", "100Mi"]));
}

#[test]
fn older_bottlerocket_is_told_which_directories_to_bind() {
    for (image_name, needs_directories) in [
        ("bottlerocket-aws-k8s-1.34-x86_64-v1.46.0-431fe75a", false),
        ("bottlerocket-aws-k8s-1.34-x86_64-v1.45.0-431fe75a", true),
        ("our-image-v2.0.0", true),
    ] {
        let settings = bottlerocket(image_name, json!({ "instanceStorePolicy": "RAID0" }));
        let bind = &settings["bootstrap-commands"]["000-mount-instance-storage"]["commands"][1];
        assert_eq!(bind[2], "bind");
        assert_eq!(bind[3] == "--dirs", needs_directories, "{image_name}");
    }
}

#[test]
fn no_flag_overrides_what_a_script_sets_unless_the_class_sets_it_too() {
    let own = "echo kubeReserved.cpu=1500m >> settings";
    for family in ["AL2", "Windows2022"] {
        let has = |spec: Value| {
            let text = render(family, "", spec).unwrap();
            ["--kube-reserved=", "--eviction-hard="].map(|flag| text.contains(flag))
        };
        assert_eq!(has(json!({})), [true, true], "{family}");
        assert_eq!(has(json!({ "userData": own })), [false, true], "{family}");
        assert_eq!(
            has(json!({ "userData": own, "kubelet": { "kubeReserved": { "cpu": "1" } } })),
            [true, true],
            "{family}"
        );
    }
}

#[test]
fn custom_user_data_is_passed_unchanged_up_to_the_limit() {
    let own = "x".repeat(LARGEST);
    assert_eq!(render("Custom", "", json!({ "userData": own })).unwrap(), own);
    assert!(matches!(render("AL2023", "", json!({ "userData": own })), Err(UserDataError::TooLarge(_))));
}

#[test]
fn malformed_user_data_is_refused() {
    for (family, own) in [
        ("Bottlerocket", "[settings"),
        ("Bottlerocket", "settings = 1"),
        ("AL2023", "Content-Type: multipart/mixed; boundary=A\n\n--B\n\necho\n--B--\n"),
    ] {
        assert!(matches!(render(family, "", json!({ "userData": own })), Err(UserDataError::Invalid { .. })), "{own}");
    }
}

#[test]
fn any_user_data_gives_a_readable_document_or_an_error() {
    let mime = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n--B\nContent-Type: text/x-shellscript\n\necho a\n--B--\n";
    let config = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {flags: [--v=2]}}\n";
    crate::fuzz::survives(&[mime, config, "#!/bin/sh\necho a\n", "#cloud-config\nruncmd: [ls]\n"], |own| {
        if let Ok(text) = render("AL2023", "", json!({ "userData": own })) {
            let parts = mailparse::parse_mail(text.as_bytes()).unwrap().subparts;
            assert_eq!(parts.last().unwrap().ctype.mimetype, "application/node.eks.aws");
        }
    });
    let settings = [
        "[settings.kubernetes]\nmax-pods = 9\n[settings.kubernetes.node-labels]\na = 'b'\n",
        "settings = { kubernetes = { node-taints = [] } }",
    ];
    crate::fuzz::survives(&settings, |own| {
        if let Ok(text) = render("Bottlerocket", "", json!({ "userData": own })) {
            assert_eq!(
                text.parse::<toml::Table>().unwrap()["settings"]["kubernetes"]["cluster-name"].as_str(),
                Some("demo")
            );
        }
    });
}
