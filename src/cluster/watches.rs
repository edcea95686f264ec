//! Keeps the store current: list, watch, and list again when the watch has expired.
//!
//! kube's `watcher` does not say when a broken watch works again, and freshness depends on knowing that.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt};
use kube::api::{WatchEvent, WatchParams};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{ApiError, Cluster, endpoint, lists::visit_all, metadata, now, within};
use crate::{backoff, convert::Kind, model::Phase, state::Change};

/// What a previous leader may have written a moment ago, and a new one must not miss.
const HANDED_OVER: [Kind; 3] = [Kind::NodeClaim, Kind::Node, Kind::NodePool];
/// The server ends each watch after this long, so one that lasts longer has lost its connection.
const WATCH_SECONDS: u32 = 60;
const CONNECTION_SLACK: Duration = Duration::from_secs(10);
/// A resumed watch is trusted once it has had this long to deliver its backlog or to expire.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const MISSING_CRD_PAUSE: Duration = Duration::from_secs(5);

/// How far the watches have come.
pub(super) struct Progress {
    /// Rises when the [`HANDED_OVER`] kinds must be listed again.
    round: watch::Sender<u64>,
    /// The round in which each kind's last complete list began.
    listed: watch::Sender<BTreeMap<Kind, u64>>,
    /// Since when each watch that is not working has not been.
    lagging: Mutex<BTreeMap<Kind, Instant>>,
}

impl Progress {
    pub fn new() -> Self {
        let lagging = Kind::WATCHED.into_iter().map(|kind| (kind, Instant::now())).collect();
        Self { round: watch::Sender::default(), listed: watch::Sender::default(), lagging: Mutex::new(lagging) }
    }

    pub fn lag(&self) -> Option<Duration> {
        self.lagging.lock().values().min().map(Instant::elapsed)
    }

    async fn wait_for_lists(&self, kinds: &[Kind], round: u64) {
        let done = |listed: &BTreeMap<Kind, u64>| kinds.iter().all(|kind| listed.get(kind) >= Some(&round));
        // It fails only once the sender is gone, and `self` holds that.
        let _ = self.listed.subscribe().wait_for(done).await;
    }
}

impl Cluster {
    /// Follows one kind for ever.
    pub async fn watch(self: Arc<Self>, kind: Kind) {
        let mut rounds = self.progress.round.subscribe();
        loop {
            let round = *rounds.borrow_and_update();
            let mut watcher =
                Watcher { cluster: &self, kind, round, version: None, failures: 0, starting: HashSet::new() };
            tokio::select! {
                () = watcher.run() => {}
                _ = rounds.changed(), if HANDED_OVER.contains(&kind) => {}
            }
        }
    }

    /// Returns once every kind has been listed.
    pub async fn synced(&self) {
        self.progress.wait_for_lists(&Kind::WATCHED, 0).await;
    }

    /// Returns once claims, nodes and pools have been listed anew, so that nothing written before the call is missing.
    pub async fn catch_up(&self) {
        self.progress.round.send_modify(|round| *round += 1);
        let round = *self.progress.round.borrow();
        self.progress.wait_for_lists(&HANDED_OVER, round).await;
    }
}

struct Watcher<'a> {
    cluster: &'a Cluster,
    kind: Kind,
    round: u64,
    /// Where to resume; `None` when a list is due.
    version: Option<String>,
    /// In a row.
    failures: u32,
    /// The uids of pods that were seen pending and have not been ready yet.
    starting: HashSet<String>,
}

