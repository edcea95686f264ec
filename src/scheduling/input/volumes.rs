//! What a pod's volumes ask of its node.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    model::{NodeTerms, Pod, PodVolume, Snapshot, Storage, StorageClass, keys},
    scheduling::PodFault,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Volumes<'a> {
    /// The claims that can only be attached in some places.
    pub places: Vec<(&'a str, &'a NodeTerms)>,
    /// One for each claim that has a driver.
    pub drivers: Vec<&'a str>,
    /// The claims whose volume will be made in the zone of whichever of several pending pods is bound first.
    pub shared: Vec<&'a str>,
    /// The first claim that would keep the pod from running anywhere.
    pub fault: Option<PodFault>,
}

impl<'a> Volumes<'a> {
    pub fn of(pod: &'a Pod, storage: &'a Storage, holders: &Holders<'_>, shared: &SharedClaims<'_>) -> Self {
        let mut volumes = Self { fault: holders.taken_from(pod), ..Self::default() };
        for (claim, resolved) in resolve_all(pod, storage) {
            match resolved {
                Ok((terms, driver)) => {
                    volumes.places.extend(terms.requirements().next().map(|_| (claim, terms)));
                    volumes.drivers.extend(driver);
                    // Another driver's volume may reach every zone.
                    if driver == Some(keys::EBS_DRIVER) && shared.contains(&(pod.shape.namespace.as_str(), claim)) {
                        volumes.shared.push(claim);
                    }
                }
                Err(fault) => volumes.fault = volumes.fault.or(Some(fault)),
            }
        }
        volumes
    }
}

/// By namespace and name.
pub type SharedClaims<'a> = BTreeSet<(&'a str, &'a str)>;

/// The unbound claims that several pending pods mount.
pub fn shared_claims(snapshot: &Snapshot) -> SharedClaims<'_> {
    let unbound = snapshot.storage.claims.iter().filter(|(_, claim)| claim.volume.is_none() && !claim.is_exclusive);
    let mut mounts: BTreeMap<_, usize> =
        unbound.map(|((namespace, name), _)| ((namespace.as_str(), name.as_str()), 0)).collect();
    for pod in &snapshot.pending {
        for volume in &pod.volumes {
            mounts.entry((pod.shape.namespace.as_str(), volume.claim())).and_modify(|count| *count += 1);
        }
    }
    mounts.into_iter().filter(|(_, count)| *count > 1).map(|(claim, _)| claim).collect()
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
    resolve_all(pod, storage).filter_map(|(claim, resolved)| Some((claim, resolved.ok()?.1?)))
}

/// Where a claim can be attached, and by which driver.
type Resolved<'a> = Result<(&'a NodeTerms, Option<&'a str>), PodFault>;

fn resolve_all<'a>(pod: &'a Pod, storage: &'a Storage) -> impl Iterator<Item = (&'a str, Resolved<'a>)> {
    pod.volumes.iter().map(move |volume| {
        let name = volume.claim();
        let resolved = match (storage.claims.get(&(pod.shape.namespace.clone(), name.to_owned())), volume) {
            (Some(claim), _) if claim.unusable => Err(PodFault::ClaimUnusable(name.to_owned())),
            (Some(claim), _) => match &claim.volume {
                Some(bound) => match storage.volumes.get(bound) {
                    Some(volume) => Ok((&volume.node_terms, volume.driver.as_deref())),
                    None => Err(PodFault::VolumeMissing { claim: name.to_owned(), volume: bound.clone() }),
                },
                None => provisioned(name, claim.storage_class.as_deref(), storage),
            },
            (None, PodVolume::Template { storage_class, .. }) => provisioned(name, storage_class.as_deref(), storage),
            (None, PodVolume::Claim(_)) => Err(PodFault::ClaimMissing(name.to_owned())),
        };
        (name, resolved)
    })
}

fn provisioned<'a>(claim: &str, class: Option<&str>, storage: &'a Storage) -> Resolved<'a> {
    let class = match class {
        // Of several defaults Kubernetes takes the newest, then the first by name.
        None => storage.classes.values().filter(|class| class.is_default).min_by_key(|class| Reverse(class.created)),
        Some("") => None,
        Some(name) => {
            let missing = || PodFault::StorageClassMissing { claim: claim.to_owned(), class: name.to_owned() };
            Some(storage.classes.get(name).ok_or_else(missing)?)
        }
    };
    match class.map(AsRef::as_ref) {
        Some(StorageClass { waits_for_pod: true, node_terms, driver, .. }) => Ok((node_terms, Some(driver))),
        _ => Err(PodFault::ClaimUnbound(claim.to_owned())),
    }
}
