//! Follows a cluster, read-only, and writes down what a replay needs: what people asked for, not what came of it.

mod essence;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher, watcher::Event},
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::{
    cluster::{self, ApiError},
    convert::{self, Kind},
    input,
    model::{Timestamp, keys},
};

/// In an order in which each can be applied.
const KINDS: [Kind; 25] = [
    Kind::Namespace,
    Kind::PriorityClass,
    Kind::RuntimeClass,
    Kind::StorageClass,
    Kind::PersistentVolume,
    Kind::PersistentVolumeClaim,
    Kind::DeviceClass,
    Kind::ResourceClaimTemplate,
    Kind::ResourceClaim,
    Kind::Ec2NodeClass,
    Kind::NodePool,
    Kind::NodeOverlay,
    Kind::CapacityLimit,
    Kind::Commitment,
    Kind::DisruptionPolicy,
    Kind::Node,
    Kind::PodDisruptionBudget,
    Kind::DaemonSet,
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::ReplicaSet,
    Kind::Job,
    Kind::Pod,
    Kind::PodTemplate,
    Kind::CapacityBuffer,
];

/// A quiet cluster gets a line this often, so that a recording that is cut short still has its length.
const HEARTBEAT: Duration = Duration::from_secs(60);

type Id = (Kind, String, String);

pub struct Recorder {
    start: Instant,
    /// Each object as it was last written down.
    known: BTreeMap<Id, Value>,
    /// For each kind that is being listed anew, the objects that have not turned up yet.
    unseen: BTreeMap<Kind, BTreeSet<Id>>,
    events: SelectAll<BoxStream<'static, (Kind, watcher::Result<Event<DynamicObject>>)>>,
    lines: String,
    warned: BTreeSet<String>,
    warn: fn(&str),
}

impl Recorder {
    /// Writes down the cluster as it is, with its nodes and which workloads each of them runs.
    pub async fn start(client: &kube::Client, warn: fn(&str)) -> Result<Self, ApiError> {
        let (known, unseen, warned) = Default::default();
        let mut recorder = Self {
            start: Instant::now(),
            known,
            unseen,
            events: stream::select_all([]),
            lines: String::new(),
            warned,
            warn,
        };
        let (mut present, mut seats) = (Vec::new(), BTreeMap::<String, BTreeMap<String, u32>>::new());
        for kind in KINDS {
            let note = |object: Value| {
                if let Some((node, workload)) = (kind == Kind::Pod).then(|| seat(&object)).flatten() {
                    *seats.entry(node).or_default().entry(workload).or_default() += 1;
                }
                present
                    .extend(essence::of(kind, &object, Timestamp::now()).map(|essence| (id(kind, &object), essence)));
            };
            match cluster::visit_all(client, kind, None, note).await {
                Ok(_) => recorder.events.push(follow(client, kind)),
                Err(error) if error.is_not_found() => {}
                Err(error) if error.code() == Some(403) && !matches!(kind, Kind::Pod | Kind::Node | Kind::NodePool) => {
                    warn(&cluster::left_out(&[kind]))
                }
                Err(error) => return Err(error),
            }
        }
        for (id, mut object) in present {
            if id.0 == Kind::Node {
                object["metadata"]["annotations"][keys::RECORDED_PODS] =
                    json!(json!(seats.remove(&id.2).unwrap_or_default()).to_string());
            }
            recorder.set(0.0, id, Some(object));
        }
        recorder.known.retain(|(kind, ..), object| *kind != Kind::Node || !is_managed(object));
        recorder.start = Instant::now();
        Ok(recorder)
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn take_lines(&mut self) -> String {
        std::mem::take(&mut self.lines)
    }

    pub fn mark_time(&mut self) {
        self.lines += &format!("{{\"at\":{}}}\n", self.at());
    }

    /// Waits for one event. It loses none if it is dropped.
    pub async fn advance(&mut self) {
        let Ok(Some((kind, event))) = timeout(HEARTBEAT, self.events.next()).await else { return self.mark_time() };
        match event {
            Ok(Event::Init) => {
                drop(self.unseen.insert(kind, self.known.keys().filter(|id| id.0 == kind).cloned().collect()))
            }
            Ok(Event::InitDone) => {
                self.unseen.remove(&kind).into_iter().flatten().for_each(|id| self.set(self.at(), id, None))
            }
            Ok(Event::Delete(object)) => self.set(self.at(), id(kind, &json!({ "metadata": object.metadata })), None),
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let object = json!(object);
                let id = id(kind, &object);
                if let Some(unseen) = self.unseen.get_mut(&kind) {
                    unseen.remove(&id);
                }
                // From here on the pools' nodes are the replay's to decide, and the others only come and go.
                if kind != Kind::Node || !(is_managed(&object) || self.known.contains_key(&id)) {
                    self.set(self.at(), id, essence::of(kind, &object, Timestamp::now()));
                }
            }
            Err(error) => {
                self.warn_once("a watch broke; what it misses is written down once it is back".to_owned(), &error)
            }
        }
    }

