//! An observer asks AWS nothing, so each class gets the built-in instance types, in the zones that the cluster shows.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    cli::catalogs::zones_of,
    cloud::ec2::{ShapeSettings, builtin_catalog},
    cluster::Cluster,
    model::Zone,
    state::Topics,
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
        let wakes = self.cluster.wakes(Topics::NODES | Topics::CLASSES);
        loop {
            wakes.take();
            self.refresh();
            tokio::time::sleep(PAUSE).await;
            wakes.news().await;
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
            let zones = zones_of(Some(class.as_ref()), &nodes);
            let inputs = (class.metadata.uid.clone(), class.metadata.generation, zones.clone());
            if stale.remove(&name).as_ref() != Some(&inputs) {
                let catalog = builtin_catalog(Some(class.as_ref()), &zones, &self.shapes);
                self.cluster.store().set_class_catalog(&name, Some(Arc::new(catalog)));
            }
            self.built.insert(name, inputs);
        }
        for name in stale.keys() {
            self.cluster.store().set_class_catalog(name, None);
        }
    }
}
