//! A plan beside its snapshot, in forms that are short to assert on.

use std::{collections::BTreeMap, fmt, sync::Arc};

use headroom::{
    model::{Pod, Snapshot, keys},
    scheduling::{self, LimitReport, NewNode, Plan, Rejection},
    units::Quantity,
};

use crate::checker;

pub struct Outcome {
    pub snapshot: Snapshot,
    pub plan: Plan,
}

impl Outcome {
    pub fn of(snapshot: Snapshot) -> Self {
        Self { plan: scheduling::plan(&snapshot), snapshot }
    }

    #[track_caller]
    pub fn checked(snapshot: Snapshot) -> Self {
        let outcome = Self::of(snapshot);
        let faults = checker::faults(&outcome.snapshot, &outcome.plan);
        assert!(faults.is_empty(), "{}\n{outcome}", faults.join("\n"));
        outcome
    }

    /// The expected type of each new node: `m2 m4 m4`.
    pub fn types(&self) -> String {
        sorted(self.plan.nodes.iter().map(|node| node.instance_type.name.clone()))
    }

    /// The types that any new node may become, each once.
    pub fn candidates(&self) -> String {
        let mut names: Vec<_> = self.plan.nodes.iter().flat_map(|node| &node.candidates).collect();
        names.sort_by(|a, b| a.name.cmp(&b.name));
        names.dedup_by(|a, b| a.name == b.name);
        sorted(names.into_iter().map(|candidate| candidate.name.clone()))
    }

    /// Pods on new nodes, by something that the nodes have: `zone-a:2 zone-b:1`.
    pub fn pods_by(&self, trait_of: impl Fn(&NewNode) -> &str) -> String {
        tally(self.plan.nodes.iter().map(|node| (trait_of(node), node.pods.len())))
    }

    pub fn pools(&self) -> String {
        self.pods_by(|node| node.pool.as_str())
    }

    pub fn zones(&self) -> String {
        self.pods_by(|node| node.zone.as_str())
    }

    /// Pods on machines that are already there: `n1:2`.
    pub fn existing(&self) -> String {
        let name = |machine: usize| self.snapshot.machines[machine].facts.name.as_str();
        tally(self.plan.existing.iter().map(|placement| (name(placement.machine), placement.pods.len())))
    }

    /// Pods that no node is coming for, by app: `web:2`.
    pub fn waiting(&self) -> String {
        let pods = self.plan.unschedulable.iter().flat_map(|group| &group.pods);
        tally(pods.map(|pod| (pod.shape.labels["app"].as_str(), 1)))
    }

    pub fn cents(&self) -> i64 {
        (self.plan.hourly_cost().dollars() * 100.0).round() as i64
    }

    /// Why each pool rejects the first waiting pod, nearest miss first: `main:LimitExceeded arm:TaintNotTolerated`.
    #[track_caller]
    pub fn reasons(&self) -> String {
        reasons(self.rejections())
    }

    /// The nearest miss of the first waiting pod.
    #[track_caller]
    pub fn rejection(&self) -> &Rejection {
        &self.rejections()[0].1
    }

    /// The limits in that miss, as used + needed > limit, with memory in GiB: `NodePool/main cpu 8+4>10`.
    #[track_caller]
    pub fn breaches(&self) -> Vec<String> {
        let described = self.rejection().breaches().iter().map(|breach| {
            let unit = if breach.resource == keys::MEMORY { f64::from(1 << 30) } else { 1.0 };
            let [used, needed, limit] = [breach.used, breach.needed, breach.limit].map(|amount| number(amount, unit));
            format!("{} {} {used}+{needed}>{limit}", breach.source, breach.resource)
        });
        let mut described: Vec<_> = described.collect();
        described.sort();
        described
    }

    pub fn report(&self, name: &str) -> &LimitReport {
        self.plan.reports.iter().find(|report| report.source.name() == name).unwrap()
    }

    #[track_caller]
    fn rejections(&self) -> &[(String, Rejection)] {
        assert!(!self.plan.unschedulable.is_empty(), "no pod is waiting\n{self}");
        &self.plan.unschedulable[0].rejections
    }
}

fn number(amount: Quantity, unit: f64) -> f64 {
    (amount.as_f64() / unit * 1000.0).round() / 1000.0
}

fn sorted(words: impl Iterator<Item = String>) -> String {
    let mut words: Vec<_> = words.collect();
    words.sort();
    words.join(" ")
}

fn tally<'a>(counts: impl Iterator<Item = (&'a str, usize)>) -> String {
    let mut totals = BTreeMap::<&str, usize>::new();
    for (name, count) in counts {
        *totals.entry(name).or_default() += count;
    }
    sorted(totals.iter().map(|(name, count)| format!("{name}:{count}")))
}

fn names(pods: &[Arc<Pod>]) -> String {
    sorted(pods.iter().map(|pod| pod.name.clone()))
}

fn reasons(rejections: &[(String, Rejection)]) -> String {
    let named = rejections.iter().map(|(pool, rejection)| {
        let variant: String = format!("{rejection:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        format!("{pool}:{variant}")
    });
    named.collect::<Vec<_>>().join(" ")
}

/// Every decision of the plan, one a line.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for node in &self.plan.nodes {
            let NewNode { name, zone, capacity_type, zones, capacity_types, labels, .. } = node;
            let types: Vec<_> = node.candidates.iter().map(|candidate| &candidate.name).collect();
            let choices = format!("{types:?} {zones:?} {capacity_types:?} {labels:?}");
            writeln!(f, "new {name} in {zone} as {capacity_type:?} of {choices}: {}", names(&node.pods))?;
        }
        for placement in &self.plan.existing {
            let machine = self.snapshot.machines.get(placement.machine).map(|machine| &machine.facts.name);
            writeln!(f, "on {machine:?}: {}", names(&placement.pods))?;
        }
        writeln!(f, "deferred: {}", names(&self.plan.deferred))?;
        for group in &self.plan.unschedulable {
            writeln!(f, "waiting for {}: {}", reasons(&group.rejections), names(&group.pods))?;
            for breach in group.rejections.iter().flat_map(|(_, rejection)| rejection.breaches()) {
                let (used, needed, limit) = (breach.used, breach.needed, breach.limit);
                writeln!(f, "  {} {} {used}+{needed}>{limit}", breach.source, breach.resource)?;
            }
        }
        for report in &self.plan.reports {
            let raised = sorted(report.raise_to.iter().map(|(name, amount)| format!("{name}={amount}")));
            writeln!(f, "{} is {:?}; raise to: {raised}", report.source, report.state())?;
        }
        Ok(())
    }
}
