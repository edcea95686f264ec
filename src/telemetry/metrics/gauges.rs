//! The gauges that controllers report, each replaced as a whole so that a series vanishes with its object.

use std::{collections::BTreeMap, fmt};

use super::{
    exposition::{Page, resource_type},
    seconds_since,
};
use crate::{
    explain::{Owner, Reason},
    limits::Source,
    model::{Cause, DisruptionReason, Timestamp},
    scheduling::LimitReport,
    units::Resources,
};

/// The operator's reasons for which a single pool can turn a pod away.
const POOL_REASONS: [Reason; 4] = [Reason::NodepoolNotReady, Reason::Capacity, Reason::CloudError, Reason::Limit];
const DISRUPTION_REASONS: [DisruptionReason; 3] =
    [DisruptionReason::Drifted, DisruptionReason::Empty, DisruptionReason::Underutilized];

/// What a provisioning pass found. Entries that would be zero can be left out, here and below.
#[derive(Clone, Debug, Default)]
pub struct ProvisioningGauges {
    /// Pods that no node is coming for, each under its own reason.
    pub unschedulable: BTreeMap<Reason, usize>,
    /// Since when the longest-waiting of them has waited.
    pub oldest: BTreeMap<Owner, Timestamp>,
    /// One for every pool and CapacityLimit.
    pub reports: Vec<LimitReport>,
    /// Pods that a pool would take but for an operator's reason, by pool and reason.
    pub blocked: BTreeMap<(String, Reason), usize>,
    pub last_pass: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DrainBlocker {
    DoNotDisrupt,
    LastReadyPod,
    Pdb,
    Volumes,
}

/// Nodes held, by the namespace and name of a PodDisruptionBudget.
pub type PdbCounts = BTreeMap<(String, String), usize>;

#[derive(Clone, Debug, Default)]
pub struct DrainGauges {
    /// Drains that cannot finish, by pool and blocker.
    pub blocked: BTreeMap<(String, DrainBlocker), usize>,
    pub pdbs: PdbCounts,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetUse {
    /// How many more nodes may be disrupted now.
    pub allowed: usize,
    /// Nodes that are leaving or not ready, and so use up the budget.
    pub consuming: usize,
}

#[derive(Clone, Debug, Default)]
pub struct DisruptionGauges {
    /// Nodes that could be disrupted for each reason.
    pub eligible: BTreeMap<DisruptionReason, usize>,
    /// By pool and reason, for every pool.
    pub budgets: BTreeMap<(String, DisruptionReason), BudgetUse>,
    /// Nodes whose disruption is due but held.
    pub pdbs: PdbCounts,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Gauges {
    pub provisioning: ProvisioningGauges,
    pub drains: DrainGauges,
    pub disruption: DisruptionGauges,
    /// A counter, kept here because it too vanishes with its pool.
    pub spilled: BTreeMap<String, usize>,
    /// The pods of the plan that is being made.
    pub planning: usize,
    /// By controller, the objects that wait for a worker.
    pub queued: BTreeMap<&'static str, usize>,
}

impl Gauges {
    pub fn set_provisioning(&mut self, provisioning: ProvisioningGauges) {
        let exists = |pool: &str| provisioning.reports.iter().any(|report| pool_of(report) == Some(pool));
        self.spilled.retain(|pool, _| exists(pool));
        self.provisioning = provisioning;
    }

    /// The series that Karpenter lacks, and the count of unschedulable pods.
    pub fn write_own(&self, page: &mut Page, observing: bool, now: Timestamp) -> fmt::Result {
        self.write_waiting(page, observing, now)?;
        self.write_pool_limits(page)?;
        self.write_capacity_limits(page)?;
        self.write_drains(page)
    }

