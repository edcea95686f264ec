//! Series for each offering, node, pod and condition, worked out at scrape time so that they hold no memory.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{
    exposition::{Page, Series},
    policies,
};
use crate::{
    api::{Condition, EC2NodeClass, NodeClaim, NodePool},
    model::{CapacityType, InstanceType, Machine, MachineFacts, OutageKind, Pod, Snapshot, Stage, keys},
    units::{Price, Resources},
};

/// The cluster at the moment of a scrape.
#[derive(Debug, Default)]
pub struct ClusterView {
    pub snapshot: Snapshot,
    pub pools: Vec<Arc<NodePool>>,
    pub classes: Vec<Arc<EC2NodeClass>>,
    pub claims: Vec<Arc<NodeClaim>>,
    /// For how long some watch has not been working, or an object that matters could not be read.
    pub lag: Option<Duration>,
    /// Whether to write a series for each pod, node and claim.
    pub per_object: bool,
}

type Measure = fn(&Machine) -> Resources;

const NODE_MEASURES: [(&str, &str, Measure); 6] = [
    ("karpenter_nodes_allocatable", "What the node offers to pods.", |node| node.facts.allocatable.clone()),
    ("karpenter_nodes_system_overhead", "The node's capacity less what it offers to pods.", overhead),
    ("karpenter_nodes_total_daemon_limits", "The limits of the node's DaemonSet pods.", |node| {
        total(node, |pod| pod.shape.is_daemon().then_some(&pod.shape.limits))
    }),
    ("karpenter_nodes_total_daemon_requests", "The requests of the node's DaemonSet pods.", |node| {
        total(node, |pod| pod.shape.is_daemon().then_some(&pod.shape.requests))
    }),
    ("karpenter_nodes_total_pod_limits", "The limits of all the node's pods.", |node| {
        total(node, |pod| Some(&pod.shape.limits))
    }),
    ("karpenter_nodes_total_pod_requests", "The requests of all the node's pods.", |node| {
        total(node, |pod| Some(&pod.shape.requests))
    }),
];

impl ClusterView {
    pub(super) fn write(&self, page: &mut Page) -> fmt::Result {
        let machines = self.snapshot.machines.len() as f64;
        page.gauge("karpenter_cluster_state_node_count", "Nodes, and claims that have none yet.", machines)?;
        page.gauge(
            "karpenter_cluster_state_synced",
            "Whether the view of the cluster is current and whole.",
            f64::from(self.lag.is_none()),
        )?;
        let lag = self.lag.unwrap_or_default().as_secs_f64();
        page.gauge("karpenter_cluster_state_unsynced_time_seconds", "For how long the view has not been synced.", lag)?;
        self.write_catalog(page)?;
        self.write_conditions(page)?;
        policies::write(page, &self.snapshot)?;
        if self.per_object {
            self.write_nodes(page)?;
            self.write_pods(page)?;
        }
        Ok(())
    }

    fn write_catalog(&self, page: &mut Page) -> fmt::Result {
        let Snapshot { pools, outages, now, .. } = &self.snapshot;
        let ready = pools.iter().filter(|pool| pool.not_ready.is_none());
        let catalogs: BTreeMap<_, _> = ready.map(|pool| (&pool.class, &pool.catalog)).collect();
        let mut types: BTreeMap<&str, &InstanceType> = BTreeMap::new();
        let mut prices: BTreeMap<(&str, CapacityType, &str), Price> = BTreeMap::new();
        for instance_type in catalogs.into_values().flat_map(|catalog| &catalog.instance_types) {
            let name = instance_type.name.as_str();
            types.insert(name, instance_type);
            let offerings = instance_type.offerings.iter();
            prices.extend(offerings.map(|offer| ((name, offer.capacity_type, offer.zone.as_str()), offer.price)));
        }

        for (name, help, resource) in [
            ("karpenter_cloudprovider_instance_type_cpu_cores", "The instance type's cores.", keys::CPU),
            ("karpenter_cloudprovider_instance_type_memory_bytes", "The memory that its nodes have.", keys::MEMORY),
        ] {
            let sizes =
                types.iter().map(|(key, kind)| ([("instance_type", *key)], kind.capacity.get(resource).as_f64()));
            page.gauges(name, help, sizes)?;
        }

        let shortages: Vec<_> =
            outages.iter().filter(|outage| outage.kind == OutageKind::NoCapacity && *now < outage.until).collect();
        let offerings = prices.iter().map(|(&(name, capacity_type, zone), price)| {
            let short = shortages.iter().any(|outage| outage.scope.covers(name, zone, capacity_type));
            ([("instance_type", name), ("capacity_type", capacity_type.as_str()), ("zone", zone)], short, *price)
        });
        let available = offerings.clone().map(|(labels, short, _)| (labels, f64::from(!short)));
        let help = "Whether the offering can be had, as far as recent launches show.";
        page.gauges("karpenter_cloudprovider_instance_type_offering_available", help, available)?;
        let priced = offerings.map(|(labels, _, price)| (labels, price.dollars()));
        let help = "The offering's price, in US dollars an hour.";
        page.gauges("karpenter_cloudprovider_instance_type_offering_price_estimate", help, priced)
    }