    fn at(&self) -> f64 {
        self.start.elapsed().as_millis() as f64 / 1000.0
    }

    fn warn_once(&mut self, subject: String, cause: &dyn std::fmt::Display) {
        if !self.warned.contains(&subject) {
            (self.warn)(&format!("{subject}: {cause}"));
            self.warned.insert(subject);
        }
    }

    fn set(&mut self, at: f64, id: Id, new: Option<Value>) {
        let reference = |object: &Value| json!({ "kind": object["kind"], "name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"] });
        let (action, body) = match (self.known.get(&id), &new) {
            (old, new) if old == new.as_ref() => return,
            (Some(old), Some(new)) if differs_only_in_replicas(old, new) => {
                let mut scale = reference(new);
                scale["replicas"] = new["spec"]["replicas"].clone();
                ("scale", scale)
            }
            (_, Some(new)) => match input::whole_objects(new.clone(), "as recorded") {
                Ok(_) => ("apply", new.clone()),
                Err(error) => return self.warn_once(format!("left out {} {}", id.0.name(), id.2), &error),
            },
            (old, None) => ("delete", old.map(reference).unwrap_or_default()),
        };
        self.lines += &format!("{{\"at\":{at},\"{action}\":{body}}}\n");
        match new {
            Some(new) => self.known.insert(id, new),
            None => self.known.remove(&id),
        };
    }
}

fn follow(client: &kube::Client, kind: Kind) -> BoxStream<'static, (Kind, watcher::Result<Event<DynamicObject>>)> {
    let (group, version) = kind.api_version().split_once('/').unwrap_or(("", kind.api_version()));
    let resource =
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind.name()), kind.plural());
    watcher(Api::all_with(client.clone(), &resource), watcher::Config::default())
        .default_backoff()
        .map(move |event| (kind, event))
        .boxed()
}

fn id(kind: Kind, object: &Value) -> Id {
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default().to_owned();
    (kind, field("namespace"), field("name"))
}

fn is_managed(node: &Value) -> bool {
    node["metadata"]["labels"][keys::NODE_POOL].is_string()
}

fn differs_only_in_replicas(old: &Value, new: &Value) -> bool {
    let mut scaled = old.clone();
    let is_scalable = ["Deployment", "ReplicaSet", "StatefulSet"].iter().any(|kind| old["kind"] == *kind);
    is_scalable && {
        scaled["spec"]["replicas"] = new["spec"]["replicas"].clone();
        scaled == *new
    }
}

/// A running pod's node, and the recorded object that stands for it, as `Kind/namespace/name`.
fn seat(object: &Value) -> Option<(String, String)> {
    let pod = convert::pod(object).ok().filter(|pod| pod.is_reschedulable())?;
    let (kind, name) = match pod.shape.controller() {
        Some((kind, name)) if essence::MAKERS.contains(&kind) => (kind, name),
        Some(_) => ("ReplicaSet", pod.name.as_str()),
        None => ("Pod", pod.name.as_str()),
    };
    Some((pod.node_name.clone()?, format!("{kind}/{}/{name}", pod.shape.namespace)))
}
