//! Learns from real nodes what can only be estimated, so that an overestimate cannot cause a launch loop.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{CONTROLLER, hashes};
use crate::{
    api::{EC2NodeClass, NodeClaim},
    controllers::runtime::{
        Env, Error,
        workers::{self, Alarm},
    },
    convert::{Kind, NodeRecord, lifecycle},
    model::{Catalog, LearnedShape, LearnedShapes, keys},
    state::{Store, Topics},
    units::{Quantity, Resources},
};

const LEARNED_RESOURCES: [&str; 2] = [keys::MEMORY, keys::POD_ENI];
const CONCURRENT_WRITES: usize = 4;
/// A change to a claim alone seldom teaches anything, and is noticed after this long.
const CACHE_LIFE: Duration = Duration::from_secs(10);

pub struct Lessons {
    pub shapes: LearnedShapes,
    /// Stands for the spec and the images that they hold for.
    basis: String,
}

/// By class, what [`unstored`] last gave. It walks every claim, and is wanted for every launch.
#[derive(Default)]
pub struct Cache(Mutex<BTreeMap<String, Cached>>);

struct Cached {
    class: Arc<EC2NodeClass>,
    catalog: Arc<Catalog>,
    size_revision: u64,
    at: Instant,
    lessons: Option<Arc<Lessons>>,
}

impl Cache {
    pub fn unstored(&self, store: &Store, class: &Arc<EC2NodeClass>) -> Option<Arc<Lessons>> {
        let (name, size_revision) = (class.name_any(), store.size_revision());
        let catalog = store.catalog_of(&name)?;
        let mut cache = self.0.lock();
        cache.retain(|_, held| held.size_revision == size_revision && held.at.elapsed() < CACHE_LIFE);
        if let Some(held) = cache.get(&name)
            && Arc::ptr_eq(&held.class, class)
            && Arc::ptr_eq(&held.catalog, &catalog)
        {
            return held.lessons.clone();
        }
        let lessons = unstored(store, class).map(Arc::new);
        let (class, at) = (class.clone(), Instant::now());
        cache.insert(name, Cached { class, catalog, size_revision, at, lessons: lessons.clone() });
        lessons
    }
}

pub async fn run(env: Arc<Env>) {
    let cache = Cache::default();
    let due = |store: &Store, _: &mut Alarm| -> Vec<String> {
        store.classes().filter(|class| cache.unstored(store, class).is_some()).map(|class| class.name_any()).collect()
    };
    workers::each(&env, CONTROLLER, CONCURRENT_WRITES, Topics::NODES | Topics::CLASSES, due, persist).await;
}

async fn persist(env: Arc<Env>, name: String) -> Result<Duration, Error> {
    let lessons = {
        let store = env.store();
        store.class(&name).and_then(|class| unstored(&store, class))
    };
    if let Some(Lessons { shapes, basis }) = lessons {
        let (text, basis) = (!shapes.is_empty()).then(|| (json!(shapes).to_string(), basis)).unzip();
        let annotations = json!({ (keys::LEARNED_SHAPES): text, (keys::LEARNED_SHAPES_BASIS): basis });
        let patch = json!({ "metadata": { "annotations": annotations } });
        env.cluster.patch(Kind::Ec2NodeClass, "", &name, &patch).await?;
        tracing::debug!(controller = CONTROLLER, nodeclass = %name, count = shapes.len(), "learned node shapes");
    }
    Ok(Duration::ZERO)
}

/// All that is known of the class's nodes, if that is not what its annotation says.
fn unstored(store: &Store, class: &EC2NodeClass) -> Option<Lessons> {
    let name = class.metadata.name.as_deref()?;
    let catalog = store.catalog_of(name)?;
    let images: BTreeSet<&str> = class.status.as_ref()?.amis.iter().map(|image| image.id.as_str()).collect();
    let hash = hashes::class_annotations(class).remove(keys::CLASS_HASH)?;
    let basis = basis_of(&hash, &images);

    let annotation = |key: &str| class.annotations().get(key);
    let stored: LearnedShapes =
        annotation(keys::LEARNED_SHAPES).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let still_holds = annotation(keys::LEARNED_SHAPES_BASIS) == Some(&basis);

    let is_current = |claim: &NodeClaim| {
        let image = claim.status.as_ref().and_then(|status| status.image_id.as_deref());
        claim.spec.node_class_ref.name == name
            && lifecycle::annotation(claim, keys::CLASS_HASH) == Some(hash.as_str())
            && image.is_some_and(|image| images.contains(image))
    };
    let reports = store.claims().filter(|claim| is_current(claim)).filter_map(|claim| {
        let node = store.node_by_provider_id(lifecycle::provider_id(claim)?)?;
        Some((lifecycle::label(claim, keys::INSTANCE_TYPE)?, &**node))
    });
    let none = LearnedShapes::new();
    let shapes = learn(if still_holds { &stored } else { &none }, reports, &catalog);
    let is_stored = shapes == stored && (still_holds || stored.is_empty());
    (!is_stored).then_some(Lessons { shapes, basis })
}

