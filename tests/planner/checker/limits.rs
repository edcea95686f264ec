//! Whether limits hold whatever the cloud picks, and whether the plan tells the truth about them.

use std::{cmp::Reverse, collections::BTreeMap};

use headroom::{
    model::{Allowance, Cause, Leaving, MachineFacts, Requirement, Selector, Snapshot, Stage, keys},
    scheduling::{NewNode, Plan},
    units::{Quantity, Resources},
};

use super::{
    matching::selects,
    sites::{self, Variant},
};

/// A pool or a CapacityLimit.
struct Scope<'a> {
    name: String,
    pool: Option<&'a str>,
    selector: Selector,
    limits: &'a Resources,
}

pub fn faults(snapshot: &Snapshot, plan: &Plan) -> Vec<String> {
    let pools = snapshot.pools.iter().map(|pool| Scope {
        name: format!("NodePool/{}", pool.name),
        pool: Some(pool.name.as_str()),
        selector: Selector(vec![Requirement::equals(keys::NODE_POOL, &pool.name)]),
        limits: &pool.limits,
    });
    let caps = snapshot.capacity_limits.iter().map(|cap| Scope {
        name: format!("CapacityLimit/{}", cap.name),
        pool: None,
        selector: cap.selector.clone(),
        limits: &cap.limits,
    });
    let scopes: Vec<_> = pools.chain(caps).collect();
    let mut faults = breach_faults(plan, &scopes);
    if !plan.reports.iter().map(|report| report.source.to_string()).eq(scopes.iter().map(|scope| scope.name.clone())) {
        return vec!["the plan lacks one report for each pool and CapacityLimit".to_owned()];
    }
    let is_rolling = snapshot.machines.iter().any(|machine| machine.facts.leaving.is_some());
    for (scope, report) in scopes.iter().zip(&plan.reports) {
        let name = &scope.name;
        for (resource, limit) in scope.limits.iter() {
            let largest = |node: &NewNode| scope.largest(resource, &sites::variants(snapshot, node));
            let added: i128 = plan.nodes.iter().map(largest).sum();
            if added > 0 && scope.admitted(snapshot, resource) + added > limit.nanos() {
                faults.push(format!("{name} may pass its {resource} limit"));
            }
            for node in plan.nodes.iter().filter(|node| scope.is_greedy(snapshot, node, resource)) {
                faults.push(format!("{} may take over twice its share of the {resource} of {name}", node.name));
            }
            let is_exact = !is_rolling && resource != keys::UNREADY_NODES;
            if is_exact && report.usage.get(resource).nanos() != scope.expected_usage(snapshot, plan, resource) {
                faults.push(format!("{name} misreports its usage of {resource}"));
            }
        }
        if report.blocked_pods != scope.blocked_pods(plan) {
            faults.push(format!("{name} miscounts the pods that are blocked"));
        }
    }
    faults
}

