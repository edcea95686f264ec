//! What a pod's volumes ask of its node.

pub mod local;
pub mod shared;

use std::{cmp::Reverse, collections::BTreeMap};

use self::{
    local::{Matches, NO_PROVISIONER},
    shared::SharedClaims,
};
use crate::{
    model::{NodeTerms, Pod, PodVolume, Snapshot, Storage, StorageClass, Volume, VolumeClaim},
    scheduling::PodFault,
    units::Quantity,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Volumes<'a> {
    /// The claims that can only be attached in some places.
    pub places: Vec<(&'a str, &'a NodeTerms)>,
    /// One for each claim that has a driver.
    pub drivers: Vec<&'a str>,
    /// The claims whose volume will be made in the zone of whichever of several pending pods is bound first.
    pub shared: Vec<&'a str>,
    /// The claims that other pods mount too, each with its driver. A node attaches each of them once.
    pub common: Vec<(&'a str, &'a str)>,
    pub tracked: Vec<Tracked<'a>>,
    /// The first claim that would keep the pod from running anywhere.
    pub fault: Option<PodFault>,
}

/// A volume that is yet to be made by a driver which reports its capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tracked<'a> {
    pub class: &'a str,
    pub size: Quantity,
    /// Other pods mount it too, so it is left out of sums.
    pub is_shared: bool,
}

impl<'a> Volumes<'a> {
    pub fn of(
        pod: &'a Pod,
        storage: &'a Storage,
        holders: &Holders<'_>,
        shared: &SharedClaims<'a>,
        matches: &Matches<'a>,
    ) -> Self {
        let mut volumes = Self { fault: holders.taken_from(pod), ..Self::default() };
        for (claim, resolved) in resolve_all(pod, storage) {
            let resolved = resolved.and_then(|resolved| match resolved.driver {
                Some(NO_PROVISIONER) => matches
                    .get(&pod.shape.namespace, claim)
                    .map(Resolved::bound)
                    .ok_or_else(|| PodFault::no_free_volume(claim)),
                _ => Ok(resolved),
            });
            match resolved {
                Ok(Resolved { terms, driver, tracked }) => {
                    volumes.places.extend(terms.requirements().next().map(|_| (claim, terms)));
                    volumes.drivers.extend(driver);
                    let key = (pod.shape.namespace.as_str(), claim);
                    volumes
                        .tracked
                        .extend(tracked.map(|volume| Tracked { is_shared: shared.is_common(key), ..volume }));
                    volumes.shared.extend(shared.takes_a_zone(key, driver).then_some(claim));
                    volumes.common.extend(shared.counting_once(key, driver).map(|driver| (claim, driver)));
                }
                Err(fault) => volumes.fault = volumes.fault.or(Some(fault)),
            }
        }
        volumes
    }
}

/// The one pod that has each exclusive claim: the first that is bound, or else the first that is pending.
pub struct Holders<'a>(BTreeMap<(&'a str, &'a str), Option<&'a str>>);

impl<'a> Holders<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let exclusive = snapshot.storage.claims.iter().filter(|(_, claim)| claim.is_exclusive);
        let mut holders: BTreeMap<_, _> =
            exclusive.map(|((namespace, name), _)| ((namespace.as_str(), name.as_str()), None)).collect();
        if !holders.is_empty() {
            let bound = snapshot.machines.iter().flat_map(|machine| &machine.pods).filter(|pod| pod.deletion.is_none());
            for pod in bound.chain(&snapshot.pending) {
                for volume in &pod.volumes {
                    if let Some(holder) = holders.get_mut(&(pod.shape.namespace.as_str(), volume.claim())) {
                        holder.get_or_insert(pod.name.as_str());
                    }
                }
            }
        }
        Self(holders)
    }

    fn taken_from(&self, pod: &Pod) -> Option<PodFault> {
        let holder =
            |claim: &str| self.0.get(&(pod.shape.namespace.as_str(), claim)).copied().flatten().map(str::to_owned);
        let taken =
            pod.volumes.iter().map(PodVolume::claim).find(|claim| holder(claim).is_some_and(|name| name != pod.name));
        taken.map(|claim| PodFault::ClaimTaken(claim.to_owned()))
    }
}

/// The pod's claims that take an attachment, each with its driver.
pub fn attachments<'a>(pod: &'a Pod, storage: &'a Storage) -> impl Iterator<Item = (&'a str, &'a str)> {
    resolve_all(pod, storage).filter_map(|(claim, resolved)| Some((claim, resolved.ok()?.driver?)))
}

