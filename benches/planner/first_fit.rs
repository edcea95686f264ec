//! The baseline: first-fit-decreasing, pod by pod. It fills each node as far as any type allows, and looks at prices
//! afterwards. It knows only what the benchmarks use: one pool, a cpu limit, and rules about a pod's own replicas.

use std::{array, cmp::Reverse, sync::Arc};

use headroom::{
    model::{CapacityType, PodShape, Snapshot, keys},
    units::{Price, Resources},
};

use crate::workloads::GPU;

/// Cpu, memory, pods and GPUs, in thousandths.
type Amounts = [i64; 4];

pub struct Packing {
    pub nodes: usize,
    pub cost: Price,
    pub unplaced: usize,
}

#[derive(Clone, Copy)]
struct Size {
    room: Amounts,
    millicores: i64,
    price: Price,
}

struct Bin {
    /// The types that still hold its pods.
    sizes: Vec<Size>,
    used: Amounts,
    zone: Option<usize>,
    /// Of the workload that is being placed.
    replicas: u32,
}

fn amounts(resources: &Resources) -> Amounts {
    [keys::CPU, keys::MEMORY, keys::PODS, GPU].map(|name| resources.get(name).millis())
}

fn plus(a: Amounts, b: Amounts) -> Amounts {
    array::from_fn(|index| a[index] + b[index])
}

fn total<'a>(shapes: impl Iterator<Item = &'a Arc<PodShape>>) -> Amounts {
    shapes.map(|shape| amounts(&shape.requests)).fold([0; 4], plus)
}

impl Size {
    fn holds(&self, load: Amounts) -> bool {
        self.room.iter().zip(load).all(|(room, load)| load <= *room)
    }
}

pub fn pack(snapshot: &Snapshot) -> Packing {
    let pool = &snapshot.pools[0];
    let zones = &pool.catalog.zones;
    let daemons = total(snapshot.daemons.iter());
    let sizes = sizes(snapshot);
    let mut bins = existing_bins(snapshot);
    let existing = bins.len();
    let mut allowed = if pool.limits.contains(keys::CPU) { pool.limits.get(keys::CPU).millis() } else { i64::MAX };
    let mut unplaced = 0;

    let mut pods: Vec<_> = snapshot.pending.iter().map(|pod| &pod.shape).collect();
    pods.sort_by_cached_key(|shape| (Reverse(amounts(&shape.requests)), shape.workload.clone()));
    for replicas in pods.chunk_by(|a, b| a.workload == b.workload) {
        let shape = replicas[0];
        let request = amounts(&shape.requests);
        let spread = |key: &str| shape.spreads.iter().find(|spread| spread.topology_key == key);
        let host_spread = spread(keys::HOSTNAME).map_or(u32::MAX, |spread| spread.max_skew);
        let most_a_node = if shape.anti_affinity.is_empty() { host_spread } else { 1 };
        let is_zonal = spread(keys::ZONE).is_some();
        let home = (!shape.affinity.is_empty()).then_some(bins.len() % zones.len());
        bins.iter_mut().for_each(|bin| bin.replicas = 0);
        for replica in 0..replicas.len() {
            let zone = if is_zonal { Some(replica % zones.len()) } else { home };
            let takes = |bin: &Bin| {
                let load = plus(bin.used, request);
                bin.replicas < most_a_node
                    && (zone.is_none() || bin.zone.is_none() || bin.zone == zone)
                    && bin.sizes.iter().any(|size| size.holds(load))
            };
            let index = bins.iter().position(takes).unwrap_or(bins.len());
            if index == bins.len() {
                let load = plus(daemons, request);
                let sizes: Vec<_> =
                    sizes.iter().copied().filter(|size| size.millicores <= allowed && size.holds(load)).collect();
                let Some(largest) = sizes.iter().map(|size| size.millicores).max() else {
                    unplaced += 1;
                    continue;
                };
                allowed -= largest;
                bins.push(Bin { sizes, used: daemons, zone, replicas: 0 });
            }
            let bin = &mut bins[index];
            let load = plus(bin.used, request);
            bin.sizes.retain(|size| size.holds(load));
            (bin.used, bin.zone, bin.replicas) = (load, bin.zone.or(zone), bin.replicas + 1);
        }
    }
    let cheapest = bins[existing..].iter().filter_map(|bin| bin.sizes.iter().map(|size| size.price).min());
    Packing { nodes: bins.len() - existing, cost: cheapest.sum(), unplaced }
}

/// The pool's types. The built-in catalog prices them alike in every zone.
fn sizes(snapshot: &Snapshot) -> Vec<Size> {
    let pool = &snapshot.pools[0];
    let zone = &pool.catalog.zones[0].name;
    let allowed = pool.catalog.instance_types.iter().filter(|instance_type| {
        pool.requirements.matches(&pool.catalog.labels_of(instance_type, zone, CapacityType::OnDemand))
    });
    let sized = allowed.filter_map(|instance_type| {
        Some(Size {
            room: amounts(&instance_type.allocatable),
            millicores: instance_type.capacity.get(keys::CPU).millis(),
            price: instance_type.price(zone, CapacityType::OnDemand)?,
        })
    });
    sized.collect()
}

fn existing_bins(snapshot: &Snapshot) -> Vec<Bin> {
    let zones = &snapshot.pools[0].catalog.zones;
    let bins = snapshot.machines.iter().map(|machine| Bin {
        sizes: vec![Size { room: amounts(&machine.facts.allocatable), millicores: 0, price: Price::ZERO }],
        used: total(machine.pods.iter().map(|pod| &pod.shape)),
        zone: zones.iter().position(|zone| machine.facts.label(keys::ZONE) == Some(zone.name.as_str())),
        replicas: 0,
    });
    bins.collect()
}
