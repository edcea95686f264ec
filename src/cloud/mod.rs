//! The cloud, as the controllers see it.

#[cfg(feature = "aws")]
pub mod aws;
pub mod ec2;
pub mod sim;

use std::sync::Arc;

use async_trait::async_trait;

use crate::{
    api::{EC2NodeClass, EC2NodeClassStatus},
    model::{CapacityType, Catalog, InstanceType, Labels, OutageKind, OutageScope, Taint, Timestamp},
    units::{Price, Resources},
};

/// A call that failed or got no answer. Its effect is unknown, and it is safe to repeat.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{action} failed with {code}: {message}")]
pub struct CloudError {
    pub action: &'static str,
    pub code: String,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct ResolvedClass {
    /// Its conditions are the inputs of `Ready`, without `Ready` itself.
    pub status: EC2NodeClassStatus,
    /// `None` while the class cannot launch.
    pub catalog: Option<Arc<Catalog>>,
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub instance_type: Arc<InstanceType>,
    pub zone: String,
    pub price: Price,
}

#[derive(Clone, Debug)]
pub struct LaunchRequest {
    pub claim: String,
    pub pool: String,
    /// With its resolved status.
    pub class: Arc<EC2NodeClass>,
    /// The same token never launches twice.
    pub token: String,
    /// An earlier process may have sent the token, so only the cloud's verdict on the token itself can spend it.
    pub in_doubt: bool,
    pub capacity_type: CapacityType,
    /// Never empty. Cheapest first, and the expected zone first among equals.
    pub choices: Vec<Choice>,
    /// Those that hold whichever choice is taken.
    pub labels: Labels,
    /// Its taints and startup taints. The cloud adds the unregistered taint.
    pub taints: Vec<Taint>,
    pub requests: Resources,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub provider_id: String,
    /// The claim that it is tagged with.
    pub claim: Option<String>,
    pub instance_type: String,
    pub zone: String,
    pub capacity_type: CapacityType,
    pub image_id: String,
    pub subnet_id: Option<String>,
    /// Empty when the cloud did not say.
    pub security_groups: Vec<String>,
    pub launched: Timestamp,
    /// Shutting down, stopping or stopped.
    pub going: bool,
}

/// The cloud's word that some offerings cannot be had.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub kind: OutageKind,
    pub scope: OutageScope,
    pub code: String,
    pub detail: String,
}

#[derive(Clone, Debug)]
pub enum Launch {
    /// The cloud may have been refused other choices on the way.
    Started { instance: Instance, refusals: Vec<Refusal> },
    /// Nothing was launched, and the token is spent. Without refusals (throttling, say), a new token may succeed.
    Refused(Vec<Refusal>),
    /// An earlier request may have reached the cloud with this token, so an instance may exist.
    TokenInUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    InProgress,
    Done,
    /// The cloud does not know the id, which proves nothing about a young instance.
    NotFound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    SpotInterrupted,
    RebalanceRecommendation,
    ScheduledChange,
    InstanceStopped,
    InstanceTerminated,
    /// Malformed, or of no concern.
    NoOp,
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub kind: NoticeKind,
    /// The last segment of each provider id. Most belong to strangers.
    pub instance_ids: Vec<String>,
    pub sent: Option<Timestamp>,
    pub receipt: String,
}

#[async_trait]
pub trait Cloud: Send + Sync {
    fn name(&self) -> &'static str;

    /// Looks up what the class selects, and creates what it owns. An error leaves the last good result in force.
    /// The class must have passed validation: an empty selector term, for one, would match everything.
    async fn resolve(&self, class: &EC2NodeClass) -> Result<ResolvedClass, CloudError>;

    /// Deletes what a class owns, once no claim uses it.
    async fn release(&self, class: &EC2NodeClass) -> Result<(), CloudError>;

    /// After an error, the same token must be sent again.
    async fn launch(&self, request: &LaunchRequest) -> Result<Launch, CloudError>;

    /// This cluster's instances that are not terminated, all of them or an error; or only those tagged with `claim`.
    /// A young instance may be missing.
    async fn instances(&self, claim: Option<&str>) -> Result<Vec<Instance>, CloudError>;

    async fn terminate(&self, provider_id: &str) -> Result<Termination, CloudError>;

    /// Gives an instance its node's name, for people who look at the cloud's console.
    async fn name_instance(&self, provider_id: &str, node: &str) -> Result<(), CloudError>;

    /// Waits for the next notices. Never returns when there is no queue.
    async fn notices(&self) -> Result<Vec<Notice>, CloudError>;

    async fn acknowledge(&self, notice: &Notice) -> Result<(), CloudError>;

    /// Does what the back end needs of a leader, until it is dropped.
    async fn attend(&self) {
        std::future::pending().await
    }
}
