//! The cloud's API, as one replica reaches it.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{sleep, timeout};

use crate::cloud::sim::reservations;
use crate::cloud::{Fleet, FleetRequest, Health};
use crate::model::Timestamp;
use crate::{
    api::EC2NodeClass,
    cloud::{Cloud, CloudError, Instance, Launch, LaunchRequest, Notice, ResolvedClass, Termination, sim::class},
    world::{
        Shared, World,
        link::{Link, Mishap, Service},
    },
};

/// In milliseconds, each way.
const LATENCY: std::ops::Range<u64> = 50..900;
/// A notice that was received and not acknowledged comes again after this long.
const REDELIVERY: Duration = Duration::from_secs(20);

pub struct Account {
    pub world: Shared,
    pub link: Link,
}

impl Account {
    async fn call<T>(
        &self,
        action: &'static str,
        is_write: bool,
        effect: impl FnOnce(&mut World) -> T + Send,
    ) -> Result<T, CloudError> {
        let [there, back] = [(); 2].map(|()| Duration::from_millis(self.world.lock().random.u64(LATENCY)));
        sleep(there).await;
        let mishap = self.world.lock().mishap(self.link, Service::Cloud, is_write);
        let answer = matches!(mishap, None | Some(Mishap::ReplyLost)).then(|| effect(&mut self.world.lock()));
        sleep(back).await;
        let error = || CloudError { action, code: "Unavailable".to_owned(), message: "a simulated fault".to_owned() };
        answer.filter(|_| mishap.is_none()).ok_or_else(error)
    }
}

#[async_trait]
impl Cloud for Account {
    fn name(&self) -> &'static str {
        "sim"
    }

    async fn resolve(&self, class: &EC2NodeClass) -> Result<ResolvedClass, CloudError> {
        let resolve = |world: &mut World| {
            let subnets = world.fleet.subnets.get_or_insert_with(|| class::subnets(&world.catalog)).clone();
            let (mut status, catalog) = (class::status(class, subnets, world.now()), world.stocked());
            status.capacity_reservations = reservations::statuses(&catalog, world.now());
            ResolvedClass { status, catalog: Some(catalog) }
        };
        self.call("Resolve", false, resolve).await
    }

    async fn release(&self, _class: &EC2NodeClass) -> Result<(), CloudError> {
        self.call("Release", true, |_| ()).await
    }

    async fn launch(&self, request: &LaunchRequest) -> Result<Launch, CloudError> {
        self.launch_fleet(&FleetRequest::single(request)).await.map(Fleet::single)
    }

    fn largest_fleet(&self) -> usize {
        super::LARGEST_FLEET
    }

    async fn launch_fleet(&self, request: &FleetRequest) -> Result<Fleet, CloudError> {
        self.call("Launch", true, |world| world.launch(request)).await
    }

    async fn health(&self) -> Result<Health, CloudError> {
        self.call("Health", false, |world| world.status_checks()).await
    }

    async fn zonal_shifts(&self) -> Result<Vec<(String, Option<Timestamp>)>, CloudError> {
        self.call("ZonalShifts", false, |world| world.faults.zonal_shifts(world.now())).await
    }

    async fn tag_instance(&self, provider_id: &str, _node: Option<&str>, claim: &str) -> Result<(), CloudError> {
        let retag = |world: &mut World| {
            world.change_machine(super::node_name(provider_id), |machine| machine.tag = Some(claim.to_owned()))
        };
        self.call("Tag", true, retag).await
    }

    async fn instances(&self, claim: Option<&str>) -> Result<Vec<Instance>, CloudError> {
        self.call("List", false, |world| world.instances(claim)).await
    }

    async fn terminate(&self, provider_id: &str) -> Result<Termination, CloudError> {
        self.call("Terminate", true, |world| world.terminate(provider_id)).await
    }

    async fn name_instance(&self, _provider_id: &str, _node: &str) -> Result<(), CloudError> {
        Ok(())
    }

    async fn notices(&self) -> Result<Vec<Notice>, CloudError> {
        let posted = self.world.lock().fleet.posted.clone();
        if self.world.lock().fleet.notices.is_empty() {
            posted.notified().await;
        }
        let receive = |world: &mut World| -> Vec<Notice> {
            let now = world.now();
            let visible = world.fleet.notices.values_mut().filter(|(from, _)| *from <= now);
            visible
                .map(|(from, notice)| {
                    *from = now + REDELIVERY;
                    notice.clone()
                })
                .collect()
        };
        let received = self.call("Receive", false, receive).await?;
        if received.is_empty() {
            timeout(REDELIVERY / 4, posted.notified()).await.ok();
        }
        Ok(received)
    }

    async fn acknowledge(&self, notice: &Notice) -> Result<(), CloudError> {
        self.call("Acknowledge", true, |world| drop(world.fleet.notices.remove(&notice.receipt))).await
    }
}
