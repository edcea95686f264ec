//! Open watches, the events that one can be resumed from, and lists that are being paged through.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use crate::world::World;

/// Events kept of each kind.
const HISTORY: usize = 500;
const DELIVERY: Duration = Duration::from_millis(2);

/// A line of a watch and when it arrives. `None` breaks the connection.
pub type Delivery = (Instant, Option<String>);

struct Watch {
    plural: &'static str,
    from: u64,
    lines: mpsc::UnboundedSender<Delivery>,
}

#[derive(Default)]
struct History {
    events: VecDeque<(u64, &'static str, Arc<Value>)>,
    /// The latest version that has been forgotten.
    compacted: u64,
}

#[derive(Default)]
pub struct Connections {
    opened: u64,
    watches: BTreeMap<u64, Watch>,
    history: BTreeMap<&'static str, History>,
    /// By continue token, a list's version and what is left of it.
    pub(super) pages: BTreeMap<String, (u64, Vec<Arc<Value>>)>,
}

fn line(type_: &str, object: &Value) -> Option<String> {
    Some(format!("{{\"type\":\"{type_}\",\"object\":{object}}}\n"))
}

impl World {
    fn arrival(&self, plural: &str) -> Instant {
        Instant::now() + DELIVERY + self.faults.watch_delay(plural, self.now())
    }

    pub(super) fn publish(&mut self, plural: &'static str, type_: &'static str, object: &Arc<Value>) {
        let (revision, arrival) = (self.objects.revision, self.arrival(plural));
        // A watch from a version that is still to come waits for it in silence, as after a restore of etcd.
        for watch in self.connections.watches.values().filter(|watch| watch.plural == plural && watch.from < revision) {
            watch.lines.send((arrival, line(type_, object))).ok();
        }
        let history = self.connections.history.entry(plural).or_default();
        history.events.push_back((revision, type_, object.clone()));
        if history.events.len() > HISTORY {
            history.compacted = history.events.pop_front().map_or(0, |(revision, ..)| revision);
        }
    }

    pub(super) fn open_watch(&mut self, plural: &'static str, from: u64) -> (u64, mpsc::UnboundedReceiver<Delivery>) {
        let ((lines, receiver), arrival) = (mpsc::unbounded_channel(), self.arrival(plural));
        let connections = &mut self.connections;
        let history = connections.history.entry(plural).or_default();
        connections.opened += 1;
        if from < history.compacted {
            let expired = json!({ "status": "Failure", "reason": "Expired", "code": 410 });
            lines.send((Instant::now(), line("ERROR", &expired))).ok();
        } else {
            let missed = history.events.range(history.events.partition_point(|(revision, ..)| *revision <= from)..);
            missed.for_each(|(_, type_, object)| drop(lines.send((arrival, line(type_, object)))));
            connections.watches.retain(|_, watch| !watch.lines.is_closed());
            connections.watches.insert(connections.opened, Watch { plural, from, lines });
        }
        (connections.opened, receiver)
    }

    /// Ends a watch whose time is up.
    pub(super) fn close_watch(&mut self, id: u64) {
        let revision = self.objects.revision;
        if let Some(watch) = self.connections.watches.remove(&id).filter(|watch| watch.from <= revision) {
            let bookmark =
                json!({ "apiVersion": "", "kind": "", "metadata": { "resourceVersion": revision.to_string() } });
            watch.lines.send((Instant::now(), line("BOOKMARK", &bookmark))).ok();
        }
    }

    /// With `compacts`, no watch can be resumed.
    pub(in crate::world) fn break_watches(&mut self, compacts: bool) {
        for watch in std::mem::take(&mut self.connections.watches).into_values() {
            watch.lines.send((Instant::now(), None)).ok();
        }
        if compacts {
            self.connections.pages.clear();
            for history in self.connections.history.values_mut() {
                *history = History { events: VecDeque::new(), compacted: self.objects.revision };
            }
        }
    }
}
