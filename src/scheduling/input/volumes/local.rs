//! Storage that lies on some nodes only: volumes that were made by hand, and drivers that report what is left.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use crate::{
    model::{
        MachineFacts, Pod, PodVolume, Snapshot, Storage, StorageCapacity, Test, Volume, VolumeClaim, has_passed,
        repelling,
    },
    units::Quantity,
};

pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// A younger machine's driver may not have reported yet. If it is full, another node would most likely be full too.
const REPORTING_TIME: Duration = Duration::from_secs(300);

/// By namespace and claim, the free volume that each pending pod's claim without a provisioner is expected to get.
pub struct Matches<'a>(BTreeMap<(&'a str, &'a str), &'a Volume>);

impl<'a> Matches<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (storage, mut matches) = (snapshot.storage.as_ref(), BTreeMap::new());
        let mut free: Vec<_> =
            storage.volumes.values().filter_map(|volume| Some((volume.vacancy.as_ref()?, volume.as_ref()))).collect();
        free.sort_by_key(|(vacancy, _)| vacancy.size);
        for pod in snapshot.pending.iter().filter(|_| !storage.volumes.is_empty()) {
            let mut hosts: Option<Vec<&MachineFacts>> = None;
            for volume in &pod.volumes {
                let key = (pod.shape.namespace.as_str(), volume.claim());
                let Some((class, claim)) = unprovided(pod, volume, storage).filter(|_| !matches.contains_key(&key))
                else {
                    continue;
                };
                let hosts = hosts.get_or_insert_with(|| hosts_for(snapshot, pod));
                let mut suitable = (0..free.len()).filter(|index| {
                    let vacancy = free[*index].0;
                    vacancy.class == class
                        && claim.is_none_or(|claim| {
                            claim.size <= vacancy.size
                                && claim.selector.matches(&vacancy.labels)
                                && claim.access_modes.iter().all(|mode| vacancy.access_modes.contains(mode))
                        })
                });
                let is_at_hand =
                    |index: &usize| hosts.iter().any(|host| free[*index].1.node_terms.matches(&host.labels));
                if let Some(index) = suitable.clone().find(is_at_hand).or_else(|| suitable.next()) {
                    let (_, taken) = free.remove(index);
                    hosts.retain(|host| taken.node_terms.matches(&host.labels));
                    matches.insert(key, taken);
                }
            }
        }
        Self(matches)
    }

    pub fn get(&self, namespace: &str, claim: &str) -> Option<&'a Volume> {
        let matches: &BTreeMap<(&str, &str), &'a Volume> = &self.0;
        matches.get(&(namespace, claim)).copied()
    }
}

/// The class of a claim that has no volume and no provisioner, and the claim if it exists yet.
fn unprovided<'a>(
    pod: &Pod,
    volume: &'a PodVolume,
    storage: &'a Storage,
) -> Option<(&'a str, Option<&'a VolumeClaim>)> {
    let claim = storage.claims.get(&(pod.shape.namespace.clone(), volume.claim().to_owned())).map(AsRef::as_ref);
    let named = match (claim, volume) {
        (Some(claim), _) => claim.volume.is_none().then_some(&claim.storage_class)?,
        (None, PodVolume::Template { storage_class, .. }) => storage_class,
        (None, PodVolume::Claim(_)) => return None,
    };
    let (name, class) = super::class_of(named.as_deref(), storage)?;
    (class.driver == NO_PROVISIONER).then_some((name, claim))
}

fn hosts_for<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Vec<&'a MachineFacts> {
    let hosts = snapshot.machines.iter().filter(|machine| {
        let has_room = |(name, amount): (&str, Quantity)| {
            machine.pods.iter().fold(amount, |sum, other| sum + other.shape.requests.get(name))
                <= machine.facts.allocatable.get(name)
        };
        machine.facts.takes_pods()
            && pod.shape.node_terms.matches(&machine.facts.labels)
            && repelling(&machine.facts.taints, &pod.shape.tolerations).is_none()
            && pod.shape.requests.iter().all(has_room)
    });
    hosts.map(|machine| machine.facts.as_ref()).collect()
}

/// By machine, whether the class's driver can make a volume of this size there.
pub fn has_capacity(snapshot: &Snapshot, class: &str, size: Quantity) -> Vec<bool> {
    // Nearly all name one node or zone, by which they are found.
    let mut by_label = FxHashMap::<_, Vec<&StorageCapacity>>::default();
    for capacity in
        snapshot.storage.capacities.values().filter(|one| one.class == class && one.largest >= size.max(Quantity::ONE))
    {
        let label = capacity.nodes.0.iter().find_map(|one| match &one.test {
            Test::In(values) if values.len() == 1 => Some((&one.key, values.first()?)),
            _ => None,
        });
        by_label.entry(label).or_default().push(capacity);
    }
    let verdicts = snapshot.machines.iter().map(|machine| {
        let labels = &machine.facts.labels;
        let mut found = labels.iter().map(Some).chain([None]).filter_map(|label| by_label.get(&label)).flatten();
        machine.facts.claim.as_ref().is_some_and(|claim| !has_passed(claim.created, REPORTING_TIME, snapshot.now))
            || found.any(|capacity| capacity.nodes.matches(labels))
    });
    verdicts.collect()
}
