//! How every pool and CapacityLimit stands, with what the plan adds set apart from what runs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Reason, blocker_message,
    json::{ReportJson, report_json},
    not_ready_message, prices_are_estimated, text,
};
use crate::{
    disruption::{self, RollReport},
    limits::Source,
    model::{Snapshot, keys},
    scheduling::{LimitReport, NewNode, Plan},
    units::{Price, Quantity, Resources},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status<'a> {
    /// Of all pools, planned nodes included.
    pub hourly_cost: Price,
    pub estimated_prices: bool,
    pub unschedulable_pods: BTreeMap<Reason, usize>,
    pub node_pools: Vec<Scope<'a>>,
    pub capacity_limits: Vec<Scope<'a>>,
}

/// A pool or a CapacityLimit.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope<'a> {
    #[serde(skip)]
    pub report: &'a LimitReport,
    #[serde(flatten)]
    figures: ReportJson<'a>,
    /// The part of the usage that has no NodeClaim yet.
    pub planned: Resources,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_ready: Option<String>,
    /// Its pause, and each of its windows that is shut.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<HoldJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roll: Option<RollJson>,
}

#[derive(Serialize)]
pub struct HoldJson {
    pub message: String,
    until: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RollJson {
    pub change: String,
    pub done: usize,
    pub left: usize,
    pub halted: bool,
    pub held_by: Option<String>,
    /// An estimate.
    pub ends: Option<String>,
}

fn roll_json(RollReport { progress, hold, ends }: &RollReport<'_>) -> RollJson {
    RollJson {
        change: text::printable(progress.change).into_owned(),
        done: progress.done,
        left: progress.left.len(),
        halted: progress.is_halted,
        held_by: hold.as_ref().map(blocker_message),
        ends: ends.map(|time| format!("{time:.0}")),
    }
}

pub fn status<'a>(snapshot: &Snapshot, plan: &'a Plan) -> Status<'a> {
    let rolls = disruption::roll_reports(snapshot, &disruption::Options::default());
    let scopes = plan.reports.iter().map(|report| {
        let pool = if let Source::Pool(name) = &report.source { snapshot.pool(name) } else { None };
        Scope {
            report,
            figures: report_json(report),
            planned: planned(snapshot, plan, &report.source),
            not_ready: pool.and_then(|pool| pool.not_ready.as_ref()).map(not_ready_message),
            holds: pool
                .iter()
                .flat_map(|pool| disruption::policy_holds(snapshot, pool))
                .map(|hold| HoldJson {
                    message: blocker_message(&hold),
                    until: hold.until().map(|time| format!("{time:.0}")),
                })
                .collect(),
            roll: rolls
                .iter()
                .find(|roll| pool.is_some_and(|pool| pool.name == roll.progress.pool.name))
                .map(roll_json),
        }
    });
    let (node_pools, capacity_limits): (Vec<_>, Vec<_>) =
        scopes.partition(|scope| matches!(scope.report.source, Source::Pool(_)));
    let mut unschedulable_pods: BTreeMap<Reason, usize> = BTreeMap::new();
    for group in &plan.unschedulable {
        *unschedulable_pods.entry(Reason::of(group)).or_default() += group.pods.len();
    }
    Status {
        hourly_cost: node_pools.iter().map(|scope| scope.report.hourly_cost).sum(),
        estimated_prices: prices_are_estimated(snapshot),
        unschedulable_pods,
        node_pools,
        capacity_limits,
    }
}

fn planned(snapshot: &Snapshot, plan: &Plan, source: &Source) -> Resources {
    let mut total = Resources::default();
    for node in plan.nodes.iter().filter(|node| counts_for(snapshot, node, source)) {
        total.add(&node.instance_type.capacity);
        let own = [
            (keys::NODES, Quantity::ONE),
            (keys::UNREADY_NODES, Quantity::ONE),
            (keys::HOURLY_COST, node.price.as_quantity()),
        ];
        total.add(&own.into_iter().collect());
    }
    total
}

fn counts_for(snapshot: &Snapshot, node: &NewNode, source: &Source) -> bool {
    let Source::CapacityLimit(name) = source else { return node.pool == source.name() };
    let limit = snapshot.capacity_limits.iter().find(|limit| limit.name == *name);
    limit.zip(snapshot.pool(&node.pool)).is_some_and(|(limit, pool)| {
        let mut labels = node.labels.clone();
        labels.extend(pool.catalog.labels_of(&node.instance_type, &node.zone, node.capacity_type));
        labels.insert(keys::NODE_POOL.to_owned(), pool.name.clone());
        labels.insert(keys::NODE_CLASS.to_owned(), pool.class.clone());
        limit.selector.matches(&labels)
    })
}
