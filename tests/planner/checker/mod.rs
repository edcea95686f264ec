//! Judges a plan by kube-scheduler's rules and by the limits. It reads the model's data and calls none of its logic.

mod claims;
mod fit;
mod limits;
mod matching;
pub mod moves;
mod sites;
mod tests;
mod topology;

use std::collections::BTreeSet;

use headroom::{
    model::Snapshot,
    scheduling::{Plan, Rejection},
};

pub use self::matching::is_about;

/// One sentence for each thing that is wrong with the plan.
pub fn faults(snapshot: &Snapshot, plan: &Plan) -> Vec<String> {
    let mut faults = listing_faults(snapshot, plan);
    // The other checks look up what the plan names.
    if faults.is_empty() {
        let sites = sites::all(snapshot, plan);
        faults.extend(plan.nodes.iter().flat_map(|node| claims::faults(snapshot, node)));
        faults.extend(sites.iter().flat_map(|site| fit::faults(snapshot, site)));
        faults.extend(topology::faults(snapshot, &sites));
        faults.extend(limits::faults(snapshot, plan));
        faults.extend(rejection_faults(snapshot, plan));
    }
    faults.sort();
    faults.dedup();
    faults
}

fn listing_faults(snapshot: &Snapshot, plan: &Plan) -> Vec<String> {
    let mut faults = Vec::new();
    let new = plan.nodes.iter().flat_map(|node| &node.pods);
    let existing = plan.existing.iter().flat_map(|placement| &placement.pods);
    let waiting = plan.unschedulable.iter().flat_map(|group| &group.pods);
    let mut listed: Vec<_> =
        new.chain(existing).chain(waiting).chain(&plan.deferred).map(ToString::to_string).collect();
    let mut pending: Vec<_> = snapshot.pending.iter().map(ToString::to_string).collect();
    listed.sort();
    pending.sort();
    if listed != pending {
        faults.push("the plan does not list each pending pod exactly once".to_owned());
    }
    let mut names = BTreeSet::new();
    for node in &plan.nodes {
        if !names.insert(&node.name) || snapshot.pool(&node.pool).is_none() {
            faults.push(format!("{} repeats a name or has no pool", node.name));
        }
    }
    if plan.existing.iter().any(|placement| placement.machine >= snapshot.machines.len()) {
        faults.push("pods are placed on a machine that does not exist".to_owned());
    }
    faults
}

fn rejection_faults(snapshot: &Snapshot, plan: &Plan) -> Vec<String> {
    let mut faults = Vec::new();
    for group in &plan.unschedulable {
        let Some(pod) = group.pods.first() else {
            faults.push("a waiting group is empty".to_owned());
            continue;
        };
        let mut pools: Vec<_> = group.rejections.iter().map(|(pool, _)| pool).collect();
        pools.sort();
        if !pools.into_iter().eq(snapshot.pools.iter().map(|pool| &pool.name)) {
            faults.push(format!("{pod} lacks one rejection for each pool"));
        }
        if !group.rejections.iter().rev().is_sorted_by_key(|(_, rejection)| rejection.nearness()) {
            faults.push(format!("the rejections of {pod} are not nearest first"));
        }
        if group.rejections.iter().any(|(_, rejection)| *rejection == Rejection::LimitExceeded(Vec::new())) {
            faults.push(format!("{pod} is blocked by no limit in particular"));
        }
    }
    faults
}
