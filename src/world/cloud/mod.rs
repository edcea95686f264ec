//! The cloud: instances that boot, fall silent and end, and what they cost.

mod account;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use account::Account;
use tokio::sync::Notify;

use super::api::NODES;
use super::json::annotation;
use super::{
    World,
    agenda::{Job, Key},
    api::CLAIMS,
    json::{items, text},
};
use crate::cloud::sim::reservations;
use crate::cloud::{FleetRequest, Health};
use crate::model::devices::Driver;
use crate::model::{Ailment, CapacityType, Catalog, Reservation};
use crate::{
    api::SubnetStatus, cloud, cloud::Choice, cloud::Instance, cloud::LaunchRequest, cloud::Notice, cloud::NoticeKind,
    cloud::Refusal, cloud::Termination, cloud::sim::class, model::InstanceType, model::Labels, model::OutageKind,
    model::OutageScope, model::Taint, model::Timestamp, model::keys, units::Price,
};

/// In milliseconds: from a launch to the Node, from there to Ready, and from there to devices and lifted taints.
const BOOT: std::ops::Range<u64> = 28_000..34_000;
const NETWORK: std::ops::Range<u64> = 8_000..12_000;
const AGENTS: std::ops::Range<u64> = 3_000..12_000;
/// How long a listing can miss a young instance.
const INVISIBLE: std::ops::Range<u64> = 0..4_000;
/// Small, so that a burst takes several batches.
const LARGEST_FLEET: usize = 8;
const SHUTDOWN: Duration = Duration::from_secs(45);
const SPOT_WARNING: Duration = Duration::from_secs(120);
/// How long before a capacity block ends the cloud takes its instances.
const BLOCK_RECLAIM: Duration = Duration::from_secs(30 * 60);

#[derive(Clone)]
pub struct Machine {
    /// Its `claim` is its batch's id until a claim has recorded it.
    pub instance: Instance,
    /// What the cloud lists it under.
    tag: Option<String>,
    pub instance_type: Arc<InstanceType>,
    pub price: Price,
    /// What its kubelet registers the Node with.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<String>,
    visible: Timestamp,
    /// `None` once it has, and for one that never will. A kubelet does not register twice.
    pub joins: Option<Timestamp>,
    pub ready: Timestamp,
    pub agents: Timestamp,
    /// From when until when its kubelet cannot be heard.
    pub silence: Option<(Timestamp, Timestamp)>,
    /// When it begins to shut down, which also ends its bill.
    pub ending: Option<Timestamp>,
    /// The cloud ends it, not the controller.
    pub is_doomed: bool,
    pub drivers: Vec<Driver>,
    /// Since when it has failed the cloud's status checks.
    pub impaired: Option<Timestamp>,
}

impl Machine {
    /// One that has joined, and is ready.
    pub fn running(instance: Instance, instance_type: Arc<InstanceType>, price: Price, labels: Labels) -> Self {
        let since = instance.launched;
        Self {
            tag: instance.claim.clone(),
            instance,
            instance_type,
            price,
            labels,
            taints: Vec::new(),
            startup_taints: Vec::new(),
            visible: since,
            joins: None,
            ready: since,
            agents: since,
            silence: None,
            ending: None,
            is_doomed: false,
            drivers: Vec::new(),
            impaired: None,
        }
    }

    pub fn is_ending(&self, now: Timestamp) -> bool {
        self.ending.is_some_and(|time| time <= now)
    }

    pub fn has_ended(&self, now: Timestamp) -> bool {
        self.ending.is_some_and(|time| time + SHUTDOWN <= now)
    }

    pub fn silent_since(&self, now: Timestamp) -> Option<Timestamp> {
        let silent = self.silence.filter(|(from, until)| (*from..*until).contains(&now)).map(|(from, _)| from);
        silent.into_iter().chain(self.ending.filter(|time| *time <= now)).min()
    }

    /// The moments at which something about it changes by itself.
    pub fn turning_points(&self) -> impl Iterator<Item = Timestamp> {
        let ends = [self.ending, self.ending.map(|time| time + SHUTDOWN), self.silence.map(|(_, until)| until)];
        [self.joins, Some(self.ready), Some(self.agents)].into_iter().chain(ends).flatten()
    }
}

#[derive(Default)]
pub struct Fleet {
    /// All that there have been, by node name.
    pub machines: BTreeMap<String, Arc<Machine>>,
    /// What each client token gave.
    tokens: BTreeMap<String, cloud::Fleet>,
    /// How many of the machines a recording brought.
    pub adopted: usize,
    /// By workload, the nodes that its pods were on when the recording began, each with how many are still to come.
    pub seats: BTreeMap<Key, Vec<(String, u64)>>,
    /// By receipt, each with the time from which it can be received.
    notices: BTreeMap<String, (Timestamp, Notice)>,
    posted: Arc<Notify>,
    subnets: Option<Vec<SubnetStatus>>,
}

