//! The values that a pool's nodes can take for labels which only a requirement names.

use std::collections::BTreeSet;

use super::batches::Batch;
use crate::model::{Labels, Pool, Preference, Selector, Snapshot, Test, agreed_value, keys};

/// What pods and limits ask of labels.
#[derive(Default)]
pub struct Interest<'a> {
    /// Without pods to place or limits to warn of, nothing looks at any offer.
    pub has_buyers: bool,
    terms: BTreeSet<&'a Selector>,
    /// Keys whose every value may make a difference.
    telling_keys: BTreeSet<&'a str>,
}

impl<'a> Interest<'a> {
    pub fn of(snapshot: &'a Snapshot, batches: &[Batch<'a>]) -> Self {
        let has_limits =
            !snapshot.capacity_limits.is_empty() || snapshot.pools.iter().any(|pool| !pool.limits.is_empty());
        let mut interest = Self { has_buyers: has_limits || !batches.is_empty(), ..Self::default() };
        let capped = snapshot.capacity_limits.iter().flat_map(|limit| &limit.selector.0);
        let daemons = snapshot.daemons.iter().flat_map(|daemon| daemon.node_terms.requirements());
        interest.telling_keys.extend(capped.chain(daemons).map(|requirement| requirement.key.as_str()));
        let bound = snapshot.machines.iter().flat_map(|machine| &machine.pods);
        interest
            .telling_keys
            .extend(bound.flat_map(|pod| &pod.shape.anti_affinity).map(|term| term.topology_key.as_str()));
        for Batch { shape, volumes, .. } in batches {
            interest.terms.extend(&shape.node_terms.0);
            interest.terms.extend(volumes.places.iter().flat_map(|(_, terms)| &terms.0));
            let terms = shape.affinity.iter().chain(&shape.anti_affinity);
            interest.telling_keys.extend(terms.map(|term| term.topology_key.as_str()));
            interest.telling_keys.extend(shape.spreads.iter().map(|spread| spread.topology_key.as_str()));
            for preference in &shape.preferences {
                match preference {
                    Preference::Node(term) => interest.terms.insert(term),
                    Preference::Spread(spread) => interest.telling_keys.insert(&spread.topology_key),
                    Preference::Affinity(term) | Preference::AntiAffinity(term) => {
                        interest.telling_keys.insert(&term.topology_key)
                    }
                };
            }
        }
        interest
    }
}

/// Whether the pool, and not the offering, gives its nodes this label's value.
pub fn is_custom(pool: &Pool, key: &str) -> bool {
    !keys::is_well_known(key) && !pool.catalog.instance_types.iter().any(|kind| kind.labels.contains_key(key))
}

/// The sets of custom labels worth launching with, the pool's default first: one for each term that a pod has, and
/// each of those with every value of a telling key. Empty when the pool contradicts itself.
pub fn variants(pool: &Pool, interest: &Interest<'_>) -> Vec<Labels> {
    let own = &pool.requirements;
    let named: BTreeSet<_> = own.0.iter().map(|requirement| requirement.key.as_str()).collect();
    let free: Vec<_> =
        named.into_iter().filter(|key| is_custom(pool, key) && !pool.labels.contains_key(*key)).collect();
    let for_term = |term: &Selector| -> Option<Labels> {
        let mut labels = pool.labels.clone();
        for key in &free {
            labels.extend(agreed_value(key, &[own, term])?.map(|value| ((*key).to_owned(), value)));
        }
        Some(labels)
    };
    let Some(default) = for_term(&Selector::default()) else { return Vec::new() };
    let terms = interest.terms.iter().filter(|term| term.0.iter().any(|one| free.contains(&one.key.as_str())));
    let mut all: BTreeSet<_> = terms.filter_map(|term| for_term(term)).chain([default.clone()]).collect();

    let spread_over = |key: &&str| free.contains(key) && interest.telling_keys.contains(key);
    for requirement in own.0.iter().filter(|requirement| spread_over(&requirement.key.as_str())) {
        let Test::In(values) = &requirement.test else { continue };
        let known: Vec<_> = all.iter().cloned().collect();
        for value in values.iter().filter(|value| own.admits(&requirement.key, Some(value))) {
            all.extend(known.iter().cloned().map(|mut labels| {
                labels.insert(requirement.key.clone(), value.clone());
                labels
            }));
        }
    }
    all.remove(&default);
    let mut all: Vec<_> = [default].into_iter().chain(all).collect();
    let partitions = (1..=pool.catalog.partitions.unwrap_or(0)).map(|number| number.to_string()).collect();
    let tenancies = [keys::DEFAULT_TENANCY, keys::DEDICATED_TENANCY].map(str::to_owned).into();
    for (key, values) in [(keys::TENANCY, tenancies), (keys::PARTITION, partitions)] {
        if let Some(values) = chosen_values(pool, interest, key, values) {
            let with = |labels: &Labels, value: &String| {
                labels.clone().into_iter().chain([(key.to_owned(), value.clone())]).collect()
            };
            all = values.iter().flat_map(|value| all.iter().map(|labels| with(labels, value))).collect();
        }
    }
    all
}

/// Those of a launch's `values` for the key that are worth a variant. `None` leaves the choice to the cloud.
fn chosen_values(pool: &Pool, interest: &Interest<'_>, key: &str, mut values: Vec<String>) -> Option<Vec<String>> {
    let asking: Vec<_> = interest.terms.iter().filter(|term| term.0.iter().any(|one| one.key == key)).collect();
    let is_named = pool.requirements.0.iter().any(|one| one.key == key) || !asking.is_empty();
    let is_telling = key == keys::PARTITION && interest.telling_keys.contains(key);
    if values.is_empty() || pool.labels.contains_key(key) || !(is_named || is_telling) {
        return None;
    }
    values.retain(|value| pool.requirements.admits(key, Some(value)));
    // Dedicated instances cost more, so they are for those who rule out the others.
    if key == keys::TENANCY && asking.iter().all(|term| term.admits(key, Some(keys::DEFAULT_TENANCY))) {
        values.truncate(1);
    }
    Some(values)
}
