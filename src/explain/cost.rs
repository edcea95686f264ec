//! The bill, shared out among pods by their requests, as the OpenCost specification has it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::text;
use crate::{
    model::{Bill, CapacityType, InstanceType, Machine, MachineFacts, Pod, Snapshot, Stage, keys},
    units::Price,
};

/// OpenCost's default dollars an hour for a core, a byte and a GPU. Only their ratios count: they split a node's price.
const WEIGHTS: [(&str, f64); 3] =
    [(keys::CPU, 0.031611), (keys::MEMORY, 0.004237 / (1u64 << 30) as f64), (keys::NVIDIA_GPU, 0.95)];

/// Names the row of the pods that lack what the rows are by.
const NONE: &str = "(none)";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grouping {
    Namespace,
    Workload,
    NodePool,
    /// A pod's label, else its namespace's, else its node's.
    Label(String),
}

/// The machines that cost money now, each with its dollars an hour after commitments.
pub struct Charges<'a> {
    pub bill: Bill<'a>,
    machines: Vec<(&'a Machine, f64)>,
}

impl<'a> Charges<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let mut bill = Bill::new(&snapshot.commitments);
        let launched = snapshot.machines.iter().filter(|machine| machine.facts.stage > Stage::Planned);
        let priced = launched.filter_map(|machine| {
            Some((machine, bill.cover(&machine.facts.labels), list_price(snapshot, &machine.facts)?))
        });
        let priced: Vec<_> = priced.collect();
        priced.iter().for_each(|(_, cover, price)| bill.enter(cover.clone(), *price));
        let rates = bill.rates();
        let machines =
            priced.into_iter().map(|(machine, cover, price)| (machine, price.dollars() * rates[&cover])).collect();
        Self { bill, machines }
    }

    /// Visits each pod with its dollars an hour, and each machine without a pod for what no pod asks for.
    pub fn share_out(&self, mut visit: impl FnMut(&'a MachineFacts, Option<&'a Pod>, f64)) {
        for (Machine { facts, pods }, dollars) in &self.machines {
            let whole: f64 = WEIGHTS.iter().map(|(name, weight)| facts.capacity.get(name).as_f64() * weight).sum();
            let rates = WEIGHTS.map(|(name, weight)| {
                let capacity = facts.capacity.get(name).as_f64();
                let asked: f64 = pods.iter().map(|pod| pod.shape.requests.get(name).as_f64()).sum();
                (name, if capacity > 0.0 { dollars * weight / whole * capacity / capacity.max(asked) } else { 0.0 })
            });
            let mut idle = *dollars;
            for pod in pods {
                let own: f64 = rates.iter().map(|(name, rate)| pod.shape.requests.get(name).as_f64() * rate).sum();
                idle -= own;
                visit(facts, Some(pod), own);
            }
            visit(facts, None, idle.max(0.0));
        }
    }

    /// The committed dollars an hour that no node uses.
    pub fn unused(&self) -> f64 {
        (self.bill.total().dollars() - self.machines.iter().map(|(_, dollars)| dollars).sum::<f64>()).max(0.0)
    }
}

fn list_price(snapshot: &Snapshot, facts: &MachineFacts) -> Option<Price> {
    let reserved = || {
        let capacity_type = CapacityType::from_label(facts.label(keys::CAPACITY_TYPE)?)?;
        let instance_type = snapshot.pool_of(facts)?.catalog.get(facts.label(keys::INSTANCE_TYPE)?)?;
        reservation_price(instance_type, facts.label(keys::ZONE)?, capacity_type)
    };
    reserved().or(facts.price)
}

/// Decisions take a reserved node for free, but its reservation is billed like the same node on demand.
/// `None` for any other node.
pub fn reservation_price(instance_type: &InstanceType, zone: &str, capacity_type: CapacityType) -> Option<Price> {
    (capacity_type == CapacityType::Reserved).then(|| instance_type.price(zone, CapacityType::OnDemand)).flatten()
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Costs {
    pub hourly_cost: Price,
    /// Room that no pod asks for, and commitments that no node uses.
    pub idle_hourly_cost: Price,
    pub spot_percent: f64,
    /// Dearest first.
    pub rows: Vec<Row>,
    pub commitments: Vec<CommitmentUse>,
    /// They are in no figure.
    pub unpriced_nodes: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub hourly_cost: Price,
    pub pods: usize,
    pub spot_percent: f64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CommitmentUse {
    pub name: String,
    pub hourly_spend: Price,
    pub used_hourly_spend: Price,
}

#[derive(Default)]
struct Sum {
    dollars: f64,
    on_spot: f64,
    pods: usize,
}

pub fn costs(snapshot: &Snapshot, by: &Grouping) -> Costs {
    let charges = Charges::of(snapshot);
    let (mut sums, mut on_spot) = (BTreeMap::<String, Sum>::new(), 0.0);
    charges.share_out(|facts, pod, dollars| {
        let spot = if facts.label(keys::CAPACITY_TYPE) == Some(CapacityType::Spot.as_str()) { dollars } else { 0.0 };
        on_spot += spot;
        if let Some(pod) = pod {
            let sum = sums.entry(row_name(snapshot, by, facts, pod)).or_default();
            *sum = Sum { dollars: sum.dollars + dollars, on_spot: sum.on_spot + spot, pods: sum.pods + 1 };
        }
    });
    let percent = |part: f64, whole: f64| if whole > 0.0 { (part / whole * 1000.0).round() / 10.0 } else { 0.0 };
    let row = |(name, sum): (String, Sum)| Row {
        name,
        hourly_cost: Price::from_total(sum.dollars),
        pods: sum.pods,
        spot_percent: percent(sum.on_spot, sum.dollars),
    };
    let mut rows: Vec<_> = sums.into_iter().map(row).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.hourly_cost));

    let hourly_cost = charges.bill.total();
    let commitments =
        snapshot.commitments.iter().zip(charges.bill.settle().used).map(|(commitment, used)| CommitmentUse {
            name: commitment.name.clone(),
            hourly_spend: commitment.hourly_spend,
            used_hourly_spend: Price::from_total(used),
        });
    let unpriced = snapshot.machines.iter().map(|machine| &machine.facts).filter(|facts| facts.price.is_none());
    Costs {
        hourly_cost,
        idle_hourly_cost: (hourly_cost - rows.iter().map(|row| row.hourly_cost).sum::<Price>()).max(Price::ZERO),
        spot_percent: percent(on_spot, hourly_cost.dollars()),
        rows,
        commitments: commitments.collect(),
        unpriced_nodes: unpriced.map(|facts| facts.name.clone()).collect(),
    }
}

fn row_name(snapshot: &Snapshot, by: &Grouping, facts: &MachineFacts, pod: &Pod) -> String {
    let name = match by {
        Grouping::Workload => return text::workload(pod),
        Grouping::Namespace => Some(pod.shape.namespace.as_str()),
        Grouping::NodePool => facts.pool(),
        Grouping::Label(key) => {
            let of_namespace = || snapshot.namespaces.get(&pod.shape.namespace)?.get(key);
            pod.shape.labels.get(key).or_else(of_namespace).or_else(|| facts.labels.get(key)).map(String::as_str)
        }
    };
    name.unwrap_or(NONE).to_owned()
}
