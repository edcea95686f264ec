//! The hashes by which drift is noticed, and their take-over from another controller.
//!
//! Hashes of two versions cannot be compared. A claim of another version is therefore stamped with its parent's present
//! hash, unless it had drifted already. The parent is stamped last, and tells Karpenter to do the same on its return.

pub mod fields;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    api::{EC2NodeClass, NodeClaim, NodePool, condition},
    controllers::runtime::{
        Env, Error,
        workers::{self, Alarm},
    },
    convert::{
        Kind, Record,
        lifecycle::{self, DRIFTED},
    },
    disruption::DriftKind,
    model::{Labels, NotReady, keys},
    state::{Store, Topics},
};

const CONTROLLER: &str = "hash";
const CONCURRENCY: usize = 10;
const VERSION: &str = "headroom-v1";
/// On a claim: the hashed fields of its class at its launch, as JSON, so that drift can name the old value.
pub const CLASS_FIELDS: &str = "headroom.sh/class-fields";

/// Where one kind of parent and its claims keep their hash.
#[derive(Clone, Copy)]
pub struct Stamp {
    hash: &'static str,
    version: &'static str,
    drift: DriftKind,
}

pub const POOL: Stamp = Stamp { hash: keys::POOL_HASH, version: keys::POOL_HASH_VERSION, drift: DriftKind::Pool };
pub const CLASS: Stamp = Stamp { hash: keys::CLASS_HASH, version: keys::CLASS_HASH_VERSION, drift: DriftKind::Class };

impl Stamp {
    /// The object's version and hash.
    fn read(self, metadata: &ObjectMeta) -> Option<(&str, &str)> {
        let annotations = metadata.annotations.as_ref()?;
        Some((annotations.get(self.version)?.as_str(), annotations.get(self.hash)?.as_str()))
    }

    /// The object's hash, if it is of our version.
    pub fn own_hash(self, metadata: &ObjectMeta) -> Option<&str> {
        self.read(metadata).filter(|(version, _)| *version == VERSION).map(|(_, hash)| hash)
    }

    fn annotations(self, hash: String) -> [(String, String); 2] {
        [(self.hash.to_owned(), hash), (self.version.to_owned(), VERSION.to_owned())]
    }
}

/// What a new claim of this pool carries.
pub fn pool_annotations(pool: &NodePool) -> [(String, String); 2] {
    POOL.annotations(fields::hash(&fields::of_template(&pool.spec.template)))
}

/// What a claim that is launched with this class carries.
pub fn class_annotations(class: &EC2NodeClass) -> Labels {
    let fields = fields::of_class(&class.spec);
    let record = (CLASS_FIELDS.to_owned(), json!(fields).to_string());
    CLASS.annotations(fields::hash(&fields)).into_iter().chain([record]).collect()
}

/// Whether the pool may mean something other than what is read from it, so that its nodes must not be touched.
fn is_left_alone(not_ready: Option<&NotReady>) -> bool {
    matches!(not_ready, Some(NotReady::Invalid(_) | NotReady::Unsupported(_)))
}

/// Whether the claim's pool or class is invalid or unsupported, so that nothing could replace its node.
pub fn is_claim_left_alone(store: &Store, claim: &NodeClaim) -> bool {
    let pool = store.record(Kind::NodePool, "", lifecycle::pool(claim));
    let class = store.record(Kind::Ec2NodeClass, "", &claim.spec.node_class_ref.name);
    matches!(pool, Some(Record::Pool(record)) if is_left_alone(record.pool.not_ready.as_ref()))
        || matches!(class, Some(Record::Class(record)) if record.refusal.is_some())
}

pub async fn run(env: Arc<Env>) {
    let due = |store: &Store, _: &mut Alarm| -> Vec<String> {
        let is_foreign =
            |claim: &NodeClaim| POOL.own_hash(&claim.metadata).and(CLASS.own_hash(&claim.metadata)).is_none();
        let foreign: Vec<_> = store.claims().filter(|claim| is_foreign(claim)).collect();
        let is_behind =
            |parent: &Parent| !parent.is_stamped() || foreign.iter().any(|claim| parent.must_restamp(claim));
        parents(store).into_iter().filter(|(_, parent)| is_behind(parent)).map(|(key, _)| key).collect()
    };
    workers::each(&env, CONTROLLER, CONCURRENCY, Topics::CLAIMS | Topics::POOLS | Topics::CLASSES, due, stamp).await;
}

/// A pool or a class.
struct Parent {
    kind: Kind,
    stamp: Stamp,
    name: String,
    uid: Option<String>,
    /// The version and hash that it carries.
    held: Option<(String, String)>,
    /// The annotations of a claim that is up to date with it.
    wanted: Labels,
}

