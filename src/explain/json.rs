//! A plan as JSON. The types borrow from the plan and are written in one pass, since it may hold 100,000 pods.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::upkeep::Upkeeps;
use super::{Owner, Reason, limit_message, limit_reason, pod_message, rejection_message, rejection_name};
use crate::{
    limits::{Breach, Source},
    model::{CapacityType, InstanceType, Labels, Pod, Snapshot},
    scheduling::{LimitReport, NewNode, Plan, Unschedulable},
    units::{Price, Resources},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanJson<'a> {
    hourly_cost: Price,
    estimated_prices: bool,
    node_claims: Vec<NodeJson<'a>>,
    existing_nodes: Vec<PlacementJson<'a>>,
    #[serde(serialize_with = "pod_names")]
    waiting: &'a [Arc<Pod>],
    unschedulable: Vec<UnschedulableJson<'a>>,
    node_pools: Vec<ReportJson<'a>>,
    capacity_limits: Vec<ReportJson<'a>>,
    #[serde(flatten)]
    upkeep: Upkeeps<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeJson<'a> {
    name: &'a str,
    node_pool: &'a str,
    #[serde(serialize_with = "pod_names")]
    pods: &'a [Arc<Pod>],
    instance_type: &'a str,
    zone: &'a str,
    capacity_type: CapacityType,
    hourly_cost: Price,
    #[serde(serialize_with = "type_names")]
    instance_types: &'a [Arc<InstanceType>],
    zones: &'a [String],
    capacity_types: &'a [CapacityType],
    labels: &'a Labels,
}

#[derive(Serialize)]
struct PlacementJson<'a> {
    name: &'a str,
    #[serde(serialize_with = "pod_names")]
    pods: &'a [Arc<Pod>],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct UnschedulableJson<'a> {
    #[serde(serialize_with = "pod_names")]
    pods: &'a [Arc<Pod>],
    reason: Reason,
    owner: Owner,
    message: String,
    node_pools: Vec<PoolRejection<'a>>,
}

/// What one pool says to a pod.
#[derive(Debug, Serialize)]
pub struct PoolRejection<'a> {
    pub name: &'a str,
    pub reason: &'static str,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    limits: Vec<BreachJson<'a>>,
}

#[derive(Debug, Serialize)]
struct BreachJson<'a> {
    source: String,
    resource: &'a str,
    used: String,
    limit: String,
    needed: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReportJson<'a> {
    name: &'a str,
    limits_exceeded: bool,
    reason: &'static str,
    message: String,
    blocked_pods: usize,
    usage: &'a Resources,
    limits: &'a Resources,
    hourly_cost: Price,
    raise_to: &'a Resources,
    extra_hourly_cost: Price,
    workloads_at_risk: Vec<WorkloadJson<'a>>,
}

#[derive(Serialize)]
struct WorkloadJson<'a> {
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
}

/// What `headroom plan -o json` says of provisioning.
pub fn plan_json<'a>(snapshot: &'a Snapshot, plan: &'a Plan) -> PlanJson<'a> {
    let existing_nodes = plan.existing.iter().filter_map(|placement| {
        Some(PlacementJson { name: &snapshot.machines.get(placement.machine)?.facts.name, pods: &placement.pods })
    });
    let (pools, limits): (Vec<_>, Vec<_>) =
        plan.reports.iter().partition(|report| matches!(report.source, Source::Pool(_)));
    PlanJson {
        hourly_cost: plan.hourly_cost(),
        estimated_prices: prices_are_estimated(snapshot),
        node_claims: plan.nodes.iter().map(node_json).collect(),
        existing_nodes: existing_nodes.collect(),
        waiting: &plan.deferred,
        unschedulable: plan.unschedulable.iter().map(unschedulable_json).collect(),
        node_pools: pools.into_iter().map(report_json).collect(),
        capacity_limits: limits.into_iter().map(report_json).collect(),
        upkeep: Upkeeps::of(snapshot, plan.upkeep.iter()),
    }
}

/// The `nodePools` of a group of pods, for a log line.
pub fn rejections_json(group: &Unschedulable) -> serde_json::Value {
    serde_json::to_value(pool_rejections(group)).unwrap_or_default()
}

pub fn prices_are_estimated(snapshot: &Snapshot) -> bool {
    snapshot.pools.iter().any(|pool| pool.catalog.estimated_prices)
}

pub(super) fn pool_rejections(group: &Unschedulable) -> Vec<PoolRejection<'_>> {
    let rejections = group.rejections.iter().map(|(pool, rejection)| PoolRejection {
        name: pool,
        reason: rejection_name(rejection),
        message: rejection_message(pool, rejection),
        limits: rejection.breaches().iter().map(breach_json).collect(),
    });
    rejections.collect()
}

pub(super) fn node_json(node: &NewNode) -> NodeJson<'_> {
    NodeJson {
        name: &node.name,
        node_pool: &node.pool,
        pods: &node.pods,
        instance_type: &node.instance_type.name,
        zone: &node.zone,
        capacity_type: node.capacity_type,
        hourly_cost: node.price,
        instance_types: &node.candidates,
        zones: &node.zones,
        capacity_types: &node.capacity_types,
        labels: &node.labels,
    }
}

pub(super) fn report_json(report: &LimitReport) -> ReportJson<'_> {
    let at_risk = report.at_risk.iter();
    ReportJson {
        name: report.source.name(),
        limits_exceeded: report.state().is_exceeded(),
        reason: limit_reason(report.state()),
        message: limit_message(report),
        blocked_pods: report.blocked_pods,
        usage: &report.usage,
        limits: &report.limits,
        hourly_cost: report.hourly_cost,
        raise_to: &report.raise_to,
        extra_hourly_cost: report.extra_cost,
        workloads_at_risk: at_risk
            .map(|(namespace, workload)| WorkloadJson { kind: &workload.kind, namespace, name: &workload.name })
            .collect(),
    }
}

fn unschedulable_json(group: &Unschedulable) -> UnschedulableJson<'_> {
    let reason = Reason::of(group);
    UnschedulableJson {
        pods: &group.pods,
        reason,
        owner: reason.owner(),
        message: pod_message(group),
        node_pools: pool_rejections(group),
    }
}

fn breach_json(breach: &Breach) -> BreachJson<'_> {
    let resource = breach.resource.as_str();
    BreachJson {
        source: breach.source.to_string(),
        resource,
        used: breach.used.display_as(resource),
        limit: breach.limit.display_as(resource),
        needed: breach.needed.display_as(resource),
    }
}

struct PodName<'a>(&'a Pod);

impl Serialize for PodName<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self.0)
    }
}

pub(super) fn pod_names<S: Serializer>(pods: &[Arc<Pod>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(pods.iter().filter(|pod| !pod.shape.is_spare()).map(|pod| PodName(pod)))
}

fn type_names<S: Serializer>(types: &[Arc<InstanceType>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(types.iter().map(|instance_type| &instance_type.name))
}
