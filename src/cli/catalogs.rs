//! The built-in catalog for each node class, for when nothing asks AWS.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    api::EC2NodeClass,
    cloud::ec2::{ShapeSettings, builtin_catalog},
    convert::NodeRecord,
    model::{Zone, keys},
    state::Store,
};

/// Gives every class that a pool names the built-in instance types. One that does not exist gets a default class's.
pub fn set_builtin(store: &mut Store, shapes: &ShapeSettings) {
    let nodes: Vec<_> = store.nodes().cloned().collect();
    let names: BTreeSet<_> = store.pools().map(|pool| pool.spec.template.spec.node_class_ref.name.clone()).collect();
    let requirements = store.pools().flat_map(|pool| &pool.spec.template.spec.requirements);
    let zonal = requirements.filter(|written| keys::canonical(&written.key) == keys::ZONE && written.operator == "In");
    let presumed = presumed_zones(zonal.flat_map(|written| &written.values).map(String::as_str));
    for name in names {
        let class = store.class(&name).map(Arc::as_ref);
        let seen = zones_of(class, &nodes);
        let catalog = builtin_catalog(class, if seen.is_empty() { &presumed } else { &seen }, shapes);
        store.set_class_catalog(&name, Some(Arc::new(catalog)));
    }
}

/// For when no subnet or node shows where the cluster is: the zones that pools name, and their region's first three.
fn presumed_zones<'a>(named: impl Iterator<Item = &'a str>) -> Vec<Zone> {
    let mut names = BTreeSet::new();
    for name in named {
        let region = name.strip_suffix(|letter: char| letter.is_ascii_lowercase());
        if let Some(region) = region.filter(|region| region.ends_with(|digit: char| digit.is_ascii_digit())) {
            names.insert(name.to_owned());
            names.extend(['a', 'b', 'c'].map(|letter| format!("{region}{letter}")));
        }
    }
    names.into_iter().map(|name| Zone { name, id: None }).collect()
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
        let zones = presumed_zones(["us-west-2d", "nowhere"].into_iter());
        let names: Vec<_> = zones.iter().map(|zone| zone.name.as_str()).collect();
        assert_eq!(names, ["us-west-2a", "us-west-2b", "us-west-2c", "us-west-2d"]);
    }
}
