//! Kubernetes events, sent in the background at a steady pace.

use std::{
    collections::{HashMap, VecDeque},
    hash::BuildHasher,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::{api::Patch, core::Request};
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    ApiError, Cluster,
    requests::{patch_params, post_params},
};
use crate::{
    convert::{Kind, NodeRecord},
    model::{Pod, Timestamp},
};

const COMPONENT: &str = "karpenter";
const MUTE: Duration = Duration::from_secs(300);
/// After this long, a repeated text starts a new event in place of counting up the old one.
const MEMORY: Duration = Duration::from_secs(900);
const LANE_CAPACITY: usize = 10_000;
const GAP: Duration = Duration::from_millis(10);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
const LONGEST_MESSAGE: usize = 1024;
/// Leaves room for a suffix within the 253 characters of a name.
const LONGEST_NAME_STEM: usize = 230;

/// The object that an event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Subject {
    pub fn pod(pod: &Pod) -> Self {
        Self { kind: Kind::Pod, namespace: pod.shape.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() }
    }

    pub fn node(node: &NodeRecord) -> Self {
        Self { kind: Kind::Node, namespace: String::new(), name: node.name.clone(), uid: node.uid.clone() }
    }

    pub fn of(kind: Kind, metadata: &ObjectMeta) -> Self {
        let [namespace, name, uid] =
            [&metadata.namespace, &metadata.name, &metadata.uid].map(|field| field.clone().unwrap_or_default());
        Self { kind, namespace, name, uid }
    }
}

struct Event {
    about: Subject,
    warning: bool,
    reason: &'static str,
    message: String,
    first: Timestamp,
    count: u32,
}

/// The last thing said about one subject for one reason.
struct Said {
    text_hash: u64,
    at: Instant,
    first: Timestamp,
    count: u32,
}

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<Event>,
    /// By the hash of subject and reason, which keeps it small with tens of thousands of pods.
    said: HashMap<u64, Said>,
    pruned: Option<Instant>,
}

impl Backlog {
    /// Queues the event unless it is muted. One that finds no room is not remembered, so it can be offered again.
    fn offer(&mut self, mut event: Event, at: Instant) {
        if self.pruned.is_none_or(|pruned| at.duration_since(pruned) >= MUTE) {
            self.said.retain(|_, said| at.duration_since(said.at) < MEMORY);
            self.pruned = Some(at);
        }
        if self.waiting.len() >= LANE_CAPACITY {
            return;
        }
        let topic = self.topic(&event);
        let text_hash = FxBuildHasher.hash_one((event.warning, &event.message));
        if let Some(said) = self.said.get(&topic).filter(|said| said.text_hash == text_hash) {
            if at.duration_since(said.at) < MUTE {
                return;
            }
            (event.first, event.count) = (said.first, said.count.saturating_add(1));
        }
        self.said.insert(topic, Said { text_hash, at, first: event.first, count: event.count });
        self.waiting.push_back(event);
    }

    fn topic(&self, event: &Event) -> u64 {
        self.said.hasher().hash_one((&event.about, event.reason))
    }
}

#[derive(Default)]
struct Lane {
    backlog: Mutex<Backlog>,
    filled: Notify,
}

/// Three lanes that drain side by side, so that a flood in one holds up neither of the others.
#[derive(Default)]
pub(super) struct Queue {
    pod_warnings: Lane,
    pod_notes: Lane,
    others: Lane,
}

impl Queue {
    pub fn push(&self, about: Subject, warning: bool, reason: &'static str, message: String, now: Timestamp) {
        let lane = match (about.kind, warning) {
            (Kind::Pod, true) => &self.pod_warnings,
            (Kind::Pod, false) => &self.pod_notes,
            _ => &self.others,
        };
        lane.backlog.lock().offer(Event { about, warning, reason, message, first: now, count: 1 }, Instant::now());
        lane.filled.notify_one();
    }
}

impl Cluster {
    /// Sends queued events for ever. The leader runs it.
    pub async fn send_events(self: Arc<Self>) {
        let Queue { pod_warnings, pod_notes, others } = &self.events;
        tokio::join!(self.drain(pod_warnings), self.drain(pod_notes), self.drain(others));
    }

    /// Drops what is queued or muted, which would be out of date in a later term as leader.
    pub fn discard_events(&self) {
        for lane in [&self.events.pod_warnings, &self.events.pod_notes, &self.events.others] {
            *lane.backlog.lock() = Backlog::default();
        }
    }

