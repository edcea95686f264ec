//! The containers behind the store.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    convert::{Kind, Record},
    model::{Timestamp, has_passed},
};

/// Longer than any reply to a write can be under way.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(5 * 60);

pub(super) struct Entry {
    pub uid: String,
    pub version: Option<u64>,
    /// Whether it has been applied since the last relist began.
    pub seen: bool,
    pub record: Record,
}

/// Every object, by kind, namespace and name.
#[derive(Default)]
pub(super) struct Table(BTreeMap<Kind, BTreeMap<String, BTreeMap<String, Entry>>>);

impl Table {
    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Entry> {
        self.0.get(&kind)?.get(namespace)?.get(name)
    }

    pub fn get_mut(&mut self, kind: Kind, namespace: &str, name: &str) -> Option<&mut Entry> {
        self.0.get_mut(&kind)?.get_mut(namespace)?.get_mut(name)
    }

    pub fn insert(&mut self, kind: Kind, namespace: String, name: String, entry: Entry) {
        self.0.entry(kind).or_default().entry(namespace).or_default().insert(name, entry);
    }

    pub fn remove(&mut self, kind: Kind, namespace: &str, name: &str) -> Option<Entry> {
        let namespaces = self.0.get_mut(&kind)?;
        let names = namespaces.get_mut(namespace)?;
        let entry = names.remove(name);
        if names.is_empty() {
            namespaces.remove(namespace);
        }
        entry
    }

    /// Namespace, name and entry, sorted.
    pub fn iter(&self, kind: Kind) -> impl Iterator<Item = (&str, &str, &Entry)> {
        let namespaces = self.0.get(&kind).into_iter().flatten();
        namespaces.flat_map(|(namespace, names)| {
            names.iter().map(move |(name, entry)| (namespace.as_str(), name.as_str(), entry))
        })
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.0.get(&kind).into_iter().flat_map(BTreeMap::values).map(BTreeMap::len).sum()
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.0.values_mut().flat_map(BTreeMap::values_mut).flat_map(BTreeMap::values_mut)
    }

    pub fn mark_unseen(&mut self, kind: Kind) {
        for names in self.0.entry(kind).or_default().values_mut() {
            names.values_mut().for_each(|entry| entry.seen = false);
        }
    }
}

/// The uids of recently deleted objects, so that a late reply cannot bring one back.
#[derive(Default)]
pub(super) struct Tombstones {
    uids: FxHashSet<String>,
    oldest_first: VecDeque<(Timestamp, String)>,
}

impl Tombstones {
    pub fn contains(&self, uid: &str) -> bool {
        self.uids.contains(uid)
    }

    /// Forgets the object if it was deleted before `time`, and says whether it was.
    pub fn lift_if_before(&mut self, uid: &str, time: Timestamp) -> bool {
        self.contains(uid)
            && self.oldest_first.iter().any(|(since, held)| held == uid && *since < time)
            && self.uids.remove(uid)
    }

    pub fn add(&mut self, uid: &str, now: Timestamp) {
        while let Some((_, old)) = self.oldest_first.pop_front_if(|(since, _)| has_passed(*since, TOMBSTONE_LIFE, now))
        {
            self.uids.remove(&old);
        }
        if !uid.is_empty() && self.uids.insert(uid.to_owned()) {
            self.oldest_first.push_back((now, uid.to_owned()));
        }
    }
}

/// Two objects can share a provider id, as when a machine registers again under another name.
pub(super) struct ProviderIndex<T>(FxHashMap<String, Vec<(String, Arc<T>)>>);

impl<T> Default for ProviderIndex<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> ProviderIndex<T> {
    /// In the order of their names.
    pub fn get(&self, provider_id: &str) -> impl Iterator<Item = &Arc<T>> + use<'_, T> {
        self.0.get(provider_id).into_iter().flatten().map(|(_, object)| object)
    }

    pub fn add(&mut self, provider_id: Option<&str>, name: &str, object: &Arc<T>) {
        if let Some(id) = provider_id {
            let objects = self.0.entry(id.to_owned()).or_default();
            objects.insert(
                objects.partition_point(|(other, _)| other.as_str() < name),
                (name.to_owned(), Arc::clone(object)),
            );
        }
    }

    pub fn remove(&mut self, provider_id: Option<&str>, name: &str) {
        if let Some(id) = provider_id
            && let Some(objects) = self.0.get_mut(id)
        {
            objects.retain(|(other, _)| other != name);
            if objects.is_empty() {
                self.0.remove(id);
            }
        }
    }
}
