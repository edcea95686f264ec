//! The built-in catalog for each node class, for when nothing asks AWS.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    api::EC2NodeClass,
    cloud::ec2::{ShapeSettings, builtin_catalog},
    convert::{NodeRecord, selector_of},
    model::{NodeTerms, Requirement, Test, Zone, keys},
    state::Store,
};

/// Gives every class that a pool names the built-in instance types. One that does not exist gets a default class's.
pub fn set_builtin(store: &mut Store, shapes: &ShapeSettings) {
    let nodes: Vec<_> = store.nodes().cloned().collect();
    let names: BTreeSet<_> = store.pools().map(|pool| pool.spec.template.spec.node_class_ref.name.clone()).collect();
    let by_pools: Vec<_> =
        store.pools().flat_map(|pool| selector_of(&pool.spec.template.spec.requirements).0).collect();
    let storage = store.storage();
    let of_storage = storage
        .volumes
        .values()
        .map(|volume| &volume.node_terms)
        .chain(storage.classes.values().map(|class| &class.node_terms));
    let by_pods =
        store.unbound_pods().map(|pod| &pod.shape.node_terms).chain(of_storage).flat_map(NodeTerms::requirements);
    let presumed = presumed_zones(by_pools.iter(), false).or_else(|| presumed_zones(by_pods, true)).unwrap_or_default();
    for name in names {
        let class = store.class(&name).map(Arc::as_ref);
        let seen = zones_of(class, &nodes);
        let catalog = builtin_catalog(class, if seen.is_empty() { &presumed } else { &seen }, shapes);
        store.set_class_catalog(&name, Some(Arc::new(catalog)));
    }
}

/// For when no subnet or node shows where the cluster is: the zones that are named, and their region's first three.
///
/// With `are_guesses` only the region that is named most counts, so that one pod's slip stays a slip.
fn presumed_zones<'a>(requirements: impl Iterator<Item = &'a Requirement>, are_guesses: bool) -> Option<Vec<Zone>> {
    let mut regions = BTreeMap::<&str, Vec<&String>>::new();
    for Requirement { key, test } in requirements.filter(|one| matches!(one.key.as_str(), keys::ZONE | keys::REGION)) {
        let Test::In(values) = test else { continue };
        for name in values {
            let region = if key == keys::REGION {
                Some(name.as_str())
            } else {
                name.strip_suffix(|letter: char| letter.is_ascii_lowercase())
            };
            if let Some(region) = region.filter(|region| region.ends_with(|digit: char| digit.is_ascii_digit())) {
                regions.entry(region).or_default().push(name);
            }
        }
    }
    let commonest = *regions.iter().max_by_key(|(_, named)| named.len())?.0;
    let mut names = BTreeSet::new();
    for (region, named) in regions.into_iter().filter(|(region, _)| !are_guesses || *region == commonest) {
        names.extend(named.into_iter().filter(|name| *name != region).cloned());
        names.extend(['a', 'b', 'c'].map(|letter| format!("{region}{letter}")));
    }
    Some(names.into_iter().map(|name| Zone { name, id: None }).collect())
}

/// Those of a class's subnets and its nodes; for a class with neither, those of every node.
pub fn zones_of(class: Option<&EC2NodeClass>, nodes: &[Arc<NodeRecord>]) -> Vec<Zone> {
    let mut zones = Vec::new();
    if let Some(class) = class {
        let subnets = class.status.iter().flat_map(|status| &status.subnets).filter(|subnet| !subnet.zone.is_empty());
        zones.extend(subnets.map(|subnet| Zone { name: subnet.zone.clone(), id: subnet.zone_id.clone() }));
        let own = nodes.iter().filter(|node| node.labels.get(keys::NODE_CLASS) == class.metadata.name.as_ref());
        zones.extend(own.filter_map(|node| zone_of(node)));
    }
    if zones.is_empty() {
        zones.extend(nodes.iter().filter_map(|node| zone_of(node)));
    }
    // Of several sightings of one zone, one with an id comes first and stays.
    zones.sort_by(|left, right| (&left.name, &right.id).cmp(&(&right.name, &left.id)));
    zones.dedup_by(|later, earlier| later.name == earlier.name);
    zones
}

fn zone_of(node: &NodeRecord) -> Option<Zone> {
    Some(Zone { name: node.labels.get(keys::ZONE)?.clone(), id: node.labels.get(keys::ZONE_ID).cloned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_show_the_region_when_nothing_else_does() {
        let named = Requirement {
            key: keys::ZONE.to_owned(),
            test: Test::In(["us-west-2d", "nowhere"].map(String::from).into()),
        };
        let zones = presumed_zones([&named].into_iter(), false).unwrap();
        let names: Vec<_> = zones.iter().map(|zone| zone.name.as_str()).collect();
        assert_eq!(names, ["us-west-2a", "us-west-2b", "us-west-2c", "us-west-2d"]);
    }
}