fn breach_faults(plan: &Plan, scopes: &[Scope<'_>]) -> Vec<String> {
    let rejections = plan.unschedulable.iter().flat_map(|group| &group.rejections);
    let untrue = rejections.flat_map(|(_, rejection)| rejection.breaches()).filter(|breach| {
        let scope = scopes.iter().find(|scope| scope.name == breach.source.to_string());
        let stated = scope.and_then(|scope| scope.limits.iter().find(|(name, _)| *name == breach.resource));
        stated.is_none_or(|(_, limit)| limit != breach.limit) || breach.used + breach.needed <= breach.limit
    });
    untrue.map(|breach| format!("{} is blamed for {}, which is not passed", breach.source, breach.resource)).collect()
}

impl Scope<'_> {
    fn share(&self, resource: &str, node: &Variant) -> i128 {
        let amount = match resource {
            keys::NODES | keys::UNREADY_NODES => Quantity::ONE,
            keys::HOURLY_COST => node.price.as_quantity(),
            _ => node.capacity.get(resource),
        };
        let is_covered = node.labels.contains_key(keys::NODE_POOL) && selects(&self.selector, &node.labels);
        if is_covered { amount.nanos() } else { 0 }
    }

    fn largest(&self, resource: &str, variants: &[Variant]) -> i128 {
        variants.iter().map(|variant| self.share(resource, variant)).max().unwrap_or(0)
    }

    /// What the machines take, with claims at their largest, and with the rolling allowance at its most generous.
    fn admitted(&self, snapshot: &Snapshot, resource: &str) -> i128 {
        let mut total = 0;
        let mut leaving = BTreeMap::<&str, Vec<i128>>::new();
        for facts in snapshot.machines.iter().map(|machine| machine.facts.as_ref()) {
            let share = self.largest(resource, &possible(snapshot, facts));
            match &facts.leaving {
                _ if resource == keys::UNREADY_NODES && facts.stage == Stage::Initialized => {}
                Some(Leaving::Deleted { removal, .. }) if removal.cause == Cause::Interrupted => {}
                Some(_) => leaving.entry(facts.pool().unwrap_or_default()).or_default().push(share),
                None => total += share,
            }
        }
        for (pool, mut shares) in leaving {
            shares.sort_by_key(|share| Reverse(*share));
            total += shares.into_iter().skip(allowance(snapshot, pool)).sum::<i128>();
        }
        total
    }

    fn expected_usage(&self, snapshot: &Snapshot, plan: &Plan, resource: &str) -> i128 {
        let old = snapshot.machines.iter().map(|machine| Variant::of_machine(&machine.facts));
        let new = plan.nodes.iter().flat_map(|node| at_expected_place(snapshot, node).into_iter().take(1));
        old.chain(new).map(|node| self.share(resource, &node)).sum()
    }

    fn is_greedy(&self, snapshot: &Snapshot, node: &NewNode, resource: &str) -> bool {
        let variants = at_expected_place(snapshot, node);
        let expected = variants.first().map_or(0, |first| self.share(resource, first));
        let is_free_to_trim = snapshot.pool(&node.pool).is_some_and(|pool| pool.min_values.is_empty());
        is_free_to_trim && expected > 0 && self.largest(resource, &variants) > 2 * expected
    }

    fn blocked_pods(&self, plan: &Plan) -> usize {
        let blocked = plan.unschedulable.iter().filter(|group| {
            group.rejections.iter().any(|(pool, rejection)| {
                let mut breaches = rejection.breaches().iter();
                breaches.any(|breach| self.pool == Some(pool.as_str()) || breach.source.to_string() == self.name)
            })
        });
        blocked.map(|group| group.pods.len()).sum()
    }
}

/// The node's candidates in its expected zone and capacity type, the expected one first.
fn at_expected_place(snapshot: &Snapshot, node: &NewNode) -> Vec<Variant> {
    let pinned = NewNode { zones: vec![node.zone.clone()], capacity_types: vec![node.capacity_type], ..node.clone() };
    sites::variants(snapshot, &pinned)
}

/// What a machine is, and what else it may become if it has not launched.
fn possible(snapshot: &Snapshot, facts: &MachineFacts) -> Vec<Variant> {
    let mut variants = vec![Variant::of_machine(facts)];
    let choices = facts.claim.as_ref().and_then(|claim| claim.choices.as_ref());
    if let (Some(choices), Some(pool)) = (choices, facts.pool().and_then(|name| snapshot.pool(name))) {
        for kind in &pool.catalog.instance_types {
            let launched = |offering| Variant::launched(pool, &facts.name, &facts.labels, kind, offering);
            variants.extend(kind.offerings.iter().map(launched).filter(|variant| selects(choices, &variant.labels)));
        }
    }
    variants
}

/// How many of a pool's leaving nodes may go uncounted.
fn allowance(snapshot: &Snapshot, pool: &str) -> usize {
    let nodes = snapshot.machines.iter().filter(|machine| machine.facts.pool() == Some(pool)).count();
    let budgets = snapshot.pool(pool).into_iter().flat_map(|pool| &pool.disruption.budgets);
    let standing = budgets.filter(|budget| budget.window.is_none() && budget.reasons.is_empty());
    let sizes = standing.map(|budget| match budget.allowance {
        Allowance::Nodes(count) => count as usize,
        Allowance::Percent(percent) => (nodes * percent as usize).div_ceil(100),
    });
    sizes.min().unwrap_or(nodes).max(1)
}