impl Fleet {
    pub fn running(&self, now: Timestamp) -> impl Iterator<Item = (&String, &Arc<Machine>)> {
        self.machines.iter().filter(move |(_, machine)| !machine.is_ending(now))
    }
}

pub fn node_name(provider_id: &str) -> &str {
    provider_id.rsplit('/').next().unwrap_or_default()
}

impl World {
    pub(super) fn machine_of(&self, claim: &serde_json::Value) -> Option<&Arc<Machine>> {
        self.fleet.machines.get(node_name(text(&claim["status"]["providerID"])))
    }

    /// The catalog with what is left of its reservations.
    pub(super) fn stocked(&self) -> Arc<Catalog> {
        let held = self.fleet.machines.values().filter(|machine| !machine.has_ended(self.now()));
        reservations::left(
            &self.catalog,
            held.filter_map(|machine| Some(machine.labels.get(keys::RESERVATION_ID)?.as_str())),
            self.now(),
        )
    }

    /// That of a launch or a machine with these labels, as it was at the start.
    pub(super) fn reservation_of(&self, labels: &Labels) -> Option<&Reservation> {
        let id = labels.get(keys::RESERVATION_ID)?;
        self.catalog.reservations.iter().find(|one| one.id == *id)
    }

    /// When the cloud takes a machine with these labels, if it is in a capacity block.
    pub(super) fn reclaim_time(&self, labels: &Labels) -> Option<Timestamp> {
        self.reservation_of(labels).filter(|one| one.is_block)?.ends?.checked_sub(BLOCK_RECLAIM).ok()
    }

    /// Notes which instance of its batch a claim has taken.
    pub(super) fn note_owner(&mut self, claim: &serde_json::Value) {
        let node = node_name(text(&claim["status"]["providerID"]));
        let Some(machine) = self.fleet.machines.get_mut(node) else { return };
        let (owner, held) = (text(&claim["metadata"]["name"]), machine.instance.claim.clone().unwrap_or_default());
        if held != owner {
            Arc::make_mut(machine).instance.claim = Some(owner.to_owned());
            self.check_handout(node, owner, &held);
        }
    }

    fn launch(&mut self, FleetRequest { each: request, count, .. }: &FleetRequest) -> cloud::Fleet {
        if let Some(known) = self.fleet.tokens.get(&request.token) {
            return known.clone();
        }
        let (mut short, now) = (Vec::new(), self.now());
        let mut choices = request.choices.clone();
        choices.retain(|choice| {
            let scope = self.faults.shortage(&choice.instance_type.name, &choice.zone, request.capacity_type, now);
            short.extend(scope.filter(|scope| !short.contains(*scope)).cloned());
            scope.is_none()
        });
        let open = LaunchRequest { choices, ..request.clone() };
        let (choice, mut refusals) = class::choose(&open);
        let refusal = |scope: OutageScope| Refusal {
            kind: OutageKind::NoCapacity,
            scope,
            code: "InsufficientInstanceCapacity".into(),
            detail: String::new(),
        };
        refusals.extend(short.into_iter().map(refusal));
        let mut instances = Vec::new();
        while let Some(choice) = choice.filter(|_| instances.len() < *count) {
            let is_reserved = request.capacity_type == CapacityType::Reserved;
            if let Some(refusal) = is_reserved.then(|| reservations::refusal(&self.stocked(), request)).flatten() {
                self.check_refused_place(&request.labels);
                refusals.push(refusal);
                break;
            }
            instances.push(self.start(request, choice));
        }
        let launch = cloud::Fleet::Answered { instances, refusals };
        self.fleet.tokens.insert(request.token.clone(), launch.clone());
        launch
    }