    /// The series that Karpenter exports too.
    pub fn write_shared(&self, page: &mut Page) -> fmt::Result {
        let (name, help) = ("karpenter_nodepools_limit", "The pool's limit on a resource.");
        write_amounts(page, name, help, "nodepool", self.pools().map(|(pool, report)| (pool, &report.limits)))?;
        let (name, help) = ("karpenter_nodepools_usage", "The capacity of the pool's nodes and claims.");
        write_amounts(page, name, help, "nodepool", self.pools().map(|(pool, report)| (pool, &report.usage)))?;
        let costs = self.pools().map(|(pool, report)| ([("nodepool", pool)], report.hourly_cost.dollars()));
        page.gauges("karpenter_nodepools_cost_total", "What the pool's nodes cost, in US dollars an hour.", costs)?;

        let planning = [([("controller", "provisioner")], self.planning as f64)];
        page.gauges("karpenter_scheduler_queue_depth", "Pods in the plan that is being made.", planning)?;
        let queued = self.queued.iter().map(|(name, depth)| ([("controller", *name), ("name", *name)], *depth as f64));
        page.gauges("workqueue_depth", "Objects that wait for a worker.", queued)?;

        let budgets = |value: fn(&BudgetUse) -> usize| {
            self.disruption.budgets.iter().map(move |((pool, reason), used)| {
                ([("nodepool", pool.as_str()), ("reason", reason.as_str())], value(used) as f64)
            })
        };
        let help = "How many more nodes the pool's budgets let be disrupted.";
        page.gauges("karpenter_nodepools_allowed_disruptions", help, budgets(|used| used.allowed))?;
        let help = "Nodes that use up the pool's disruption budgets.";
        page.gauges("karpenter_nodepools_nodes_consuming_budgets", help, budgets(|used| used.consuming))?;
        let eligible = DISRUPTION_REASONS
            .map(|reason| ([("reason", Cause::from(reason).as_str())], count(&self.disruption.eligible, &reason)));
        page.gauges("karpenter_voluntary_disruption_eligible_nodes", "Nodes that could be disrupted.", eligible)
    }

    fn pools(&self) -> impl Iterator<Item = (&str, &LimitReport)> {
        self.provisioning.reports.iter().filter_map(|report| Some((pool_of(report)?, report)))
    }

    fn capacity_limits(&self) -> impl Iterator<Item = (&str, &LimitReport)> {
        let reports = self.provisioning.reports.iter().filter(|report| pool_of(report).is_none());
        reports.map(|report| (report.source.name(), report))
    }

    fn write_waiting(&self, page: &mut Page, observing: bool, now: Timestamp) -> fmt::Result {
        let ProvisioningGauges { unschedulable, oldest, blocked, last_pass, .. } = &self.provisioning;
        let (pods_name, pass_name) = if observing {
            ("karpenter_observer_unschedulable_pods_count", "karpenter_observer_last_pass_timestamp_seconds")
        } else {
            ("karpenter_scheduler_unschedulable_pods_count", "karpenter_scheduler_last_pass_timestamp_seconds")
        };
        let reasons = Reason::ALL.into_iter().filter(|reason| observing || *reason != Reason::NotProvisioned);
        let pods = reasons.map(|reason| {
            let labels =
                [("controller", "provisioner"), ("reason", reason.as_str()), ("owner", reason.owner().as_str())];
            (labels, count(unschedulable, &reason))
        });
        page.gauges(pods_name, "Pods that no node is coming for.", pods)?;
        page.gauge(pass_name, "When the last provisioning pass ended.", last_pass.as_second() as f64)?;

        let waits = Owner::ALL.into_iter().map(|owner| {
            ([("owner", owner.as_str())], oldest.get(&owner).map_or(0.0, |since| seconds_since(*since, now)))
        });
        let help = "The longest wait among the pods that no node is coming for.";
        page.gauges("karpenter_scheduler_unschedulable_oldest_seconds", help, waits)?;

        let turned_away = self.pools().flat_map(|(pool, _)| {
            POOL_REASONS.map(|reason| {
                ([("nodepool", pool), ("reason", reason.as_str())], count(blocked, &(pool.to_owned(), reason)))
            })
        });
        let help = "Pods that the pool would take but for an operator's reason.";
        page.gauges("karpenter_nodepools_blocked_pods", help, turned_away)
    }

    fn write_pool_limits(&self, page: &mut Page) -> fmt::Result {
        let names = [
            "karpenter_nodepools_limits_exceeded",
            "karpenter_nodepools_workloads_at_risk",
            "karpenter_nodepools_limit_blocked_pods",
        ];
        write_standing(page, names, "nodepool", &self.pools().collect::<Vec<_>>())?;
        let mut spilled =
            page.counters("karpenter_nodepools_spilled_pods", "Pods that a limit sent to another pool.")?;
        self.pools().try_for_each(|(pool, _)| {
            spilled.count(&[("nodepool", pool)], self.spilled.get(pool).copied().unwrap_or_default() as u64)
        })
    }

