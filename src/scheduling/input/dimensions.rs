//! Resources as integer vectors. A CSI driver's attach limit is one more resource, and so is the storage that it reports.

use std::collections::{BTreeMap, BTreeSet};

use super::{batches::Batch, volumes::Volumes};
use crate::{
    model::{Snapshot, keys},
    units::{Quantity, Resources},
};

/// Low enough for sums to be exact as floats. A request is capped higher, so that an absurd one fits nowhere.
const MOST_ROOM: i64 = 1 << 51;
/// What the EBS driver reports on most Nitro instance types.
const USUAL_EBS_LIMIT: u32 = 25;
pub const NO_ATTACH_LIMIT: u32 = 1 << 20;

pub fn fits(need: &[i64], room: &[i64]) -> bool {
    need.iter().zip(room).all(|(need, room)| need <= room)
}

pub fn add(sum: &mut [i64], amounts: &[i64], times: i64) {
    sum.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum = sum.saturating_add(amount.saturating_mul(times)));
}

pub fn shrink(room: &mut [i64], within: &[i64]) {
    room.iter_mut().zip(within).for_each(|(room, within)| *room = *within.min(room));
}

/// The most that any of the rooms has in each dimension, and at least 0.
pub fn most_of<'r>(rooms: impl Iterator<Item = &'r [i64]>) -> Vec<i64> {
    let mut most: Vec<i64> = Vec::new();
    for room in rooms {
        most.resize(room.len(), 0);
        most.iter_mut().zip(room).for_each(|(most, room)| *most = *room.max(most));
    }
    most
}

/// The resources that pods or DaemonSets ask for, then the drivers of the pods' volumes, then their tracked classes.
pub struct Dimensions<'a> {
    pub resources: Vec<&'a str>,
    pub drivers: Vec<&'a str>,
    pub classes: Vec<&'a str>,
    /// The lowest that nodes report, by driver and instance type.
    attach_limits: BTreeMap<&'a str, BTreeMap<&'a str, u32>>,
}

impl<'a> Dimensions<'a> {
    pub fn new(snapshot: &'a Snapshot, batches: &[Batch<'a>]) -> Self {
        let shapes = batches.iter().map(|batch| batch.shape).chain(snapshot.daemons.iter().map(AsRef::as_ref));
        let mut resources = BTreeSet::from([keys::CPU, keys::PODS]);
        resources.extend(shapes.flat_map(|shape| shape.requests.iter().map(|(name, _)| name)));
        let drivers: BTreeSet<_> = batches.iter().flat_map(|batch| batch.volumes.drivers.iter().copied()).collect();

        let mut attach_limits = BTreeMap::<_, BTreeMap<_, _>>::new();
        for facts in snapshot.machines.iter().map(|machine| &machine.facts) {
            for (driver, limit) in &facts.attach_limits {
                let instance_type = facts.label(keys::INSTANCE_TYPE).unwrap_or_default();
                let lowest = attach_limits.entry(driver.as_str()).or_default().entry(instance_type).or_insert(*limit);
                *lowest = *limit.min(lowest);
            }
        }
        let classes: BTreeSet<_> =
            batches.iter().flat_map(|batch| &batch.volumes.tracked).map(|volume| volume.class).collect();
        Self {
            resources: resources.into_iter().collect(),
            drivers: drivers.into_iter().collect(),
            classes: classes.into_iter().collect(),
            attach_limits,
        }
    }

    pub fn count(&self) -> usize {
        self.resources.len() + self.drivers.len() + self.classes.len()
    }

    pub fn of_driver(&self, driver: &str) -> Option<usize> {
        Some(self.resources.len() + self.drivers.iter().position(|known| *known == driver)?)
    }

    pub fn need(&self, requests: &Resources, volumes: &Volumes<'_>) -> Vec<i64> {
        let attached =
            self.drivers.iter().map(|driver| volumes.drivers.iter().filter(|used| *used == driver).count() as i64);
        let stored = self.classes.iter().map(|class| {
            let own = volumes.tracked.iter().filter(|volume| volume.class == *class && !volume.is_shared);
            own.fold(Quantity::ZERO, |sum, volume| sum + volume.size).units().clamp(0, MOST_ROOM)
        });
        self.amounts(requests, 2 * MOST_ROOM).chain(attached).chain(stored).collect()
    }

    /// `stored` has what is left of each class, where that is known.
    pub fn room(
        &self,
        allocatable: &Resources,
        attach_limit: impl Fn(&str) -> u32,
        stored: impl Fn(usize) -> Option<Quantity>,
    ) -> Vec<i64> {
        self.amounts(allocatable, MOST_ROOM).chain(self.volume_room(attach_limit, stored)).collect()
    }

    pub fn volume_room(
        &self,
        attach_limit: impl Fn(&str) -> u32,
        stored: impl Fn(usize) -> Option<Quantity>,
    ) -> impl Iterator<Item = i64> {
        let attachable = self.drivers.iter().map(move |driver| attach_limit(driver).into());
        let left = (0..self.classes.len()).map(stored);
        attachable.chain(left.map(|left| left.map_or(MOST_ROOM, |left| left.units().clamp(0, MOST_ROOM))))
    }

    fn amounts(&self, resources: &Resources, most: i64) -> impl Iterator<Item = i64> {
        self.resources.iter().map(move |name| {
            let amount = resources.get(name);
            if *name == keys::CPU { amount.millis() } else { amount.units() }.clamp(0, most)
        })
    }

    pub fn quantity(&self, dimension: usize, amount: i64) -> Quantity {
        if self.resources[dimension] == keys::CPU { Quantity::from_millis(amount) } else { Quantity::whole(amount) }
    }

    /// For a node that has not reported its own yet.
    pub fn expected_attach_limit(&self, driver: &str, instance_type: &str) -> u32 {
        let reported = self.attach_limits.get(driver);
        let of_type = reported.and_then(|limits| limits.get(instance_type)).copied();
        let usual = (driver == keys::EBS_DRIVER).then_some(USUAL_EBS_LIMIT);
        let lowest = reported.and_then(|limits| limits.values().min().copied());
        // A figure that several types agree on is the driver's own setting.
        let is_setting = reported.is_some_and(|limits| limits.len() > 1 && limits.values().max().copied() == lowest);
        of_type.or(lowest.filter(|_| is_setting)).or(usual).or(lowest).unwrap_or(NO_ATTACH_LIMIT)
    }

    /// What a new node of this type is expected to report, by driver.
    pub fn expected_attach_limits(&self, instance_type: &str) -> BTreeMap<String, u32> {
        let drivers = self.attach_limits.keys().copied().chain([keys::EBS_DRIVER]);
        drivers.map(|driver| (driver.to_owned(), self.expected_attach_limit(driver, instance_type))).collect()
    }
}