impl Watcher<'_> {
    async fn run(&mut self) {
        loop {
            let outcome = match self.version.clone() {
                None => self.list().await,
                Some(version) => self.follow(&version).await,
            };
            if let Err(error) = outcome {
                self.note_failure(&error);
                sleep(backoff::jittered(SHORTEST_PAUSE, LONGEST_PAUSE, self.failures)).await;
            }
        }
    }

    async fn list(&mut self) -> Result<(), ApiError> {
        let (cluster, kind, round) = (self.cluster, self.kind, self.round);
        cluster.store().begin_relist(kind);
        self.starting.clear();
        let listed = visit_all(&cluster.client, kind, None, |object| self.absorb(&object)).await;
        self.version = match listed {
            // This CRD is optional, and may be installed later.
            Err(error) if error.is_not_found() && kind == Kind::CapacityLimit => None,
            listed => Some(listed?),
        };
        let swept = {
            let mut store = cluster.store();
            let before = store.revision();
            store.end_relist(kind, now());
            store.revision() != before
        };
        cluster.announce(kind, if swept { Change::Other } else { Change::None });
        self.note_success();
        cluster.progress.listed.send_modify(|listed| {
            listed.insert(kind, round);
        });
        if self.version.is_none() {
            sleep(MISSING_CRD_PAUSE).await;
        }
        Ok(())
    }

    async fn follow(&mut self, version: &str) -> Result<(), ApiError> {
        let request = endpoint(self.kind, "").watch(&WatchParams::default().timeout(WATCH_SECONDS), version)?;
        let events = within(CONNECTION_SLACK, self.cluster.client.request_events::<Value>(request)).await?;
        let mut events = events.boxed();
        if let Ok(ended_early) = timeout(SETTLING_TIME, self.consume(&mut events)).await {
            ended_early?;
            // A server that is shutting down ends every watch at once. One that sent events may only have been too busy.
            let progressed = self.version.as_deref() != Some(version);
            return if progressed { Ok(()) } else { Err(ApiError::Failed("the watch ended at once".to_owned())) };
        }
        self.note_success();
        let limit = Duration::from_secs(WATCH_SECONDS.into()) + CONNECTION_SLACK;
        timeout(limit, self.consume(&mut events)).await.map_err(|_| ApiError::TimedOut(limit))?
    }

    async fn consume<S>(&mut self, events: &mut S) -> Result<(), ApiError>
    where
        S: Stream<Item = kube::Result<WatchEvent<Value>>> + Unpin,
    {
        while let Some(event) = events.next().await {
            let version = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    self.absorb(&object);
                    metadata(&object, "resourceVersion").to_owned()
                }
                WatchEvent::Deleted(object) => {
                    let [namespace, name, uid] = ["namespace", "name", "uid"].map(|field| metadata(&object, field));
                    self.cluster.forget(self.kind, namespace, name, uid);
                    self.starting.remove(uid);
                    metadata(&object, "resourceVersion").to_owned()
                }
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                WatchEvent::Error(status) => {
                    self.version = None;
                    return Err(ApiError::Refused(status));
                }
            };
            self.version = Some(version);
        }
        Ok(())
    }

    fn absorb(&mut self, object: &Value) {
        self.cluster.absorb(self.kind, object);
        if self.kind == Kind::Pod {
            self.time_startup(object);
        }
    }

    fn time_startup(&mut self, object: &Value) {
        let pod = self.cluster.store().pod(metadata(object, "namespace"), metadata(object, "name")).cloned();
        let Some(pod) = pod else { return };
        if pod.phase == Phase::Pending {
            self.starting.insert(pod.uid.clone());
        } else if pod.ready
            && self.starting.remove(&pod.uid)
            && self.cluster.leadership.is_held()
            && let Some(created) = pod.created
        {
            self.cluster.metrics.pod_started(now().duration_since(created).try_into().unwrap_or_default());
        }
    }

    fn note_failure(&mut self, error: &ApiError) {
        self.cluster.progress.lagging.lock().entry(self.kind).or_insert_with(Instant::now);
        // 410 is an expired version, and 504 one that a restored server has not reached.
        if matches!(error.code(), Some(404 | 410 | 504)) {
            self.version = None;
        }
        self.failures = self.failures.saturating_add(1);
        // A single failure is routine: watches expire and connections are recycled.
        if self.failures == 2 {
            let hint = error.is_not_found().then_some("install the CRDs that `headroom crds` prints");
            tracing::error!(controller = "state", kind = self.kind.name(), %error, hint, "could not watch");
        }
    }

    fn note_success(&mut self) {
        if self.failures >= 2 {
            tracing::info!(controller = "state", kind = self.kind.name(), "watching again");
        }
        self.failures = 0;
        let recovered = self.cluster.progress.lagging.lock().remove(&self.kind).is_some();
        if recovered {
            // Work that was put off for want of a fresh store can go ahead.
            self.cluster.poke();
        }
    }
}
