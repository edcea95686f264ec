//! Storage that lies on some nodes only: volumes that were made by hand, and drivers that report what is left.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use super::Tracked;
use crate::{
    model::MachineFacts, model::Pod, model::PodVolume, model::Snapshot, model::Storage, model::StorageCapacity,
    model::Test, model::Volume, model::VolumeClaim, model::has_passed, model::keys, model::repelling, units::Quantity,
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
pub fn has_capacity(snapshot: &Snapshot, Tracked { class, size, .. }: Tracked<'_>) -> Vec<bool> {
    let holds = |reports: Vec<&StorageCapacity>| reports.iter().any(|one| one.holds(size));
    reports(snapshot, class).into_iter().map(|reports| reports.is_none_or(holds)).collect()
}

/// By machine, how much the class's new volumes may take together of its own disks, where that is known. Storage that
/// nodes share is left out, since further nodes would bring no more of it.
pub fn capacity_left(snapshot: &Snapshot, class: &str) -> Vec<Option<Quantity>> {
    let own = |one: &StorageCapacity| one.left.filter(|_| !is_wide(one));
    let sum = |reports: Vec<&StorageCapacity>| reports.into_iter().map(own).reduce(|a, b| Some(a? + b?))?;
    reports(snapshot, class).into_iter().map(|reports| sum(reports?)).collect()
}

/// The class's storage that serves whole zones or regions. Nothing is known of a new node's own disks.
pub fn wide_storage<'a>(storage: &'a Storage, class: &str) -> Vec<&'a StorageCapacity> {
    storage.capacities.values().map(AsRef::as_ref).filter(|one| one.class == class && is_wide(one)).collect()
}

fn is_wide(capacity: &StorageCapacity) -> bool {
    capacity.nodes.0.iter().all(|one| [keys::ZONE, keys::REGION].contains(&one.key.as_str()))
}

/// By machine, what the class's driver reports for it. `None` for one that is too young to judge.
fn reports<'a>(snapshot: &'a Snapshot, class: &str) -> Vec<Option<Vec<&'a StorageCapacity>>> {
    // Nearly all name one node or zone, by which they are found.
    let mut by_label = FxHashMap::<_, Vec<&StorageCapacity>>::default();
    for capacity in snapshot.storage.capacities.values().filter(|one| one.class == class) {
        let label = capacity.nodes.0.iter().find_map(|one| match &one.test {
            Test::In(values) if values.len() == 1 => Some((&one.key, values.first()?)),
            _ => None,
        });
        by_label.entry(label).or_default().push(capacity);
    }
    let reports = snapshot.machines.iter().map(|machine| {
        let labels = &machine.facts.labels;
        let found = labels.iter().map(Some).chain([None]).filter_map(|label| by_label.get(&label)).flatten();
        let is_old =
            machine.facts.claim.as_ref().is_none_or(|claim| has_passed(claim.created, REPORTING_TIME, snapshot.now));
        let own: Vec<_> = found.copied().filter(|capacity| capacity.nodes.matches(labels)).collect();
        (is_old || own.iter().any(|capacity| is_wide(capacity))).then_some(own)
    });
    reports.collect()
}
