//! Looking things up in the store. Every list is sorted by namespace and name.

use std::sync::Arc;

use kube::ResourceExt;

use super::Store;
use crate::{
    api::{CapacityLimit, EC2NodeClass, NodeClaim, NodePool},
    convert::{ClassRecord, Kind, NodeRecord, PolicyRecord, PoolRecord, Record, lifecycle},
    model::{Pod, PodBudget, PoolPolicies, Storage, Timestamp, keys},
};

/// A function that gives the contents of one variant of [`Record`].
macro_rules! only {
    ($variant:ident) => {
        |record| if let Record::$variant(contents) = record { Some(contents) } else { None }
    };
}
pub(super) use only;

impl Store {
    pub(crate) fn record(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Record> {
        self.table.get(kind, namespace, name).map(|entry| &entry.record)
    }

    pub(crate) fn records(&self, kind: Kind) -> impl Iterator<Item = &Record> {
        self.table.iter(kind).map(|(_, _, entry)| &entry.record)
    }

    pub(crate) fn pool_records(&self) -> impl Iterator<Item = &Arc<PoolRecord>> {
        self.records(Kind::NodePool).filter_map(only!(Pool))
    }

    pub(crate) fn pool_record(&self, name: &str) -> Option<&Arc<PoolRecord>> {
        self.record(Kind::NodePool, "", name).and_then(only!(Pool))
    }

    pub(super) fn class_record(&self, name: &str) -> Option<&Arc<ClassRecord>> {
        self.record(Kind::Ec2NodeClass, "", name).and_then(only!(Class))
    }

    pub fn pools(&self) -> impl Iterator<Item = &Arc<NodePool>> {
        self.pool_records().map(|record| &record.object)
    }

    pub fn pool(&self, name: &str) -> Option<&Arc<NodePool>> {
        self.pool_record(name).map(|record| &record.object)
    }

    pub fn classes(&self) -> impl Iterator<Item = &Arc<EC2NodeClass>> {
        self.records(Kind::Ec2NodeClass).filter_map(only!(Class)).map(|record| &record.object)
    }

    pub fn class(&self, name: &str) -> Option<&Arc<EC2NodeClass>> {
        self.class_record(name).map(|record| &record.object)
    }

    pub fn capacity_limits(&self) -> impl Iterator<Item = &Arc<CapacityLimit>> {
        self.records(Kind::CapacityLimit).filter_map(only!(Limit)).map(|record| &record.object)
    }

    pub(crate) fn policy_records(&self) -> impl Iterator<Item = &Arc<PolicyRecord>> {
        self.records(Kind::DisruptionPolicy).filter_map(only!(Policy))
    }

    /// None for a pool that does not exist.
    pub(crate) fn policies_of(&self, pool: &str) -> PoolPolicies {
        let Some(pool) = self.pool(pool).filter(|_| self.policy_records().next().is_some()) else {
            return PoolPolicies::default();
        };
        let mut labels = pool.labels().clone();
        labels.insert(keys::NODE_POOL.to_owned(), pool.name_any());
        let policies = self.policy_records().map(|record| &record.policy);
        PoolPolicies(policies.filter(|policy| policy.selector.matches(&labels)).cloned().collect())
    }

    pub(crate) fn has_surged_pods(&self) -> bool {
        self.pod_index.surged > 0
    }

    /// The claims that exist, without those that are only assumed.
    pub fn claims(&self) -> impl Iterator<Item = &Arc<NodeClaim>> {
        self.records(Kind::NodeClaim).filter_map(only!(Claim))
    }

    pub(crate) fn claim_count(&self) -> usize {
        self.table.count(Kind::NodeClaim)
    }

    pub fn claim(&self, name: &str) -> Option<&Arc<NodeClaim>> {
        self.record(Kind::NodeClaim, "", name).and_then(only!(Claim))
    }

    pub fn claim_by_provider_id(&self, id: &str) -> Option<&Arc<NodeClaim>> {
        self.claims_by_provider_id.get(id).next()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<NodeRecord>> {
        self.records(Kind::Node).filter_map(only!(Node))
    }

    pub fn node(&self, name: &str) -> Option<&Arc<NodeRecord>> {
        self.record(Kind::Node, "", name).and_then(only!(Node))
    }

    /// The node with this id. If several have it, one that is ready, then the newest.
    pub fn node_by_provider_id(&self, id: &str) -> Option<&Arc<NodeRecord>> {
        self.nodes_by_provider_id.get(id).max_by_key(|node| (node.ready, node.created))
    }

    pub(crate) fn node_of(&self, claim: &NodeClaim) -> Option<&Arc<NodeRecord>> {
        self.node_by_provider_id(lifecycle::provider_id(claim)?)
    }

    /// Those that have no node, whether or not they need one.
    pub(crate) fn unbound_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pod_index.unbound()
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.records(Kind::Pod).filter_map(only!(Pod))
    }

    pub fn pod(&self, namespace: &str, name: &str) -> Option<&Arc<Pod>> {
        self.record(Kind::Pod, namespace, name).and_then(only!(Pod))
    }

    /// The pods that are bound to a node, finished ones included.
    pub fn pods_on(&self, node: &str) -> Vec<Arc<Pod>> {
        self.pod_index.on(node).to_vec()
    }

    /// When a pod other than a DaemonSet's was last seen to bind, finish, begin to terminate or vanish on a node.
    pub fn last_pod_event(&self, node: &str) -> Option<Timestamp> {
        self.pod_index.events.get(node).copied()
    }

    pub fn pod_budgets(&self) -> Vec<Arc<PodBudget>> {
        self.records(Kind::PodDisruptionBudget).filter_map(only!(PodBudget)).cloned().collect()
    }

    pub fn storage(&self) -> Arc<Storage> {
        Arc::clone(&self.storage)
    }

    /// The names of the PersistentVolumes that are attached to a node.
    pub fn attached_volumes(&self, node: &str) -> Vec<String> {
        let attachments = self.records(Kind::VolumeAttachment).filter_map(only!(Attachment));
        let mut volumes: Vec<_> =
            attachments.filter(|one| one.node == node).filter_map(|one| one.volume.clone()).collect();
        volumes.sort();
        volumes
    }
}
