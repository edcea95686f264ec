//! The Kubernetes API as the controllers see it: a store that watches keep current, and writes that need the lease.
//!
//! Requests (`get`, `list`, `create`, `patch`, `patch_status`, `delete`, `evict`) are in `requests.rs`.

mod connection;
mod error;
mod events;
mod leader;
mod lists;
mod requests;
mod watches;

use std::{num::NonZeroU32, sync::Arc, time::Duration};

pub use connection::{ConnectError, Connection};
pub use error::{ApiError, within};
pub use events::Subject;
pub use leader::{Election, Leadership};
pub use lists::load;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    convert::Kind,
    model::Timestamp,
    state::{Change, Store},
    telemetry::Metrics,
};

/// The wall clock behind every decision.
pub fn now() -> Timestamp {
    Timestamp::now()
}

/// Counters that rise as the store changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub any: u64,
    /// A pod newly needs a node.
    pub new_pending: u64,
    /// The spec of a pool or a CapacityLimit.
    pub limits: u64,
    /// A node, a claim, a pool, a node class, a catalog or an outage.
    pub machines: u64,
}

pub struct Cluster {
    /// It never retries: every caller has a back-off of its own, and a refused eviction is an answer.
    client: kube::Client,
    store: Mutex<Store>,
    changes: watch::Sender<Changes>,
    progress: watches::Progress,
    leadership: Arc<Leadership>,
    events: events::Queue,
    pace: Option<requests::Pace>,
    metrics: Arc<Metrics>,
}

/// How fast the controllers may send requests.
#[derive(Clone, Copy, Debug)]
pub struct RequestRate {
    pub per_second: NonZeroU32,
    pub burst: u32,
}

impl Cluster {
    pub fn new(
        client: kube::Client,
        store: Store,
        leadership: Arc<Leadership>,
        rate: Option<RequestRate>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        Arc::new(Self {
            client,
            store: Mutex::new(store),
            changes: watch::Sender::default(),
            progress: watches::Progress::new(),
            leadership,
            events: events::Queue::default(),
            pace: rate.map(requests::Pace::new),
            metrics,
        })
    }

    /// Never hold the guard across an await.
    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    pub fn changes(&self) -> watch::Receiver<Changes> {
        self.changes.subscribe()
    }

    /// Counts as a change of `machines`, for edits made straight to the store.
    pub fn poke(&self) {
        self.changes.send_modify(|changes| {
            changes.any += 1;
            changes.machines += 1;
        });
    }

    /// For how long some watch has not been working, or the store has been incomplete. It locks the store.
    pub fn lag(&self) -> Option<Duration> {
        let since = self.store().incomplete_since();
        let incomplete = since.map(|since| Duration::try_from(now().duration_since(since)).unwrap_or_default());
        self.progress.lag().max(incomplete)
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
        self.progress.lag().is_none() && self.leadership.is_held()
    }

    /// Queues an event. The same text about the same object is muted for five minutes.
    pub fn event(&self, about: Subject, warning: bool, reason: &'static str, message: String) {
        self.events.push(about, warning, reason, message);
    }

    fn absorb(&self, kind: Kind, object: &Value) {
        let applied = self.store().apply(kind, object, now());
        let change = applied.unwrap_or_else(|error| {
            let (namespace, name) = (metadata(object, "namespace"), metadata(object, "name"));
            tracing::warn!(controller = "state", kind = kind.name(), namespace, name, %error, "could not read object");
            Change::Other
        });
        self.announce(kind, change);
    }

    fn forget(&self, kind: Kind, namespace: &str, name: &str, uid: &str) {
        let change = self.store().delete(kind, namespace, name, uid, now());
        self.announce(kind, change);
    }

    fn announce(&self, kind: Kind, change: Change) {
        if change != Change::None {
            self.changes.send_modify(|changes| {
                changes.any += 1;
                changes.new_pending += u64::from(change == Change::NewPending);
                changes.limits += u64::from(change == Change::Limits);
                changes.machines +=
                    u64::from(matches!(kind, Kind::Node | Kind::NodeClaim | Kind::NodePool | Kind::Ec2NodeClass));
            });
        }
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