    async fn drain(&self, lane: &Lane) {
        let mut failing = false;
        loop {
            let next = lane.backlog.lock().waiting.pop_front();
            let Some(event) = next else {
                lane.filled.notified().await;
                continue;
            };
            let mut sent = self.record(&event).await;
            for pause in RETRY_PAUSES {
                if sent.as_ref().is_err_and(|error| matches!(error.code(), None | Some(429 | 500..))) {
                    sleep(pause).await;
                    sent = self.record(&event).await;
                }
            }
            if let (Err(error), false) = (&sent, failing) {
                tracing::warn!(controller = "events", reason = event.reason, %error, "could not record events");
            }
            failing = sent.is_err();
            sleep(GAP).await;
        }
    }

    async fn record(&self, event: &Event) -> Result<(), ApiError> {
        let events = Request::new(format!("/api/v1/namespaces/{}/events", event.namespace()));
        if event.count > 1 {
            let patch = Patch::Merge(json!({ "count": event.count, "lastTimestamp": Time(self.now()) }));
            let request = events.patch(&event.name(), &patch_params(), &patch)?;
            match self.send_unpaced(request).await {
                // Events expire.
                Err(error) if error.is_not_found() => {}
                patched => return patched.map(drop),
            }
        }
        let request = events.create(&post_params(), serde_json::to_vec(&event.to_json(self.now()))?)?;
        match self.send_unpaced(request).await {
            // An earlier try went through after all, or there will be nobody to read it.
            Err(error) if error.is_already_exists() || error.is_namespace_terminating() => Ok(()),
            created => created.map(drop),
        }
    }
}

impl Event {
    /// Events about cluster-scoped objects belong in `default`.
    fn namespace(&self) -> &str {
        if self.about.namespace.is_empty() { "default" } else { &self.about.namespace }
    }

    fn name(&self) -> String {
        let stem: String = self.about.name.chars().take(LONGEST_NAME_STEM).collect();
        format!("{}.{:x}", stem.trim_end_matches(['-', '.']), self.first.as_nanosecond())
    }

    fn to_json(&self, now: Timestamp) -> Value {
        let Subject { kind, namespace, name, uid } = &self.about;
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "namespace": self.namespace(), "name": self.name() },
            "involvedObject": {
                "apiVersion": kind.api_version(), "kind": kind.name(), "namespace": namespace, "name": name, "uid": uid,
            },
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message.chars().take(LONGEST_MESSAGE).collect::<String>(),
            "source": { "component": COMPONENT },
            "reportingComponent": COMPONENT,
            "firstTimestamp": Time(self.first),
            "lastTimestamp": Time(now),
            "count": self.count,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(kind: Kind, name: &str) -> Subject {
        Subject { kind, namespace: String::new(), name: name.to_owned(), uid: name.to_owned() }
    }

    #[test]
    fn a_repeated_text_is_muted_and_a_changed_one_is_not() {
        let (mut backlog, start) = (Backlog::default(), Instant::now());
        for (second, text) in [(0, "limit"), (1, "limit"), (2, "taint"), (3, "limit"), (302, "limit"), (303, "limit")] {
            let (about, message) = (subject(Kind::Pod, "web"), text.to_owned());
            let event = Event {
                about,
                warning: true,
                reason: "FailedScheduling",
                message,
                first: Timestamp::UNIX_EPOCH,
                count: 1,
            };
            backlog.offer(event, start + Duration::from_secs(second));
        }
        let queued: Vec<_> = backlog.waiting.iter().map(|event| (event.message.as_str(), event.count)).collect();
        assert_eq!(queued, [("limit", 1), ("taint", 1), ("limit", 1), ("limit", 2)]);
    }

    #[test]
    fn a_flood_about_pods_is_bounded_and_leaves_room_for_a_pool() {
        let queue = Queue::default();
        for number in 0..LANE_CAPACITY + 5 {
            queue.push(
                subject(Kind::Pod, &number.to_string()),
                true,
                "FailedScheduling",
                String::new(),
                Timestamp::UNIX_EPOCH,
            );
        }
        queue.push(subject(Kind::NodePool, "x86"), true, "LimitsExceeded", String::new(), Timestamp::UNIX_EPOCH);
        assert_eq!(queue.pod_warnings.backlog.lock().waiting.len(), LANE_CAPACITY);
        assert_eq!(queue.others.backlog.lock().waiting.len(), 1);
    }
}
