//! The room that is left on the machines which exist or are on their way.

use std::{collections::BTreeSet, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    dimensions::{Dimensions, NO_ATTACH_LIMIT, add, fits},
    volumes::{self, Volumes, local::capacity_left},
};
use crate::model::{Machine, PodShape, Snapshot, Stage, keys, repelling};

#[derive(Default)]
pub struct Hosts<'a> {
    /// By machine and dimension. Never negative.
    pub free: Vec<i64>,
    /// The machines that take pods: those that are up first, and the fullest first, so that the emptiest can go.
    pub order: Vec<usize>,
    /// How many of them each pool has in each zone.
    pub crowds: FxHashMap<(&'a str, &'a str), usize>,
    /// By machine, the DaemonSet pods that it has yet to get.
    pub awaited: Vec<Vec<&'a PodShape>>,
}

impl<'a> Hosts<'a> {
    pub fn new(snapshot: &'a Snapshot, dimensions: &Dimensions<'_>) -> Self {
        let mut needs = FxHashMap::default();
        let daemons: Vec<_> = snapshot
            .daemons
            .iter()
            .map(|one| (one.as_ref(), dimensions.need(&one.requests, &Volumes::default())))
            .collect();
        let mut hosts = Self { free: Vec::new(), order: Vec::new(), crowds: FxHashMap::default(), awaited: Vec::new() };
        let stored: Vec<_> = dimensions.classes.iter().map(|class| capacity_left(snapshot, class)).collect();
        for (index, machine) in snapshot.machines.iter().enumerate() {
            let limit = |driver: &str| attachable(snapshot, dimensions, machine, driver);
            let mut free = dimensions.room(&machine.facts.allocatable, limit, |class| stored[class][index]);
            for pod in &machine.pods {
                let need = needs.entry(Arc::as_ptr(&pod.shape));
                add(&mut free, need.or_insert_with(|| dimensions.need(&pod.shape.requests, &Volumes::default())), -1);
            }
            free.iter_mut().for_each(|free| *free = 0.max(*free));
            let mut awaited = Vec::new();
            for (daemon, need) in &daemons {
                if is_awaited(daemon, machine) && fits(need, &free) {
                    add(&mut free, need, -1);
                    awaited.push(*daemon);
                }
            }
            hosts.free.extend(free);
            hosts.awaited.push(awaited);
        }
        let cpu = dimensions.resources.iter().position(|name| *name == keys::CPU).unwrap_or_default();
        let facts = |machine: usize| &snapshot.machines[machine].facts;
        hosts.order = (0..snapshot.machines.len()).filter(|machine| facts(*machine).takes_pods()).collect();
        hosts.order.sort_by_key(|&machine| {
            let free = hosts.free[machine * dimensions.count() + cpu];
            let percent_free = free.saturating_mul(100) / facts(machine).allocatable.get(keys::CPU).millis().max(1);
            (!facts(machine).is_up(), percent_free, &facts(machine).name)
        });
        for place in
            hosts.order.iter().filter_map(|machine| facts(*machine).pool().zip(facts(*machine).label(keys::ZONE)))
        {
            *hosts.crowds.entry(place).or_default() += 1;
        }
        hosts
    }
}

fn is_awaited(daemon: &PodShape, machine: &Machine) -> bool {
    let is_own = |shape: &PodShape| {
        shape.is_daemon() && shape.workload == daemon.workload && shape.namespace == daemon.namespace
    };
    !machine.pods.iter().any(|pod| is_own(&pod.shape))
        && daemon.node_terms.matches(&machine.facts.labels)
        && repelling(&machine.facts.taints, &daemon.tolerations).is_none()
}

/// How many more of a driver's volumes the machine can attach.
fn attachable(snapshot: &Snapshot, dimensions: &Dimensions<'_>, machine: &Machine, driver: &str) -> u32 {
    let facts = &machine.facts;
    let limit = match facts.attach_limits.get(driver) {
        Some(limit) => *limit,
        None if facts.stage == Stage::Initialized => return NO_ATTACH_LIMIT,
        None => dimensions.expected_attach_limit(driver, facts.label(keys::INSTANCE_TYPE).unwrap_or_default()),
    };
    let attached = machine.pods.iter().flat_map(|pod| {
        let own = volumes::attachments(pod, &snapshot.storage).filter(|(_, by)| *by == driver);
        own.map(|(claim, _)| (&pod.shape.namespace, claim))
    });
    limit.saturating_sub(attached.collect::<BTreeSet<_>>().len() as u32)
}