/// By `Kind/name`.
fn parents(store: &Store) -> BTreeMap<String, Parent> {
    let records = store.records(Kind::NodePool).chain(store.records(Kind::Ec2NodeClass));
    let parents = records.filter_map(|record| match record {
        Record::Pool(record) if record.readable && !is_left_alone(record.pool.not_ready.as_ref()) => {
            Some(Parent::new(Kind::NodePool, POOL, &record.object.metadata, pool_annotations(&record.object).into()))
        }
        Record::Class(record) if record.refusal.is_none() => {
            Some(Parent::new(Kind::Ec2NodeClass, CLASS, &record.object.metadata, class_annotations(&record.object)))
        }
        _ => None,
    });
    parents.map(|parent| (format!("{}/{}", parent.kind.name(), parent.name), parent)).collect()
}

impl Parent {
    fn new(kind: Kind, stamp: Stamp, metadata: &ObjectMeta, wanted: Labels) -> Self {
        let held = stamp.read(metadata).map(|(version, hash)| (version.to_owned(), hash.to_owned()));
        Self { kind, stamp, name: metadata.name.clone().unwrap_or_default(), uid: metadata.uid.clone(), held, wanted }
    }

    fn hash(&self) -> &str {
        self.wanted.get(self.stamp.hash).map_or("", String::as_str)
    }

    fn is_stamped(&self) -> bool {
        self.held.as_ref().is_some_and(|(version, hash)| version == VERSION && hash == self.hash())
    }

    fn must_restamp(&self, claim: &NodeClaim) -> bool {
        let is_child = match self.kind {
            Kind::NodePool => lifecycle::pool(claim) == self.name,
            // The launch stamps the others.
            _ => claim.spec.node_class_ref.name == self.name && lifecycle::provider_id(claim).is_some(),
        };
        is_child && !lifecycle::is_deleting(claim) && self.stamp.own_hash(&claim.metadata).is_none()
    }

    /// A claim that had drifted keeps its foreign hash, which matches none of ours.
    fn annotations_for(&self, claim: &NodeClaim) -> Value {
        let Some((version, hash)) = self.stamp.read(&claim.metadata) else { return json!(self.wanted) };
        let differs = self.held.as_ref().is_some_and(|held| held.0 == version && held.1 != hash);
        let is_marked = lifecycle::has_reached(claim, DRIFTED)
            && condition::find(lifecycle::conditions(claim), DRIFTED)
                .is_some_and(|drifted| drifted.reason == self.stamp.drift.as_str());
        if differs || is_marked { json!({ (self.stamp.version): VERSION }) } else { json!(self.wanted) }
    }
}

async fn stamp(env: Arc<Env>, key: String) -> Result<Duration, Error> {
    let is_fresh = env.cluster.is_fresh();
    let parent = parents(&env.store()).remove(&key);
    let Some(parent) = parent.filter(|_| is_fresh) else { return Ok(Duration::from_secs(1)) };
    let claims: Vec<_> = env.store().claims().filter(|claim| parent.must_restamp(claim)).cloned().collect();

    let mut failure = None;
    for claim in &claims {
        let patch = json!({ "metadata": { "uid": claim.metadata.uid, "annotations": parent.annotations_for(claim) } });
        let written = env.cluster.patch(Kind::NodeClaim, "", &claim.name_any(), &patch).await;
        failure = failure.or(written.err().filter(|error| !error.is_not_found()));
    }
    if let Some(error) = failure {
        return Err(error.into());
    }
    if !parent.is_stamped() {
        let annotations = Labels::from(parent.stamp.annotations(parent.hash().to_owned()));
        let patch = json!({ "metadata": { "uid": parent.uid, "annotations": annotations } });
        env.cluster.patch(parent.kind, "", &parent.name, &patch).await?;
    }
    Ok(Duration::ZERO)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::fixtures::claim;

    /// Whether a claim that Karpenter stamped ends up with our hash, in a pool that it stamped `v3` and `1`.
    fn is_restamped(version: &str, hash: &str, drift_reason: Option<&str>) -> bool {
        let stamp = |version: &str, hash: &str| {
            Some(Labels::from([(POOL.version.into(), version.into()), (POOL.hash.into(), hash.into())]))
        };
        let mut pool = NodePool::default();
        pool.metadata.annotations = stamp("v3", "1");
        let parent = Parent::new(Kind::NodePool, POOL, &pool.metadata, pool_annotations(&pool).into());
        let drifted = drift_reason.map(|reason| json!({ "type": DRIFTED, "status": "True", "reason": reason }));
        let mut claim = claim(json!(drifted.as_slice()));
        claim.metadata.annotations = stamp(version, hash);

        let written = parent.annotations_for(&claim);
        assert_eq!(written[POOL.version], VERSION);
        written[POOL.hash] == parent.hash()
    }

    #[test]
    fn a_take_over_neither_starts_nor_hides_drift() {
        assert!(is_restamped("v3", "1", None));
        assert!(is_restamped("v2", "7", None));
        assert!(is_restamped("v3", "1", Some("AMIDrift")));
        assert!(!is_restamped("v3", "2", None));
        assert!(!is_restamped("v2", "7", Some("NodePoolDrifted")));
    }
}
