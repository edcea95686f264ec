//! The handles that every controller gets. It holds no state of theirs.

use std::sync::Arc;

use tokio::time::Instant;

use super::guarded_cloud::GuardedCloud;
use crate::{
    cloud::Cloud,
    cluster::{Cluster, StoreGuard},
    model::{Snapshot, Timestamp},
    seam::Seam,
    settings::Settings,
    telemetry::Metrics,
};

pub struct Env {
    pub cluster: Arc<Cluster>,
    pub cloud: Arc<dyn Cloud>,
    pub metrics: Arc<Metrics>,
    pub settings: Settings,
    /// When this term as leader began.
    pub began: Instant,
}

impl Env {
    pub fn new(cluster: Arc<Cluster>, metrics: Arc<Metrics>, settings: Settings) -> Arc<Self> {
        let (cloud, leadership) = (cluster.seam.cloud.clone(), cluster.leadership.clone());
        let cloud = Arc::new(GuardedCloud { cloud, leadership, metrics: metrics.clone() });
        Arc::new(Self { cluster, cloud, metrics, settings, began: Instant::now() })
    }

    pub fn seam(&self) -> &Seam {
        &self.cluster.seam
    }

    pub fn now(&self) -> Timestamp {
        self.cluster.now()
    }

    /// Never hold the guard across an await.
    pub fn store(&self) -> StoreGuard<'_> {
        self.cluster.store()
    }

    /// `None` while nothing may be removed on the store's word.
    pub fn fresh_snapshot(&self) -> Option<Snapshot> {
        self.cluster.is_fresh().then(|| self.store().snapshot(self.now()))
    }
}
