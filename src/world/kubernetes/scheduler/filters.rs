//! Which nodes a pod can be bound to.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    model::keys,
    units::Quantity,
    world::{
        World,
        agenda::Key,
        json::{annotation, entries, items, labels, text},
        kubernetes::{
            index::{Pod, Site},
            matching::{allows, selects, tolerates, tolerates_node, wants_node},
        },
    },
};

/// A topology key and one of its values.
type Domain<'a> = (&'a str, &'a str);

/// What is worked out once for a pod, and then asked of each node.
pub struct Filters<'a> {
    world: &'a World,
    pod: &'a Pod,
    /// For each spread: its key, the most pods that a domain may have already, and those that each has.
    spreads: Vec<(&'a str, usize, BTreeMap<&'a str, usize>)>,
    /// The domains that have a pod which it must be near. `None` if it is the first of its kind.
    attracting: Option<BTreeSet<Domain<'a>>>,
    repelling: BTreeSet<Domain<'a>>,
}

pub fn depends_on_pods(pod: &Pod) -> bool {
    !pod.required("podAffinity").is_empty() || spreads(pod, "DoNotSchedule").next().is_some()
}

pub fn spreads<'a>(pod: &'a Pod, when: &'a str) -> impl Iterator<Item = &'a Value> {
    items(&pod.spec()["topologySpreadConstraints"]).iter().filter(move |spread| spread["whenUnsatisfiable"] == when)
}

pub fn claims(pod: &Pod) -> impl Iterator<Item = Key> {
    let names =
        items(&pod.spec()["volumes"]).iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    names.map(|name| Key::new("persistentvolumeclaims", &pod.key.namespace, name))
}

pub fn domain<'a>(site: &'a Site, rule: &'a Value) -> Option<Domain<'a>> {
    let key = text(&rule["topologyKey"]);
    Some((key, site.labels.get(key)?))
}

/// Whether an affinity term or a spread of `holder` is about `other`.
pub fn concerns(world: &World, rule: &Value, holder: &Pod, other: &Pod) -> bool {
    let (named, namespace) = (items(&rule["namespaces"]), other.key.namespace.as_str());
    let namespace_labels =
        || world.objects.named("namespaces", namespace).map(|object| labels(&object["metadata"]["labels"]));
    let is_in_scope = match &rule["namespaceSelector"] {
        Value::Null if named.is_empty() => namespace == holder.key.namespace,
        selector => {
            named.iter().any(|name| name == namespace) || selects(selector, &namespace_labels().unwrap_or_default())
        }
    };
    let agrees =
        |key: &Value| holder.labels.get(text(key)).is_none_or(|value| other.labels.get(text(key)) == Some(value));
    is_in_scope && selects(&rule["labelSelector"], &other.labels) && items(&rule["matchLabelKeys"]).iter().all(agrees)
}

/// How many of a node's pods count for a spread. With an empty selector, none does.
pub fn spread_count(world: &World, spread: &Value, pod: &Pod, site: &Site) -> usize {
    let is_empty = entries(&spread["labelSelector"]).next().is_none() && items(&spread["matchLabelKeys"]).is_empty();
    site.pods.values().filter(|other| !is_empty && other.is_live() && concerns(world, spread, pod, other)).count()
}

impl<'a> Filters<'a> {
    /// `further` are nodes that do not exist.
    pub fn new(world: &'a World, pod: &'a Pod, further: &'a [Site]) -> Self {
        let sites = || world.index.sites.values().chain(further).filter(|site| site.node.is_some());
        let counted = |spread: &'a Value| {
            let mut counts = BTreeMap::<_, usize>::new();
            for site in sites().filter(|site| spreads(pod, "DoNotSchedule").all(|any| domain(site, any).is_some())) {
                let is_wanted =
                    spread["nodeAffinityPolicy"] == "Ignore" || wants_node(pod.spec(), &site.name, &site.labels);
                let is_tolerated = spread["nodeTaintsPolicy"] != "Honor"
                    || site.node.iter().all(|node| tolerates_node(pod.spec(), node));
                if let Some((_, value)) = domain(site, spread).filter(|_| is_wanted && is_tolerated) {
                    *counts.entry(value).or_default() += spread_count(world, spread, pod, site);
                }
            }
            let has_enough = counts.len() as u64 >= spread["minDomains"].as_u64().unwrap_or(1);
            let least = counts.values().min().copied().filter(|_| has_enough).unwrap_or(0);
            let skew = spread["maxSkew"].as_u64().unwrap_or(1) as usize;
            (
                text(&spread["topologyKey"]),
                least.saturating_add(skew).saturating_sub(concerns(world, spread, pod, pod).into()),
                counts,
            )
        };

