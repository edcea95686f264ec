//! "Did you mean": the labels that pools can put on a node, and the nearest of them to one that a pod asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::model::{Catalog, Requirement, Snapshot, Test, keys};

/// The candidate that `word` is most likely a slip for, if any is close.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let lower = word.to_lowercase();
    let allowed = (lower.chars().count() / 4).clamp(1, 3);
    let others = candidates.into_iter().filter(|other| *other != word && other.len().abs_diff(word.len()) <= allowed);
    let distances = others.map(|other| (strsim::osa_distance(&lower, &other.to_lowercase()), other));
    // Any two very short words are one slip apart.
    let close = distances.filter(|(distance, _)| *distance <= allowed && *distance * 2 < lower.len());
    close.min().map(|(_, other)| other)
}

/// Label keys, each with the values that some pool could give it.
#[derive(Default)]
pub(super) struct Vocabulary<'a>(BTreeMap<&'a str, BTreeSet<&'a str>>);

impl<'a> Vocabulary<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let mut vocabulary = Self::default();
        let mut catalogs = BTreeSet::new();
        for pool in &snapshot.pools {
            vocabulary.add(keys::NODE_POOL, &pool.name);
            for (key, value) in &pool.labels {
                vocabulary.add(key, value);
            }
            for Requirement { key, test } in &pool.requirements.0 {
                let known = vocabulary.0.entry(key.as_str()).or_default();
                if let Test::In(values) = test {
                    known.extend(values.iter().map(String::as_str));
                }
            }
            if catalogs.insert(Arc::as_ptr(&pool.catalog)) {
                vocabulary.add_catalog(&pool.catalog);
            }
        }
        vocabulary
    }

    fn add_catalog(&mut self, catalog: &'a Catalog) {
        for instance_type in &catalog.instance_types {
            self.add(keys::INSTANCE_TYPE, &instance_type.name);
            for (key, value) in &instance_type.labels {
                self.add(key, value);
            }
            for offering in &instance_type.offerings {
                self.add(keys::ZONE, &offering.zone);
                self.add(keys::CAPACITY_TYPE, offering.capacity_type.as_str());
            }
        }
    }

    fn add(&mut self, key: &'a str, value: &'a str) {
        self.0.entry(key).or_default().insert(value);
    }

    /// For a key that no pool knows: one that is spelt nearly alike, or differs only in its prefix.
    pub fn correct_key(&self, key: &str) -> Option<String> {
        if self.0.contains_key(key) || keys::is_well_known(key) {
            return None;
        }
        let same_name = || self.0.keys().copied().find(|known| known.rsplit('/').next() == key.rsplit('/').next());
        let meant = closest(key, self.0.keys().copied()).or_else(same_name)?;
        Some(format!("no pool sets the label {key}: did you mean {meant}?"))
    }

    pub fn correct(&self, Requirement { key, test }: &Requirement) -> Option<String> {
        let (Some(known), Test::In(values)) = (self.0.get(key.as_str()), test) else {
            return self.correct_key(key);
        };
        // A number that is not offered is no slip of the finger.
        let mut unknown =
            values.iter().filter(|value| !known.contains(value.as_str()) && value.parse::<i64>().is_err());
        unknown.find_map(|value| {
            let meant = closest(value, known.iter().copied())?;
            Some(format!("no pool offers {key}={value}: did you mean {key}={meant}?"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn correction(key: &str, value: &str) -> Option<String> {
        let mut vocabulary = Vocabulary::default();
        vocabulary.add("team", "payments");
        vocabulary.add(keys::ZONE, "us-east-1a");
        vocabulary.correct(&Requirement::equals(key, value))
    }

    #[test]
    fn corrects_keys_prefixes_and_values() {
        assert!(correction("taem", "payments").unwrap().ends_with("did you mean team?"));
        assert!(correction("zone", "us-east-1a").unwrap().ends_with("did you mean topology.kubernetes.io/zone?"));
        assert!(correction("team", "Payment").unwrap().ends_with("did you mean team=payments?"));
    }

    #[test]
    fn keeps_quiet_when_nothing_is_close_or_nothing_is_wrong() {
        assert_eq!(correction("team", "search"), None);
        assert_eq!(correction("colour", "red"), None);
        assert_eq!(correction("team", "payments"), None);
        assert_eq!(closest("a", ["b"]), None);
    }
}
