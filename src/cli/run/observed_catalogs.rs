//! An observer asks AWS nothing, so each class gets the built-in instance types, in the zones that the cluster shows.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    api::EC2NodeClass,
    cloud::ec2::{ShapeSettings, builtin_catalog},
    cluster::Cluster,
    convert::NodeRecord,
    model::{Zone, keys},
};

/// Nodes change all the time, and zones hardly ever.
const PAUSE: Duration = Duration::from_secs(2);

/// A class's uid, generation and zones: all that its catalog depends on.
type Inputs = (Option<String>, Option<i64>, Vec<Zone>);

pub struct ObservedCatalogs {
    cluster: Arc<Cluster>,
    shapes: ShapeSettings,
    built: BTreeMap<String, Inputs>,
}

impl ObservedCatalogs {
    pub fn new(cluster: Arc<Cluster>, shapes: ShapeSettings) -> Self {
        Self { cluster, shapes, built: BTreeMap::new() }
    }

    pub async fn follow(mut self) {
        let mut changes = self.cluster.changes();
        loop {
            let seen = changes.borrow().machines;
            self.refresh();
            tokio::time::sleep(PAUSE).await;
            if changes.wait_for(|changes| changes.machines != seen).await.is_err() {
                return;
            }
        }
    }

    pub fn refresh(&mut self) {
        let (classes, nodes): (Vec<_>, Vec<_>) = {
            let store = self.cluster.store();
            (store.classes().cloned().collect(), store.nodes().cloned().collect())
        };
        let mut stale = std::mem::take(&mut self.built);
        for class in classes {
            let name = class.metadata.name.clone().unwrap_or_default();
            let zones = zones_of(&class, &nodes);
            let inputs = (class.metadata.uid.clone(), class.metadata.generation, zones.clone());
            if stale.remove(&name).as_ref() != Some(&inputs) {
                let catalog = builtin_catalog(Some(class.as_ref()), &zones, &self.shapes);
                self.cluster.store().set_class_catalog(&name, Some(Arc::new(catalog)));
                self.cluster.poke();
            }
            self.built.insert(name, inputs);
        }
        for name in stale.keys() {
            self.cluster.store().set_class_catalog(name, None);
        }
    }
}

/// Those of its subnets and its nodes; for a class with neither, those of every node.
fn zones_of(class: &EC2NodeClass, nodes: &[Arc<NodeRecord>]) -> Vec<Zone> {
    let subnets = class.status.iter().flat_map(|status| &status.subnets).filter(|subnet| !subnet.zone.is_empty());
    let mut zones: Vec<_> =
        subnets.map(|subnet| Zone { name: subnet.zone.clone(), id: subnet.zone_id.clone() }).collect();
    let own = nodes.iter().filter(|node| node.labels.get(keys::NODE_CLASS) == class.metadata.name.as_ref());
    zones.extend(own.filter_map(|node| zone_of(node)));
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