    fn start(&mut self, request: &LaunchRequest, Choice { instance_type, zone, price }: &Choice) -> Instance {
        let mut names = (self.fleet.machines.len()..).map(|number| format!("n{number}"));
        let is_free =
            |name: &String| !self.fleet.machines.contains_key(name) && self.objects.named(NODES, name).is_none();
        let (name, now) = (names.find(is_free).unwrap_or_default(), self.now());
        let instance = Instance {
            provider_id: format!("sim:///{zone}/{name}"),
            claim: Some(request.claim.clone()),
            instance_type: instance_type.name.clone(),
            zone: zone.clone(),
            capacity_type: request.capacity_type,
            image_id: class::image_id(&request.class),
            subnet_id: Some(class::subnet_id(zone)),
            security_groups: vec![class::SECURITY_GROUP.to_owned()],
            launched: now,
            going: false,
        };
        let mut labels =
            class::launch_labels(request, self.catalog.labels_of(instance_type, zone, request.capacity_type));
        labels.insert(keys::DO_NOT_SYNC_TAINTS.to_owned(), "true".to_owned());
        let claim = self.objects.named(CLAIMS, &request.claim).or_else(|| {
            self.objects.of_kind(CLAIMS).find(|claim| annotation(claim, keys::LAUNCH_BATCH) == Some(&request.claim))
        });
        let startup_taints = claim.into_iter().flat_map(|claim| items(&claim["spec"]["startupTaints"]));
        let startup_taints = startup_taints.map(|taint| text(&taint["key"]).to_owned()).collect();
        let [boot, network, agents] =
            [BOOT, NETWORK, AGENTS].map(|millis| Duration::from_millis(self.random.u64(millis)));
        let joins = !class::never_joins(&request.class) && !self.faults.keeps_from_joining(&request.pool, now);
        let machine = Machine {
            taints: request.taints.clone(),
            startup_taints,
            visible: self.after(INVISIBLE),
            joins: joins.then_some(now + boot),
            ready: now + boot + network,
            agents: now + boot + network + agents,
            drivers: class::drivers(&request.class),
            ending: self.reclaim_time(&labels).map(|at| at.max(now)),
            ..Machine::running(instance.clone(), instance_type.clone(), *price, labels)
        };
        self.fleet.machines.insert(name.clone(), Arc::new(machine));
        self.agenda.add(Job::Node(name.clone()), now);
        self.count_launch();
        self.check_launch(&name);
        instance
    }

    fn instances(&self, claim: Option<&str>) -> Vec<Instance> {
        let now = self.now();
        let listed = self.fleet.machines.values().filter(|machine| {
            machine.visible <= now && !machine.has_ended(now) && (claim.is_none() || machine.tag.as_deref() == claim)
        });
        let as_listed = |machine: &Arc<Machine>| {
            let is_released = machine
                .labels
                .get(keys::RESERVATION_ID)
                .is_some_and(|id| reservations::has_ended(&self.catalog, id, now));
            let capacity_type = if is_released { CapacityType::OnDemand } else { machine.instance.capacity_type };
            Instance {
                going: machine.is_ending(now),
                claim: machine.tag.clone(),
                capacity_type,
                ..machine.instance.clone()
            }
        };
        listed.map(as_listed).collect()
    }

    fn status_checks(&self) -> Health {
        let failing = self.fleet.running(self.now()).filter_map(|(name, machine)| {
            Some((name.clone(), Ailment::new(Ailment::INSTANCE_STATUS, machine.impaired?)))
        });
        Health { impaired: failing.collect(), ..Health::default() }
    }

    fn terminate(&mut self, provider_id: &str) -> Termination {
        let (name, now) = (node_name(provider_id), self.now());
        match self.fleet.machines.get(name).filter(|machine| machine.visible <= now) {
            None => Termination::NotFound,
            Some(machine) if machine.has_ended(now) => Termination::Done,
            Some(machine) if machine.is_ending(now) => Termination::InProgress,
            Some(_) => {
                self.check_termination(name);
                self.change_machine(name, |machine| machine.ending = Some(now));
                Termination::InProgress
            }
        }
    }

    pub(super) fn change_machine(&mut self, name: &str, change: impl FnOnce(&mut Machine)) {
        if let Some(machine) = self.fleet.machines.get_mut(name) {
            change(Arc::make_mut(machine));
            self.agenda.add(Job::Node(name.to_owned()), self.now());
        }
    }

    /// The cloud ends an instance: at once, or two minutes after a spot notice.
    pub(super) fn take_back(&mut self, name: &str, warns: bool) {
        let now = self.now();
        self.change_machine(name, |machine| {
            (machine.ending, machine.is_doomed) = (Some(if warns { now + SPOT_WARNING } else { now }), true)
        });
        if warns {
            self.notify(NoticeKind::SpotInterrupted, name);
        }
    }

    pub(super) fn notify(&mut self, kind: NoticeKind, name: &str) {
        let (now, receipt) = (self.now(), format!("{name}/{kind:?}"));
        let notice = Notice { kind, instance_ids: vec![name.to_owned()], sent: Some(now), receipt: receipt.clone() };
        self.fleet.notices.insert(receipt, (now, notice));
        self.fleet.posted.notify_waiters();
    }
}
