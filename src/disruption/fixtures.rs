//! A small cluster for tests: one pool, three instance types, and pods of one core each.

use std::{sync::Arc, time::Duration};

use super::{Move, Options, next_moves};
use crate::{
    model::{
        Allowance, CapacityType, Catalog, ClaimFacts, DisruptionPolicy, InstanceType, Labels, Machine, MachineFacts,
        NodeBudget, Offering, Phase, Pod, PodBudget, PodShape, Pool, Selector, Snapshot, Timestamp, Workload, keys,
    },
    units::{Price, Quantity, Resources},
};

pub const NOW: i64 = 10_000;
const ZONE: &str = "zone-a";

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn resources(cores: i64, pods: i64) -> Resources {
    let amounts = [(keys::CPU, cores), (keys::MEMORY, cores << 30), (keys::PODS, pods)];
    amounts.into_iter().map(|(name, amount)| (name, Quantity::whole(amount))).collect()
}

pub fn catalog(capacity_type: CapacityType) -> Catalog {
    let types = [("large", 16, 0.8), ("medium", 4, 0.2), ("small", 2, 0.12)].map(|(name, cores, price)| {
        Arc::new(InstanceType {
            name: name.into(),
            labels: Labels::new(),
            capacity: resources(cores, 110),
            allocatable: resources(cores, 110),
            offerings: vec![Offering { zone: ZONE.into(), capacity_type, price: Price::from_dollars(price) }],
        })
    });
    Catalog { instance_types: types.into(), ..Catalog::default() }
}

pub fn pod(name: &str) -> Pod {
    let shape = PodShape {
        namespace: "shop".into(),
        workload: Some(Workload { kind: "ReplicaSet".into(), name: "web".into() }),
        requests: resources(1, 1),
        ..PodShape::default()
    };
    Pod { name: name.into(), shape: Arc::new(shape), phase: Phase::Running, ready: true, ..Pod::default() }
}

/// Node `n<number>` with claim `c<number>`.
pub fn machine(number: usize, instance_type: &str, pods: usize) -> Machine {
    let (name, catalog) = (format!("n{number}"), catalog(CapacityType::OnDemand));
    let offered = catalog.get(instance_type).unwrap();
    let mut labels = catalog.labels_of(offered, ZONE, CapacityType::OnDemand);
    labels.extend([(keys::NODE_POOL.into(), "default".into()), (keys::HOSTNAME.into(), name.clone())]);
    let bound = |index| Arc::new(Pod { node_name: Some(name.clone()), ..pod(&format!("web-{number}-{index}")) });
    let pods = (0..pods).map(bound).collect();
    let facts = MachineFacts {
        name,
        claim: Some(ClaimFacts { name: format!("c{number}"), ..ClaimFacts::default() }),
        labels,
        capacity: offered.capacity.clone(),
        allocatable: offered.allocatable.clone(),
        price: offered.price(ZONE, CapacityType::OnDemand),
        ready: true,
        ..MachineFacts::default()
    };
    Machine { facts: Arc::new(facts), pods }
}

/// Each machine is an instance type and a number of pods. The pool has no budget.
pub fn cluster(machines: &[(&str, usize)]) -> Snapshot {
    let pool = Pool {
        name: "default".into(),
        disruption: DisruptionPolicy { consolidate_after: Some(Duration::ZERO), ..DisruptionPolicy::default() },
        catalog: Arc::new(catalog(CapacityType::OnDemand)),
        ..Pool::default()
    };
    let machines = machines.iter().enumerate().map(|(number, (kind, pods))| machine(number, kind, *pods));
    Snapshot { now: at(NOW), pools: vec![Arc::new(pool)], machines: machines.collect(), ..Snapshot::default() }
}

pub fn pod_budget(disruptions_allowed: u32) -> PodBudget {
    PodBudget {
        namespace: "shop".into(),
        name: "web".into(),
        selector: Selector::default(),
        disruptions_allowed,
        never_allows: false,
        always_evicts_unready: false,
    }
}

pub fn pool_of(snapshot: &mut Snapshot) -> &mut Pool {
    Arc::make_mut(&mut snapshot.pools[0])
}

pub fn facts_of(snapshot: &mut Snapshot, machine: usize) -> &mut MachineFacts {
    Arc::make_mut(&mut snapshot.machines[machine].facts)
}

pub fn claim_of(snapshot: &mut Snapshot, machine: usize) -> &mut ClaimFacts {
    facts_of(snapshot, machine).claim.as_mut().unwrap()
}

/// The machine's first pod.
pub fn pod_of(snapshot: &mut Snapshot, machine: usize) -> &mut Pod {
    Arc::make_mut(&mut snapshot.machines[machine].pods[0])
}

pub fn set_budget(snapshot: &mut Snapshot, nodes: u32) {
    let budget = NodeBudget { allowance: Allowance::Nodes(nodes), reasons: Vec::new(), window: None };
    pool_of(snapshot).disruption.budgets = vec![budget];
}

pub fn moves(snapshot: &Snapshot) -> Vec<Move> {
    next_moves(snapshot, &Options::default(), &|_| false).moves
}

/// Each move as `<reason> <machines> -> <replacements' types>`.
pub fn summary(moves: &[Move]) -> Vec<String> {
    let describe = |found: &Move| {
        let old = found.machines.iter().map(|facts| facts.name.as_str());
        let new = found.replacements.iter().map(|node| node.instance_type.name.as_str());
        format!("{:?} {}", found.reason, old.chain(["->"]).chain(new).collect::<Vec<_>>().join(" "))
    };
    moves.iter().map(describe).collect()
}
