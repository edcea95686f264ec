//! Wraps a cloud so that every call is measured, and none that changes anything is made without the lease.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use crate::cloud::{Fleet, FleetRequest, Health};
use crate::model::{Selector, Timestamp};
use crate::{
    api::EC2NodeClass,
    cloud::{Cloud, CloudError, Instance, Launch, LaunchRequest, Notice, ResolvedClass, Termination},
    cluster::{ApiError, Leadership},
    telemetry::{CloudCall, Metrics},
};

pub struct GuardedCloud {
    pub cloud: Arc<dyn Cloud>,
    pub leadership: Arc<Leadership>,
    pub metrics: Arc<Metrics>,
}

impl GuardedCloud {
    /// `call` does nothing until it is awaited. Methods go by Karpenter's names where it has one.
    async fn call<T>(
        &self,
        controller: &'static str,
        method: &'static str,
        call: impl Future<Output = Result<T, CloudError>>,
    ) -> Result<T, CloudError> {
        if !self.leadership.is_held() {
            return Err(CloudError {
                action: method,
                code: "NotLeader".to_owned(),
                message: ApiError::NotLeader.to_string(),
            });
        }
        let started = Instant::now();
        let outcome = call.await;
        let labels = CloudCall { controller, method, provider: self.cloud.name() };
        self.metrics.cloud_called(labels, started.elapsed(), outcome.as_ref().err().map(|error| error.code.as_str()));
        outcome
    }
}

#[async_trait]
impl Cloud for GuardedCloud {
    fn name(&self) -> &'static str {
        self.cloud.name()
    }

    async fn resolve(&self, class: &EC2NodeClass) -> Result<ResolvedClass, CloudError> {
        self.call("nodeclass", "GetInstanceTypes", self.cloud.resolve(class)).await
    }

    async fn resolve_for(&self, class: &EC2NodeClass, pools: &[Selector]) -> Result<ResolvedClass, CloudError> {
        self.call("nodeclass", "GetInstanceTypes", self.cloud.resolve_for(class, pools)).await
    }

    async fn release(&self, class: &EC2NodeClass) -> Result<(), CloudError> {
        self.call("nodeclass", "Release", self.cloud.release(class)).await
    }

    async fn launch(&self, request: &LaunchRequest) -> Result<Launch, CloudError> {
        self.call("nodeclaim.lifecycle", "Create", self.cloud.launch(request)).await
    }

    async fn instances(&self, claim: Option<&str>) -> Result<Vec<Instance>, CloudError> {
        let (controller, method) =
            if claim.is_some() { ("nodeclaim.lifecycle", "Get") } else { ("nodeclaim.garbagecollection", "List") };
        self.call(controller, method, self.cloud.instances(claim)).await
    }

    fn largest_fleet(&self) -> usize {
        self.cloud.largest_fleet()
    }

    async fn launch_fleet(&self, request: &FleetRequest) -> Result<Fleet, CloudError> {
        self.call("nodeclaim.lifecycle", "Create", self.cloud.launch_fleet(request)).await
    }

    async fn instance(&self, provider_id: &str) -> Result<Option<Instance>, CloudError> {
        self.call("nodeclaim.lifecycle", "Get", self.cloud.instance(provider_id)).await
    }

    async fn partition(&self, provider_id: &str) -> Result<Option<u8>, CloudError> {
        self.call("nodeclaim.lifecycle", "Get", self.cloud.partition(provider_id)).await
    }

    async fn health(&self) -> Result<Health, CloudError> {
        self.call("interruption", "GetHealth", self.cloud.health()).await
    }

    async fn zonal_shifts(&self) -> Result<Vec<(String, Option<Timestamp>)>, CloudError> {
        self.call("zonalshift", "GetZonalShifts", self.cloud.zonal_shifts()).await
    }

    async fn tag_instance(&self, provider_id: &str, node: Option<&str>, claim: &str) -> Result<(), CloudError> {
        self.call("nodeclaim.lifecycle", "Tag", self.cloud.tag_instance(provider_id, node, claim)).await
    }

    async fn terminate(&self, provider_id: &str) -> Result<Termination, CloudError> {
        self.call("nodeclaim.lifecycle", "Delete", self.cloud.terminate(provider_id)).await
    }

    async fn name_instance(&self, provider_id: &str, node: &str) -> Result<(), CloudError> {
        self.call("nodeclaim.lifecycle", "Tag", self.cloud.name_instance(provider_id, node)).await
    }

    /// Not timed: it waits for as long as the queue is empty.
    async fn notices(&self) -> Result<Vec<Notice>, CloudError> {
        self.cloud.notices().await
    }

    async fn acknowledge(&self, notice: &Notice) -> Result<(), CloudError> {
        self.call("interruption", "Acknowledge", self.cloud.acknowledge(notice)).await
    }
}
