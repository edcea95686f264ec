//! User data for AL2 and Windows: a call of the image's bootstrap script, after the class's own commands.

use std::net::Ipv6Addr;

use super::{Bootstrap, UserDataError, mime, reserved};
use std::collections::BTreeMap;

const SHELL: &str = "text/x-shellscript; charset=\"us-ascii\"";

pub fn al2(bootstrap: &Bootstrap<'_>, own: &str) -> Result<String, UserDataError> {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let Bootstrap { cluster, spec, .. } = bootstrap;
    let dns = bootstrap.cluster_dns().into_iter().next();
    let arguments = [
        Some(quoted(&cluster.name)),
        Some(format!("--apiserver-endpoint {}", quoted(&cluster.endpoint))),
        Some(format!("--b64-cluster-ca {}", quoted(&cluster.certificate))),
        dns.as_ref().and_then(|ip| ip.parse::<Ipv6Addr>().ok()).map(|_| "--ip-family ipv6".to_owned()),
        dns.map(|ip| format!("--dns-cluster-ip {}", quoted(&ip))),
        Some("--use-max-pods false".to_owned()),
        Some(format!("--kubelet-extra-args {}", quoted(&kubelet_flags(bootstrap)))),
        spec.joins_local_disks().then(|| "--local-disks raid0".to_owned()),
    ];
    let arguments = arguments.into_iter().flatten().collect::<Vec<_>>().join(" \\\n  ");
    // A script that was saved on Windows would not find its interpreter.
    let own = own.trim_start().replace("\r\n", "\n");
    let mut parts = match own.as_str() {
        "" => Vec::new(),
        document if mime::is_document(document) => mime::split(document)?,
        config if config.starts_with("#cloud-config") => vec![mime::part("text/cloud-config", config)],
        script => vec![mime::part(SHELL, script)],
    };
    parts.push(mime::part(SHELL, &format!("#!/bin/bash -xe\n/etc/eks/bootstrap.sh {arguments}\n")));
    Ok(mime::join(&parts))
}

pub fn windows(bootstrap: &Bootstrap<'_>, own: &str) -> String {
    let cluster = bootstrap.cluster;
    let arguments = [
        ("EKSClusterName", Some(cluster.name.clone())),
        ("APIServerEndpoint", Some(cluster.endpoint.clone())),
        ("Base64ClusterCA", Some(cluster.certificate.clone())),
        ("KubeletExtraArgs", Some(kubelet_flags(bootstrap))),
        ("DNSClusterIP", bootstrap.cluster_dns().into_iter().next()),
    ];
    let arguments =
        arguments.into_iter().filter_map(|(name, value)| Some(format!(" -{name} '{}'", value?.replace('\'', "''"))));
    let own = own.trim();
    let own = own.strip_prefix("<powershell>").and_then(|rest| rest.strip_suffix("</powershell>")).unwrap_or(own);
    let script = r#"[string]$EKSBootstrapScriptFile = "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1""#;
    format!(
        "<powershell>\n{own}\n{script}\n& $EKSBootstrapScriptFile{}\n</powershell>\n",
        arguments.collect::<String>()
    )
}

/// A flag replaces the image's whole table, so each has every key.
fn kubelet_flags(bootstrap: &Bootstrap<'_>) -> String {
    let (shape, own) = (bootstrap.shape, bootstrap.spec.kubelet.clone().unwrap_or_default());
    let table = |entries: &BTreeMap<String, String>, sign: char| {
        let entries: Vec<_> = entries.iter().map(|(key, value)| format!("{key}{sign}{value}")).collect();
        (!entries.is_empty()).then(|| format!("\"{}\"", entries.join(",")))
    };
    // With no flag, what the class's script sets is left to stand.
    let unread = reserved::unread_settings(bootstrap.spec);
    let unless_scripted = |field: &'static str, value: Option<String>| value.filter(|_| !unread.contains(&field));
    let taints: Vec<_> = bootstrap.node_taints().iter().map(ToString::to_string).collect();
    let number = |number: Option<i32>| number.map(|number| number.to_string());
    let flags = [
        ("node-labels", table(&bootstrap.node_labels(), '=')),
        ("register-with-taints", Some(format!("\"{}\"", taints.join(",")))),
        ("max-pods", Some(shape.max_pods.to_string())),
        ("pods-per-core", number(own.pods_per_core)),
        ("system-reserved", table(&shape.system_reserved, '=')),
        ("kube-reserved", unless_scripted("kubeReserved", table(&shape.kube_reserved, '='))),
        ("eviction-hard", unless_scripted("evictionHard", table(&shape.eviction_hard, '<'))),
        ("eviction-soft", table(&own.eviction_soft, '<')),
        ("eviction-soft-grace-period", table(&own.eviction_soft_grace_period, '=')),
        ("eviction-max-pod-grace-period", number(own.eviction_max_pod_grace_period)),
        ("image-gc-high-threshold", number(own.image_gc_high_threshold_percent)),
        ("image-gc-low-threshold", number(own.image_gc_low_threshold_percent)),
        ("cpu-cfs-quota", own.cpu_cfs_quota.map(|is_on| is_on.to_string())),
    ];
    flags.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))).collect::<Vec<_>>().join(" ")
}