fn basis_of(class_hash: &str, images: &BTreeSet<&str>) -> String {
    let mut digest = Sha256::new();
    digest.update(class_hash);
    images.iter().for_each(|image| digest.update(format!(" {image}")));
    digest.finalize().iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

/// The lowest figures for each type. A new type whose nodes only confirm the catalog is left out.
fn learn<'a>(
    known: &LearnedShapes,
    reports: impl Iterator<Item = (&'a str, &'a NodeRecord)>,
    catalog: &Catalog,
) -> LearnedShapes {
    let mut shapes = known.clone();
    for (instance_type, node) in reports {
        let shape = shapes.entry(instance_type.to_owned()).or_default();
        lower(&mut shape.capacity, &node.capacity);
        lower(&mut shape.allocatable, &node.allocatable);
    }
    shapes.retain(|name, shape| known.contains_key(name) || corrects(shape, name, catalog));
    shapes
}

/// Zero says nothing: a node shows a resource only once its provider runs.
fn lower(lowest: &mut Resources, reported: &Resources) {
    for name in LEARNED_RESOURCES {
        let amount = reported.get(name);
        if amount > Quantity::ZERO && (!lowest.contains(name) || amount < lowest.get(name)) {
            lowest.set(name, amount);
        }
    }
}

fn corrects(shape: &LearnedShape, name: &str, catalog: &Catalog) -> bool {
    let differs = |real: &Resources, listed: &Resources| real.iter().any(|(name, amount)| amount != listed.get(name));
    catalog.get(name).is_some_and(|listed| {
        differs(&shape.capacity, &listed.capacity) || differs(&shape.allocatable, &listed.allocatable)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::fixtures::node;

    fn memory(amount: i64) -> Resources {
        [(keys::MEMORY, Quantity::whole(amount))].into_iter().collect()
    }

    /// What nodes with this much memory teach about a type that is listed with 100.
    fn taught(known: &LearnedShapes, amounts: &[i64]) -> LearnedShapes {
        let listed =
            json!({ "name": "m", "labels": {}, "capacity": memory(100), "allocatable": memory(100), "offerings": [] });
        let catalog: Catalog = serde_json::from_value(json!({ "instanceTypes": [listed] })).unwrap();
        let report = |amount: &i64| NodeRecord { capacity: memory(*amount), allocatable: memory(*amount), ..node(&[]) };
        let nodes: Vec<_> = amounts.iter().map(report).collect();
        learn(known, nodes.iter().map(|node| ("m", node)), &catalog)
    }

    #[test]
    fn the_lowest_report_is_kept_after_its_node_has_gone() {
        let learned = taught(&LearnedShapes::new(), &[120, 90, 0]);
        assert_eq!(learned["m"], LearnedShape { capacity: memory(90), allocatable: memory(90) });
        assert_eq!(taught(&learned, &[120]), learned);
    }

    #[test]
    fn nodes_that_confirm_the_catalog_teach_nothing() {
        assert!(taught(&LearnedShapes::new(), &[100, 120, 0]).is_empty());
        assert_eq!(taught(&LearnedShapes::new(), &[120])["m"].capacity, memory(120));
    }

    #[test]
    fn the_basis_follows_the_spec_and_the_images() {
        let basis = |hash, image| basis_of(hash, &BTreeSet::from([image]));
        assert_ne!(basis("1", "ami-a"), basis("2", "ami-a"));
        assert_ne!(basis("1", "ami-a"), basis("1", "ami-b"));
    }
}
