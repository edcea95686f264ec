//! The rights that the chart gives the controller, but for the patch of pods, which only a surge needs.

use k8s_openapi::api::authorization::v1::ResourceAttributes;

use crate::{convert::Kind, history, state::Features};

/// A group, a resource, its verbs, and whether nodes can be launched and given back without them.
type Rule = (&'static str, &'static str, &'static str, bool);

/// The writes that an observer makes too.
const REPORTS: [Rule; 2] = [("karpenter.sh", "nodepools/status", "patch", false), ("", "events", "create patch", true)];

const WRITES: [Rule; 15] = [
    ("karpenter.sh", "nodeclaims", "create patch delete", false),
    ("karpenter.sh", "nodeclaims/status", "patch", false),
    ("karpenter.sh", "nodepools", "patch", false),
    ("karpenter.k8s.aws", "ec2nodeclasses", "patch", false),
    ("karpenter.k8s.aws", "ec2nodeclasses/status", "patch", false),
    ("", "nodes", "patch delete", false),
    ("", "pods", "delete", false),
    ("", "pods/eviction", "create", false),
    ("karpenter.sh", "nodeclaims/finalizers", "update", true),
    ("karpenter.sh", "nodepools/finalizers", "update", true),
    ("karpenter.sh", "nodeoverlays/status", "patch", true),
    ("autoscaling.x-k8s.io", "capacitybuffers/status", "patch", true),
    ("headroom.sh", "capacitylimits/status", "patch", true),
    ("headroom.sh", "commitments/status", "patch", true),
    ("headroom.sh", "disruptionpolicies/status", "patch", true),
];

/// Each with whether it is optional. `is_on` tells the controller's switches, and `home` is its namespace.
pub fn wanted(is_on: impl Fn(&str) -> bool, home: &str, lease: (&str, &str)) -> Vec<(ResourceAttributes, bool)> {
    let mut wanted = Vec::new();
    let mut want = |(group, resource, verbs, is_optional): Rule, namespace: Option<&str>, name: Option<&str>| {
        for verb in verbs.split(' ') {
            let mut parts = resource.split('/').map(str::to_owned);
            let attributes = ResourceAttributes {
                group: Some(group.to_owned()),
                resource: parts.next(),
                subresource: parts.next(),
                verb: Some(verb.to_owned()),
                namespace: namespace.map(str::to_owned),
                name: name.map(str::to_owned),
                ..Default::default()
            };
            wanted.push((attributes, is_optional));
        }
    };
    for kind in Features::all().kinds() {
        let group = kind.api_version().split_once('/').map_or("", |(group, _)| group);
        want((group, kind.plural(), "list watch", kind.is_optional()), None, None);
        // These are read afresh around a write.
        let is_read_singly = matches!(kind, Kind::Node | Kind::NodeClaim | Kind::NodePool);
        want((group, kind.plural(), "get", !is_read_singly), None, None);
    }
    want(("", "services", "list watch", true), None, None);
    want(("", "services", "get", true), Some("kube-system"), Some("kube-dns"));
    want(("coordination.k8s.io", "leases", "get update", false), Some(lease.0), Some(lease.1));
    // After a switch the Lease is there already.
    want(("coordination.k8s.io", "leases", "create", true), Some(lease.0), None);
    let acts = !is_on("OBSERVE");
    for rule in REPORTS.into_iter().chain(WRITES.into_iter().filter(|_| acts)) {
        want(rule, None, None);
    }
    if acts && !is_on("DISABLE_POD_STEERING") {
        want(("", "pods/status", "patch", true), None, None);
    }
    if acts && !is_on("DISABLE_HISTORY") {
        want(("", "configmaps", "get create patch", true), Some(home), Some(history::CONFIG_MAP));
    }
    wanted
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Each as its verb, group, resource and name. `off` is a condition of the template that does not hold.
    fn granted(off: &str) -> BTreeSet<String> {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/headroom/templates/rbac.yaml");
        let template = std::fs::read_to_string(path).unwrap();
        let template = template.replace("{{ if (.Values.surge).enabled }}, patch{{ end }}", "");
        let template = template.replace("{{ quote $lease.name }}", "lease");
        let (mut rights, mut blocks) = (BTreeSet::new(), Vec::new());
        let (mut group, mut resources, mut name) = ("", "", "");
        for line in template.lines().map(str::trim) {
            if line.starts_with("{{- if ") {
                blocks.push(line);
            } else if line.starts_with("{{- end") {
                blocks.pop();
            }
            let Some((key, list)) = line.strip_suffix(']').and_then(|line| line.split_once(": [")) else { continue };
            match key {
                "- apiGroups" => (group, name) = (list.trim_matches('"'), ""),
                "resources" => resources = list,
                "resourceNames" => name = list,
                "verbs" if !blocks.iter().any(|block| block.contains(off)) => {
                    for resource in resources.split(", ") {
                        rights.extend(list.split(", ").map(|verb| format!("{verb} {group} {resource} {name}")));
                    }
                }
                _ => {}
            }
        }
        rights
    }

    #[test]
    fn the_doctor_asks_for_what_the_chart_grants() {
        let spelt = |(asked, _): (ResourceAttributes, bool)| {
            let resource: Vec<_> = asked.resource.into_iter().chain(asked.subresource).collect();
            [asked.verb, asked.group, Some(resource.join("/")), asked.name].map(Option::unwrap_or_default).join(" ")
        };
        for (switch, off) in [
            ("none", "nothing"),
            ("OBSERVE", "not .Values.observe"),
            ("DISABLE_POD_STEERING", "not .Values.settings.disablePodSteering"),
        ] {
            let asked = wanted(|variable| variable == switch, "home", ("home", "lease"));
            assert_eq!(asked.into_iter().map(spelt).collect::<BTreeSet<_>>(), granted(off), "{switch}");
        }
    }
}
