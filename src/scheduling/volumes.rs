//! What a pod's volumes ask of its node.

use super::PodFault;
use crate::model::{NodeTerms, Pod, PodVolume, Storage, StorageClass};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Volumes<'a> {
    /// The claims that can only be attached in some places.
    pub places: Vec<(&'a str, &'a NodeTerms)>,
    /// One for each claim that has a driver.
    pub drivers: Vec<&'a str>,
    /// The first claim that would keep the pod from running anywhere.
    pub fault: Option<PodFault>,
}

impl<'a> Volumes<'a> {
    pub fn of(pod: &'a Pod, storage: &'a Storage) -> Self {
        let mut volumes = Self::default();
        for (claim, resolved) in resolve_all(pod, storage) {
            match resolved {
                Ok((terms, driver)) => {
                    volumes.places.extend(terms.requirements().next().map(|_| (claim, terms)));
                    volumes.drivers.extend(driver);
                }
                Err(fault) => volumes.fault = volumes.fault.or(Some(fault)),
            }
        }
        volumes
    }
}

/// The pod's claims that take an attachment, each with its driver.
pub(super) fn attachments<'a>(pod: &'a Pod, storage: &'a Storage) -> impl Iterator<Item = (&'a str, &'a str)> {
    resolve_all(pod, storage).filter_map(|(claim, resolved)| Some((claim, resolved.ok()?.1?)))
}

/// Where a claim can be attached, and by which driver.
type Resolved<'a> = Result<(&'a NodeTerms, Option<&'a str>), PodFault>;

fn resolve_all<'a>(pod: &'a Pod, storage: &'a Storage) -> impl Iterator<Item = (&'a str, Resolved<'a>)> {
    pod.volumes.iter().map(move |volume| {
        let (PodVolume::Claim(name) | PodVolume::Template { claim: name, .. }) = volume;
        let resolved = match (storage.claims.get(&(pod.shape.namespace.clone(), name.clone())), volume) {
            (Some(claim), _) if claim.unusable => Err(PodFault::ClaimUnusable(name.clone())),
            (Some(claim), _) => match &claim.volume {
                Some(bound) => match storage.volumes.get(bound) {
                    Some(volume) => Ok((&volume.node_terms, volume.driver.as_deref())),
                    None => Err(PodFault::VolumeMissing { claim: name.clone(), volume: bound.clone() }),
                },
                None => provisioned(name, claim.storage_class.as_deref(), storage),
            },
            (None, PodVolume::Template { storage_class, .. }) => provisioned(name, storage_class.as_deref(), storage),
            (None, PodVolume::Claim(_)) => Err(PodFault::ClaimMissing(name.clone())),
        };
        (name.as_str(), resolved)
    })
}

fn provisioned<'a>(claim: &str, class: Option<&str>, storage: &'a Storage) -> Resolved<'a> {
    let class = match class {
        None => storage.classes.values().find(|class| class.is_default),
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
