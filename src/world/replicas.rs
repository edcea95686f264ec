//! The copies of the real controller that run in the world, and their starts, stops and deaths.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    task::{AbortHandle, JoinSet},
};

use super::{Shared, api, cloud::Account, faults::Fault, link::Link};
use crate::{
    controllers::{Replica, Stopped},
    model::Timestamp,
    seam::Seam,
    settings::Settings,
};

/// In milliseconds, until a killed container runs again.
const RESTART: std::ops::Range<u64> = 500..20_000;
/// How long a replica runs beside its successor: in a rolling update, and when it has been cut off for half that time.
const OVERLAP: Duration = Duration::from_secs(3);
const PARTITION_OVERLAP: Duration = Duration::from_secs(60);

struct Running {
    task: AbortHandle,
    /// When it is to be told to stop, and how.
    stop: Option<(Timestamp, oneshot::Sender<()>)>,
    metrics: Box<dyn Fn() -> String>,
}

pub struct Replicas {
    world: Shared,
    settings: Settings,
    pub tasks: JoinSet<Result<(), Stopped>>,
    running: BTreeMap<Link, Running>,
    next_link: Link,
    next_start: Option<Timestamp>,
}

impl Replicas {
    pub fn new(world: Shared, settings: Settings) -> Self {
        let next_start = Some(world.lock().now());
        Self { world, settings, tasks: JoinSet::new(), running: BTreeMap::new(), next_link: 0, next_start }
    }

    /// The newest replica's page of metrics.
    pub fn metrics(&self) -> String {
        self.running.values().next_back().map(|replica| (replica.metrics)()).unwrap_or_default()
    }

    pub fn inject(&mut self, fault: &Fault) {
        let mut world = self.world.lock();
        let now = world.now();
        let Some((link, (stop, _))) =
            self.running.iter_mut().next_back().and_then(|(link, replica)| Some((*link, replica.stop.as_mut()?)))
        else {
            return;
        };
        match fault {
            // Without an election, two must never run at once.
            Fault::Handover {} | Fault::Partition {} if self.settings.disable_leader_election => {
                (*stop, self.next_start) = (now, Some(now + OVERLAP))
            }
            Fault::Handover {} => (*stop, self.next_start) = (now + OVERLAP, Some(now)),
            Fault::Partition {} => {
                (*stop, self.next_start) = (now + PARTITION_OVERLAP, Some(now));
                world.faults.cut = Some((link, now + PARTITION_OVERLAP / 2));
            }
            _ => {}
        }
    }

    /// Does what is due, and says when more will be.
    pub fn tend(&mut self) -> Option<Timestamp> {
        let mut world = self.world.lock();
        let now = world.now();
        for (link, replica) in self
            .running
            .extract_if(.., |link, replica| world.faults.dead.contains(link) || replica.task.is_finished())
            .collect::<Vec<_>>()
        {
            replica.task.abort();
            if !world.faults.dead.insert(link) {
                world.timeline.note("the controller is killed".to_owned());
            }
        }
        let stays = |replica: &Running| replica.stop.as_ref().is_some_and(|(time, _)| *time == Timestamp::MAX);
        if self.next_start.is_none() && !self.running.values().any(stays) {
            self.next_start = Some(world.after(RESTART));
        }
        drop(world);
        for (_, order) in self.running.values_mut().filter_map(|replica| replica.stop.take_if(|(time, _)| *time <= now))
        {
            order.send(()).ok();
        }
        if self.next_start.take_if(|time| *time <= now).is_some() {
            self.start();
        }
        self.running.values().filter_map(|replica| Some(replica.stop.as_ref()?.0)).chain(self.next_start).min()
    }

    fn start(&mut self) {
        let (link, world) = (self.next_link, self.world.clone());
        self.next_link += 1;
        let (clock, random, catalog) = {
            let mut world = world.lock();
            (world.clock, Mutex::new(world.random.fork()), world.catalog.clone())
        };
        let seam =
            Seam { clock, random, client: api::client(world.clone(), link), cloud: Arc::new(Account { world, link }) };
        let mut replica = Replica::start(seam, self.settings.clone(), catalog, "kube-system");
        let (exporter, (order, ordered)) = (replica.exporter(), oneshot::channel());
        let task = self.tasks.spawn(async move {
            tokio::select! {
                biased;
                _ = ordered => {}
                outcome = replica.work() => outcome?,
            }
            replica.stop().await;
            Ok(())
        });
        let metrics = Box::new(move || exporter().unwrap_or_default());
        self.running.insert(link, Running { task, stop: Some((Timestamp::MAX, order)), metrics });
    }
}