/// Where a claim can be attached, and by which driver.
struct Resolved<'a> {
    terms: &'a NodeTerms,
    driver: Option<&'a str>,
    tracked: Option<Tracked<'a>>,
}

impl<'a> Resolved<'a> {
    fn bound(volume: &'a Volume) -> Self {
        Self { terms: &volume.node_terms, driver: volume.driver.as_deref(), tracked: None }
    }
}

fn resolve_all<'a>(
    pod: &'a Pod,
    storage: &'a Storage,
) -> impl Iterator<Item = (&'a str, Result<Resolved<'a>, PodFault>)> {
    pod.volumes.iter().map(move |volume| {
        let name = volume.claim();
        let claim = storage.claims.get(&(pod.shape.namespace.clone(), name.to_owned())).map(AsRef::as_ref);
        let resolved = match (claim, volume) {
            (Some(claim), _) if claim.unusable => Err(PodFault::ClaimUnusable(name.to_owned())),
            (Some(claim @ VolumeClaim { volume: Some(bound), .. }), _) => {
                let missing = || PodFault::VolumeMissing { claim: name.to_owned(), volume: bound.clone() };
                let class = class_of(claim.storage_class.as_deref(), storage)
                    .filter(|(_, class)| pod.leaves_behind(volume) && class.driver != NO_PROVISIONER);
                match class {
                    Some(class) => Ok(provisioned(class, claim.size, storage)),
                    None => storage.volumes.get(bound).map(|volume| Resolved::bound(volume)).ok_or_else(missing),
                }
            }
            (Some(claim), _) => unbound(name, claim, storage),
            (None, PodVolume::Template { storage_class, .. }) => {
                usable_class(name, storage_class.as_deref(), pod.uid.is_empty(), storage)
                    .map(|class| provisioned(class, Quantity::ZERO, storage))
            }
            (None, PodVolume::Claim(_)) => Err(PodFault::ClaimMissing(name.to_owned())),
        };
        (name, resolved)
    })
}

fn unbound<'a>(name: &str, claim: &'a VolumeClaim, storage: &'a Storage) -> Result<Resolved<'a>, PodFault> {
    let resolved =
        provisioned(usable_class(name, claim.storage_class.as_deref(), claim.is_new, storage)?, claim.size, storage);
    Ok(match &claim.selected_node {
        Some(terms) => Resolved { terms, tracked: None, ..resolved },
        None => resolved,
    })
}

type Class<'a> = (&'a str, &'a StorageClass);

/// With no name, the default class. Of several Kubernetes takes the newest, then the first by name.
fn class_of<'a>(name: Option<&str>, storage: &'a Storage) -> Option<Class<'a>> {
    let found = match name {
        None => {
            storage.classes.iter().filter(|(_, class)| class.is_default).min_by_key(|(_, class)| Reverse(class.created))
        }
        Some(name) => storage.classes.get_key_value(name),
    };
    found.map(|(name, class)| (name.as_str(), class.as_ref()))
}

/// A class that binds at once has only had no chance to if the claim `is_new`.
fn usable_class<'a>(
    claim: &str,
    name: Option<&str>,
    is_new: bool,
    storage: &'a Storage,
) -> Result<Class<'a>, PodFault> {
    match (class_of(name, storage), name.filter(|name| !name.is_empty())) {
        (Some(class), _) if class.1.waits_for_pod || is_new => Ok(class),
        (None, Some(name)) => Err(PodFault::StorageClassMissing { claim: claim.to_owned(), class: name.to_owned() }),
        _ => Err(PodFault::ClaimUnbound(claim.to_owned())),
    }
}

fn provisioned<'a>((name, class): Class<'a>, size: Quantity, storage: &Storage) -> Resolved<'a> {
    let is_tracked = class.waits_for_pod && storage.tracked_drivers.contains(&class.driver);
    Resolved {
        terms: &class.node_terms,
        driver: Some(&class.driver),
        tracked: is_tracked.then_some(Tracked { class: name, size, is_shared: false }),
    }
}

/// The first of the pod's claims whose volume is of this kind.
pub fn claim_of<'a>(pod: &'a Pod, storage: &'a Storage, volume: Tracked<'_>) -> Option<&'a str> {
    let mut all = resolve_all(pod, storage);
    all.find_map(|(claim, resolved)| {
        (Tracked { is_shared: volume.is_shared, ..resolved.ok()?.tracked? } == volume).then_some(claim)
    })
}
