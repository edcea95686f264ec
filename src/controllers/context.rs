//! What the controllers share during one term as leader.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{batch::nomination_span, node_class::shapes, outages::Outages};
use crate::{cloud::Cloud, cluster::Cluster, model::Pod, settings::Settings, telemetry::Metrics};

pub struct Context {
    pub(super) cluster: Arc<Cluster>,
    pub(super) cloud: Arc<dyn Cloud>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) settings: Settings,
    /// When the node classes were first looked at, which is once the cluster has been listed again.
    pub(super) warm_up_began: OnceLock<Instant>,
    is_stopping: AtomicBool,
    pub(super) outages: Outages,
    pub(super) lessons: shapes::Cache,
    /// Held from a snapshot until its claims are assumed, so that two plans never spend the same room under a limit.
    pub(super) planning: tokio::sync::Mutex<()>,
    /// The assumed claims whose request has not been answered yet.
    pub(super) creating: Mutex<HashSet<String>>,
    /// How many passes have been asked for, and how many of those requests a finished pass had seen when it began.
    requested: watch::Sender<u64>,
    served: watch::Sender<u64>,
    nominations: Mutex<Nominations>,
}

#[derive(Default)]
struct Nominations {
    /// When pods were last placed, by the name of the machine and by that of its claim.
    placed: HashMap<String, Instant>,
    /// The last pass's placements, by the same names.
    pods: HashMap<String, Vec<Arc<Pod>>>,
}

impl Context {
    pub fn new(cluster: Arc<Cluster>, cloud: Arc<dyn Cloud>, metrics: Arc<Metrics>, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            cloud,
            metrics,
            settings,
            warm_up_began: OnceLock::new(),
            is_stopping: AtomicBool::new(false),
            outages: Outages::default(),
            lessons: shapes::Cache::default(),
            planning: tokio::sync::Mutex::default(),
            creating: Mutex::default(),
            requested: watch::Sender::default(),
            served: watch::Sender::default(),
            nominations: Mutex::default(),
        })
    }

    /// Has the controllers finish what a successor could not.
    pub(super) fn begin_stopping(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.cluster.poke();
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Asks for a provisioning pass that does not wait for a batch to close.
    pub(super) fn wake_provisioner(&self) {
        self.requested.send_modify(|requests| *requests += 1);
    }

    /// Asks for a pass, and waits for the end of one that began afterwards. Never await it while holding `planning`.
    pub(super) async fn next_pass(&self) {
        self.wake_provisioner();
        let ticket = *self.requested.borrow();
        let mut served = self.served.subscribe();
        served.wait_for(|served| *served >= ticket).await.ok();
    }

    pub(super) fn pass_requests(&self) -> watch::Receiver<u64> {
        self.requested.subscribe()
    }

    /// A pass that had seen this many requests has placed its pods.
    pub(super) fn serve_requests(&self, requests: u64) {
        self.served.send_replace(requests);
    }

    /// Takes the pods that a pass has placed, by the name of their machine or claim.
    pub(super) fn nominate(&self, pods: HashMap<String, Vec<Arc<Pod>>>) {
        let (mut nominations, now) = (self.nominations.lock(), Instant::now());
        let span = nomination_span(self.settings.batch_max_duration);
        nominations.placed.retain(|_, placed| now - *placed < span);
        nominations.placed.extend(pods.keys().map(|name| (name.clone(), now)));
        nominations.pods = pods;
    }

    /// Whether a recent pass counted on the machine or claim of this name for a pending pod.
    pub(super) fn is_nominated(&self, machine: &str) -> bool {
        let span = nomination_span(self.settings.batch_max_duration);
        self.nominations.lock().placed.get(machine).is_some_and(|placed| placed.elapsed() < span)
    }

    /// The unbound pods that the last pass placed on this claim's machine.
    pub(super) fn nominees(&self, claim: &str) -> Vec<Arc<Pod>> {
        let nominations = self.nominations.lock();
        nominations.pods.get(claim).into_iter().flatten().filter(|pod| pod.node_name.is_none()).cloned().collect()
    }
}