    fn write_capacity_limits(&self, page: &mut Page) -> fmt::Result {
        let names = [
            "karpenter_capacitylimits_exceeded",
            "karpenter_capacitylimits_workloads_at_risk",
            "karpenter_capacitylimits_blocked_pods",
        ];
        write_standing(page, names, "name", &self.capacity_limits().collect::<Vec<_>>())?;
        let limits = self.capacity_limits().map(|(name, report)| (name, &report.limits));
        write_amounts(page, "karpenter_capacitylimits_limit", "The limit on a resource.", "name", limits)?;
        let usage = self.capacity_limits().map(|(name, report)| (name, &report.usage));
        write_amounts(page, "karpenter_capacitylimits_usage", "What the matching nodes use.", "name", usage)
    }

    fn write_drains(&self, page: &mut Page) -> fmt::Result {
        let blockers = [
            (DrainBlocker::DoNotDisrupt, "do_not_disrupt"),
            (DrainBlocker::LastReadyPod, "last_ready_pod"),
            (DrainBlocker::Pdb, "pdb"),
            (DrainBlocker::Volumes, "volumes"),
        ];
        let drains = self.pools().flat_map(|(pool, _)| {
            blockers.map(|(blocker, reason)| {
                ([("nodepool", pool), ("reason", reason)], count(&self.drains.blocked, &(pool.to_owned(), blocker)))
            })
        });
        page.gauges("karpenter_nodes_drain_blocked", "Drains that cannot finish.", drains)?;

        let stages = [("disruption", &self.disruption.pdbs), ("drain", &self.drains.pdbs)];
        let held = stages.into_iter().flat_map(|(stage, pdbs)| {
            pdbs.iter().filter(|(_, nodes)| **nodes > 0).map(move |((namespace, pdb), nodes)| {
                ([("namespace", namespace.as_str()), ("pdb", pdb.as_str()), ("stage", stage)], *nodes as f64)
            })
        });
        page.gauges("karpenter_pdb_blocked_nodes", "Nodes that a PodDisruptionBudget holds.", held)
    }
}

/// The three gauges that pools and CapacityLimits have alike.
fn write_standing(page: &mut Page, names: [&str; 3], key: &str, reports: &[(&str, &LimitReport)]) -> fmt::Result {
    let [exceeded, at_risk, blocked] = names;
    let states = reports.iter().map(|(name, report)| ([(key, *name)], f64::from(report.state().is_exceeded())));
    page.gauges(exceeded, "Whether the LimitsExceeded condition is True.", states)?;
    let risks = reports.iter().map(|(name, report)| ([(key, *name)], report.at_risk.len() as f64));
    page.gauges(at_risk, "Workloads whose next replica a limit would block.", risks)?;

    let mut series = page.family(blocked, "Pods that the limit on a resource blocks.")?;
    for (name, report) in reports {
        let mut pods: BTreeMap<_, usize> =
            report.limits.iter().map(|(resource, _)| (resource_type(resource), 0)).collect();
        for blocking in &report.blocking {
            // Two limits on one resource may block the same pods.
            let most = pods.entry(resource_type(&blocking.breach.resource)).or_default();
            *most = blocking.pods.max(*most);
        }
        for (resource, pods) in &pods {
            series.set(&[(key, *name), ("resource_type", resource.as_str())], *pods as f64)?;
        }
    }
    Ok(())
}

fn write_amounts<'a>(
    page: &mut Page,
    name: &str,
    help: &str,
    key: &str,
    mut objects: impl Iterator<Item = (&'a str, &'a Resources)>,
) -> fmt::Result {
    let mut series = page.family(name, help)?;
    objects.try_for_each(|(object, amounts)| series.set_amounts(&[(key, object)], amounts))
}

fn pool_of(report: &LimitReport) -> Option<&str> {
    matches!(report.source, Source::Pool(_)).then(|| report.source.name())
}

fn count<K: Ord>(counts: &BTreeMap<K, usize>, key: &K) -> f64 {
    counts.get(key).copied().unwrap_or_default() as f64
}
