//! Claims that several pods mount.

use std::cell::LazyCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::class_of;

use crate::model::{NodeTerms, Snapshot, Storage, VolumeClaim, keys};

/// Namespace and name.
pub type Key<'a> = (&'a str, &'a str);

#[derive(Default)]
pub struct SharedClaims<'a> {
    /// Unbound, and mounted by several pending pods. With each, whether its volume is known to be zonal.
    unbound: FxHashMap<Key<'a>, bool>,
    /// Mounted by several pods, pending or bound.
    common: FxHashSet<Key<'a>>,
    /// The drivers that have an attach limit.
    limited: FxHashSet<&'a str>,
}

impl<'a> SharedClaims<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (storage, mut shared) = (snapshot.storage.as_ref(), Self::default());
        if storage.claims.is_empty() {
            return shared;
        }
        let pending = snapshot.pending.iter().map(|pod| (pod, 1));
        let bound = snapshot.machines.iter().flat_map(|machine| &machine.pods).map(|pod| (pod, 0));
        let mut mounts = FxHashMap::<Key<'a>, (usize, usize)>::default();
        for (pod, waits) in pending.chain(bound) {
            for volume in &pod.volumes {
                let (all, waiting) = mounts.entry((&pod.shape.namespace, volume.claim())).or_default();
                (*all, *waiting) = (*all + 1, *waiting + waits);
            }
        }
        mounts.retain(|_, (all, _)| *all > 1);
        let zonal_classes = LazyCell::new(|| classes_with_zonal_volumes(storage));
        for ((namespace, name), claim) in storage.claims.iter().filter(|(_, claim)| !claim.is_exclusive) {
            let key = (namespace.as_str(), name.as_str());
            let Some((_, waiting)) = mounts.get(&key) else { continue };
            shared.common.insert(key);
            if *waiting > 1 && claim.volume.is_none() {
                shared.unbound.insert(key, is_zonal(claim, storage, &zonal_classes));
            }
        }
        let limits = snapshot.machines.iter().flat_map(|machine| machine.facts.attach_limits.keys());
        shared.limited = limits.map(String::as_str).chain([keys::EBS_DRIVER]).collect();
        shared
    }

    /// Whether the first of its pods to be bound decides the zone of the others.
    pub fn takes_a_zone(&self, key: Key<'a>, driver: Option<&str>) -> bool {
        self.unbound.get(&key).is_some_and(|is_zonal| *is_zonal || driver == Some(keys::EBS_DRIVER))
    }

    pub fn is_common(&self, key: Key<'a>) -> bool {
        self.common.contains(&key)
    }

    /// The driver whose limit the claim counts against once, however many of a node's pods mount it.
    pub fn counting_once(&self, key: Key<'a>, driver: Option<&'a str>) -> Option<&'a str> {
        driver.filter(|driver| self.is_common(key) && self.limited.contains(driver))
    }
}

/// No object says how far a driver's volumes reach, and one that is taken for zonal in error holds up a spread. So it
/// takes a sign: the claim is for one node, its class names places, or the class has made volumes that do.
fn is_zonal(claim: &VolumeClaim, storage: &Storage, zonal_classes: &FxHashSet<&str>) -> bool {
    let Some((name, class)) = class_of(claim.storage_class.as_deref(), storage) else { return false };
    claim.access_modes == ["ReadWriteOnce"] || is_local(&class.node_terms) || zonal_classes.contains(name)
}

fn classes_with_zonal_volumes(storage: &Storage) -> FxHashSet<&str> {
    let is_bound_locally = |name: &String| storage.volumes.get(name).is_some_and(|volume| is_local(&volume.node_terms));
    let zonal = storage.claims.values().filter(|claim| claim.volume.as_ref().is_some_and(is_bound_locally));
    zonal.filter_map(|claim| Some(class_of(claim.storage_class.as_deref(), storage)?.0)).collect()
}

fn is_local(terms: &NodeTerms) -> bool {
    terms.requirements().any(|one| one.key != keys::REGION)
}