    fn write_conditions(&self, page: &mut Page) -> fmt::Result {
        let help = "1 for each condition's present status and reason.";
        let mut series = page.family("operator_ec2nodeclass_status_condition_count", help)?;
        for class in &self.classes {
            class
                .status
                .iter()
                .try_for_each(|status| set_conditions(&mut series, &class.metadata, &status.conditions, &[]))?;
        }
        let mut series = page.family("operator_nodepool_status_condition_count", help)?;
        for pool in &self.pools {
            pool.status
                .iter()
                .try_for_each(|status| set_conditions(&mut series, &pool.metadata, &status.conditions, &[]))?;
        }
        if !self.per_object {
            return Ok(());
        }
        let mut series = page.family("operator_nodeclaim_status_condition_count", help)?;
        for claim in &self.claims {
            let pool = claim.metadata.labels.as_ref().map_or("", |labels| super::label(labels, keys::NODE_POOL));
            let class = claim.spec.node_class_ref.name.as_str();
            let extra = [("karpenter_sh_nodepool", pool), ("karpenter_k8s_aws_ec2nodeclass", class)];
            claim
                .status
                .iter()
                .try_for_each(|status| set_conditions(&mut series, &claim.metadata, &status.conditions, &extra))?;
        }
        Ok(())
    }

    fn write_nodes(&self, page: &mut Page) -> fmt::Result {
        let nodes = self.snapshot.machines.iter().filter(|machine| machine.facts.stage >= Stage::Registered);
        let nodes: Vec<_> = nodes.map(|node| (node, node_labels(&node.facts))).collect();
        for (name, help, measure) in NODE_MEASURES {
            let mut series = page.family(name, help)?;
            for (node, labels) in &nodes {
                let labels: Vec<_> = labels.iter().map(|(key, value)| (key.as_str(), *value)).collect();
                series.set_amounts(&labels, &measure(node))?;
            }
        }
        Ok(())
    }

    fn write_pods(&self, page: &mut Page) -> fmt::Result {
        let mut series = page.family("karpenter_pods_state", "1 for each pod that runs on a node or needs one.")?;
        for machine in &self.snapshot.machines {
            machine.pods.iter().try_for_each(|pod| set_pod(&mut series, pod, Some(machine.facts.as_ref())))?;
        }
        let mut unbound = self.snapshot.pending.iter().filter(|pod| pod.node_name.is_none());
        unbound.try_for_each(|pod| set_pod(&mut series, pod, None))
    }
}

fn set_conditions(series: &mut Series, object: &ObjectMeta, all: &[Condition], extra: &[(&str, &str)]) -> fmt::Result {
    all.iter().try_for_each(|condition| {
        let status = format!("{:?}", condition.status);
        let labels = [
            ("name", object.name.as_deref().unwrap_or_default()),
            ("type", condition.type_.as_str()),
            ("status", status.as_str()),
            ("reason", condition.reason.as_str()),
        ];
        series.set(&[labels.as_slice(), extra].concat(), 1.0)
    })
}

fn set_pod(series: &mut Series, pod: &Pod, node: Option<&MachineFacts>) -> fmt::Result {
    let label = |key: &str| node.and_then(|node| node.label(key)).unwrap_or_default();
    let owner = pod.shape.workload.as_ref().map(|owner| format!("{}/{}", owner.kind, owner.name)).unwrap_or_default();
    let phase = format!("{:?}", pod.phase);
    let labels = [
        ("name", pod.name.as_str()),
        ("namespace", pod.shape.namespace.as_str()),
        ("owner", owner.as_str()),
        ("node", pod.node_name.as_deref().unwrap_or_default()),
        ("scheduled", truth(node.is_some())),
        ("nodepool", label(keys::NODE_POOL)),
        ("zone", label(keys::ZONE)),
        ("arch", label(keys::ARCH)),
        ("capacity_type", label(keys::CAPACITY_TYPE)),
        ("instance_type", label(keys::INSTANCE_TYPE)),
        ("phase", phase.as_str()),
        ("ready", truth(pod.ready)),
        ("managed", truth(!label(keys::NODE_POOL).is_empty())),
    ];
    series.set(&labels, 1.0)
}

/// Each well-known label goes by what follows its slash.
fn node_labels(node: &MachineFacts) -> Vec<(String, &str)> {
    let own = [("node_name", node.name.as_str()), ("managed", truth(node.pool().is_some()))];
    let well_known = node.labels.iter().filter(|(key, _)| keys::is_well_known(key));
    let well_known = well_known.filter_map(|(key, value)| Some((key.split_once('/')?.1, value.as_str())));
    own.into_iter().chain(well_known).map(|(key, value)| (key.replace('-', "_"), value)).collect()
}

fn overhead(node: &Machine) -> Resources {
    let MachineFacts { capacity, allocatable, .. } = node.facts.as_ref();
    capacity.iter().map(|(resource, amount)| (resource, amount - allocatable.get(resource))).collect()
}

fn total(node: &Machine, amounts: fn(&Pod) -> Option<&Resources>) -> Resources {
    let mut sum = Resources::default();
    node.pods.iter().filter_map(|pod| amounts(pod)).for_each(|amounts| sum.add(amounts));
    sum
}

pub(super) fn truth(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}