        let (near, apart) = (pod.required("podAffinity"), pod.required("podAntiAffinity"));
        let (mut attracting, mut repelling) = (BTreeSet::new(), BTreeSet::new());
        let meets_all = |other: &Pod| near.iter().all(|term| concerns(world, term, pod, other));
        if !near.is_empty() || !apart.is_empty() {
            for (site, other) in sites().flat_map(|site| site.unfinished().map(move |other| (site, other))) {
                attracting.extend(near.iter().filter(|_| meets_all(other)).filter_map(|term| domain(site, term)));
                repelling.extend(
                    apart.iter().filter(|term| concerns(world, term, pod, other)).filter_map(|term| domain(site, term)),
                );
            }
        }
        for other in world.index.repelling.iter().filter_map(|key| world.index.pods.get(key)) {
            let site = other.node.as_ref().and_then(|node| world.index.sites.get(node));
            let terms = other.required("podAntiAffinity").iter().filter(|term| concerns(world, term, other, pod));
            repelling.extend(terms.filter_map(|term| domain(site?, term)));
        }
        let attracting = Some(attracting).filter(|domains| !domains.is_empty() || !meets_all(pod));
        Self { world, pod, spreads: spreads(pod, "DoNotSchedule").map(counted).collect(), attracting, repelling }
    }

    /// Whether only a change on a node itself can open it to the pod.
    pub fn are_local(&self) -> bool {
        !depends_on_pods(self.pod) && self.repelling.is_empty()
    }

    pub fn pass(&self, site: &Site) -> bool {
        let Some(node) = site.node.as_ref().filter(|_| self.has_room(site)) else { return false };
        let (spec, label) = (self.pod.spec(), |key: &str| site.labels.get(key).map(String::as_str));
        let is_near = |term| {
            domain(site, term)
                .is_some_and(|here| self.attracting.as_ref().is_none_or(|domains| domains.contains(&here)))
        };
        tolerates_node(spec, node)
            && (node["spec"]["unschedulable"] != true
                || tolerates(spec, &json!({ "key": keys::CORDONED_TAINT, "effect": "NoSchedule" })))
            && wants_node(spec, &site.name, &site.labels)
            && self.spreads.iter().all(|(key, most, counts)| {
                label(key).is_some_and(|value| counts.get(value).is_none_or(|count| count <= most))
            })
            && self.pod.required("podAffinity").iter().all(is_near)
            && !self.repelling.iter().any(|(key, value)| label(key) == Some(value))
            && !self.promised(site).any(|other| self.is_at_odds_with(other))
            && !host_ports(self.pod)
                .any(|port| site.unfinished().any(|other| host_ports(other).any(|taken| taken == port)))
            && claims(self.pod).all(|claim| self.can_mount(&claim, site))
    }

    /// The pods that are nominated for the node, and that this one may not push aside.
    fn promised<'s>(&'s self, site: &'s Site) -> impl Iterator<Item = &'s Pod> {
        site.nominated
            .values()
            .map(AsRef::as_ref)
            .filter(|other: &&Pod| other.priority >= self.pod.priority && other.key != self.pod.key)
    }

    fn is_at_odds_with(&self, other: &Pod) -> bool {
        let repels = |one: &Pod, two: &Pod| {
            one.required("podAntiAffinity").iter().any(|term| concerns(self.world, term, one, two))
        };
        repels(self.pod, other) || repels(other, self.pod)
    }

    fn has_room(&self, site: &Site) -> bool {
        self.pod.requests.iter().filter(|(_, amount)| *amount > Quantity::ZERO).all(|(name, amount)| {
            let promised = self.promised(site).fold(amount, |sum, other| sum + other.requests.get(name));
            site.requested.get(name) + promised <= site.allocatable.get(name)
        })
    }

    fn can_mount(&self, claim: &Key, site: &Site) -> bool {
        let objects = &self.world.objects;
        let Some(spec) = objects.get(claim).map(|claim| &claim["spec"]) else { return false };
        if let Some(name) = spec["volumeName"].as_str() {
            let volume = objects.named("persistentvolumes", name);
            return volume
                .is_some_and(|volume| allows(&volume["spec"]["nodeAffinity"]["required"], &site.name, &site.labels));
        }
        let class = objects.of_kind("storageclasses").find(|class| match &spec["storageClassName"] {
            Value::Null => annotation(class, "storageclass.kubernetes.io/is-default-class") == Some("true"),
            name => class["metadata"]["name"] == *name,
        });
        class.is_some_and(|class| {
            // The model has no CSIStorageCapacity, so a driver that reports its capacity has none.
            let driver = objects.named("csidrivers", class["provisioner"].as_str().unwrap_or_default());
            driver.is_none_or(|driver| driver["spec"]["storageCapacity"] != true)
                && class["volumeBindingMode"] == "WaitForFirstConsumer"
                && class["provisioner"] != "kubernetes.io/no-provisioner"
        })
    }
}

fn host_ports(pod: &Pod) -> impl Iterator<Item = (u64, &str)> {
    let ports = items(&pod.spec()["containers"]).iter().flat_map(|container| items(&container["ports"]));
    ports.filter_map(|port| {
        Some((port["hostPort"].as_u64().filter(|number| *number > 0)?, port["protocol"].as_str().unwrap_or("TCP")))
    })
}
