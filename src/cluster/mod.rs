//! The Kubernetes API as the controllers see it: a store that watches keep current, and writes that need the lease.
//!
//! Requests (`get`, `list`, `create`, `patch`, `patch_status`, `delete`, `evict`) are in `requests.rs`.

mod connection;
mod error;
mod events;
mod leader;
mod lists;
mod pace;
mod requests;

pub use self::pace::Pace;
mod wakes;
mod watches;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub use connection::{ConnectError, Connection};
pub use error::{ApiError, within};
pub use events::Subject;
pub use leader::{Election, Leadership};
pub use lists::load;
pub(crate) use lists::{left_out, visit_all};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
pub use wakes::{StoreGuard, Wakes};

use crate::{
    convert::Kind,
    model::Timestamp,
    seam::Seam,
    state::{Store, Topics},
    telemetry::Metrics,
};

/// An API server that cannot answer from its cache reads the whole kind from etcd to fill one page of a list by field,
/// so such lists take turns.
const MOST_SCANS: usize = 2;

pub struct Cluster {
    pub seam: Seam,
    pub leadership: Arc<Leadership>,
    /// Those that are watched.
    pub kinds: Vec<Kind>,
    store: Mutex<Store>,
    subscribers: wakes::Subscribers,
    progress: Mutex<watches::Progress>,
    is_stopping: AtomicBool,
    events: events::Queue,
    pace: Pace,
    scans: Semaphore,
    spending: tokio::sync::Mutex<()>,
    metrics: Arc<Metrics>,
}

impl Cluster {
    /// `pace` limits the controllers' requests.
    pub fn new(seam: Seam, store: Store, leadership: Leadership, pace: Pace, metrics: Arc<Metrics>) -> Arc<Self> {
        let kinds = store.features().kinds();
        Arc::new(Self {
            seam,
            leadership: Arc::new(leadership),
            store: Mutex::new(store),
            subscribers: wakes::Subscribers::default(),
            progress: Mutex::new(watches::Progress::new(&kinds)),
            kinds,
            is_stopping: AtomicBool::new(false),
            events: events::Queue::default(),
            pace,
            scans: Semaphore::new(MOST_SCANS),
            spending: tokio::sync::Mutex::default(),
            metrics,
        })
    }

    pub fn now(&self) -> Timestamp {
        self.seam.clock.now()
    }

    /// Never hold the guard across an await.
    pub fn store(&self) -> StoreGuard<'_> {
        StoreGuard { store: self.store.lock(), subscribers: &self.subscribers }
    }

    /// Held from a snapshot until its claims are assumed, so that two plans never spend the same room under a limit.
    pub async fn spending(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.spending.lock().await
    }

    pub fn wakes(&self, topics: Topics) -> Arc<Wakes> {
        self.subscribers.add(topics)
    }

    /// Returns once something holds that only these topics can change.
    pub async fn until(&self, topics: Topics, holds: impl Fn() -> bool) {
        let wakes = self.wakes(topics);
        while !holds() {
            wakes.news().await;
            wakes.take();
        }
    }

    /// Has the controllers finish what a successor could not.
    pub fn begin_stopping(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.subscribers.announce(Topics::VIEW);
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// For how long some watch has not been working, or the store has been incomplete. It locks the store.
    pub fn lag(&self) -> Option<Duration> {
        let incomplete = self.store().incomplete_since().map(|since| self.seam.clock.since(since));
        self.progress.lock().lag().max(incomplete)
    }

    /// Whether the store can be trusted for a decision that removes something. It locks the store.
    pub fn is_fresh(&self) -> bool {
        self.is_current() && self.store().is_complete()
    }

    /// Whether the store can be trusted for a decision that adds a machine. It locks the store.
    pub fn can_provision(&self) -> bool {
        self.is_current() && self.store().knows_every_machine()
    }

    fn is_current(&self) -> bool {
        self.progress.lock().lag().is_none() && self.leadership.is_held()
    }

    /// Queues an event. The same text about the same object is muted for five minutes.
    pub fn event(&self, about: Subject, warning: bool, reason: &'static str, message: String) {
        self.events.push(about, warning, reason, message, self.now());
    }

    fn absorb(&self, kind: Kind, object: &Value) {
        if let Err(error) = self.store().apply(kind, object, self.now()) {
            let (namespace, name) = (metadata(object, "namespace"), metadata(object, "name"));
            tracing::warn!(controller = "state", kind = kind.name(), namespace, name, %error, "could not read object");
        }
    }

    fn forget(&self, kind: Kind, namespace: &str, name: &str, uid: &str) {
        self.store().delete(kind, namespace, name, uid, self.now());
    }
}

/// A text field of an object's metadata; empty when it is absent.
fn metadata<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

/// The requests for a kind, in one namespace or, with none, across the cluster.
fn endpoint(kind: Kind, namespace: &str) -> kube::core::Request {
    let root = if kind.api_version().contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    kube::core::Request::new(format!("/{root}/{}{scope}/{}", kind.api_version(), kind.plural()))
}
