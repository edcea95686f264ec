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
    for name in names {
        let class = store.class(&name).map(Arc::as_ref);
        let catalog = builtin_catalog(class, &zones_of(class, &nodes), shapes);
        store.set_class_catalog(&name, Some(Arc::new(catalog)));
    }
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
