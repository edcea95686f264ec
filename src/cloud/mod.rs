//! The cloud, as the controllers see it.

#[cfg(feature = "aws")]
pub mod aws;
pub mod ec2;
mod reservation;
pub mod sim;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use crate::model::{Ailment, Selector};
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

impl CloudError {
    /// The code of a reply that leaves out, without a word, the instance that was asked for. The cloud may have
    /// forgotten it long after its end, or have lost sight of its zone.
    pub(crate) const OMITTED: &str = "InstanceOmitted";

    pub(crate) fn is_omission(&self) -> bool {
        self.code == Self::OMITTED
    }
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

/// One call for the instances of several like claims.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FleetRequest {
    /// Its `claim` is the tag that all of them get.
    pub(crate) each: LaunchRequest,
    pub(crate) count: usize,
    /// The choices' prices are the operator's, so their order counts and the cloud's prices do not.
    #[cfg_attr(
        not(feature = "aws"),
        expect(dead_code, reason = "the simulated cloud goes by the choices' prices anyway")
    )]
    pub(crate) is_ranked: bool,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fleet {
    /// All that the token has launched, which may be fewer than were asked for, or none.
    Answered { instances: Vec<Instance>, refusals: Vec<Refusal> },
    /// See [`Launch::TokenInUse`].
    TokenInUse,
}

impl FleetRequest {
    pub(crate) fn single(request: &LaunchRequest) -> Self {
        Self { each: request.clone(), count: 1, is_ranked: false }
    }
}

impl From<Launch> for Fleet {
    fn from(launch: Launch) -> Self {
        match launch {
            Launch::Started { instance, refusals } => Self::Answered { instances: vec![instance], refusals },
            Launch::Refused(refusals) => Self::Answered { instances: Vec::new(), refusals },
            Launch::TokenInUse => Self::TokenInUse,
        }
    }
}

impl Fleet {
    /// For a request of one.
    pub(crate) fn single(self) -> Launch {
        match self {
            Self::Answered { mut instances, refusals } => match instances.pop() {
                Some(instance) => Launch::Started { instance, refusals },
                None => Launch::Refused(refusals),
            },
            Self::TokenInUse => Launch::TokenInUse,
        }
    }
}

/// How one of the controller's calls went when it was tried.
#[cfg(feature = "aws")]
#[derive(Debug)]
pub(crate) struct Access {
    pub action: &'static str,
    /// What is lost without it. `None` is that nodes cannot be launched or given back.
    pub loss: Option<&'static str>,
    pub error: Option<CloudError>,
}

/// What the cloud's own checks say of instances, by the last segment of their provider ids. Most are strangers'.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Health {
    pub(crate) impaired: BTreeMap<String, Ailment>,
    /// Those that are due to be rebooted, stopped or retired.
    pub(crate) scheduled: Vec<String>,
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
    /// The owner of an interruptible reservation is taking it back.
    ReservationInterrupted,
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

    /// The same, for a cloud that tries a launch out. `pools` holds what each of the class's pools allows.
    async fn resolve_for(&self, class: &EC2NodeClass, _pools: &[Selector]) -> Result<ResolvedClass, CloudError> {
        self.resolve(class).await
    }

    /// Deletes what a class owns, once no claim uses it.
    async fn release(&self, class: &EC2NodeClass) -> Result<(), CloudError>;

    /// After an error, the same token must be sent again.
    async fn launch(&self, request: &LaunchRequest) -> Result<Launch, CloudError>;

    /// This cluster's instances that are not terminated, all of them or an error; or only those tagged with `claim`.
    /// A young instance may be missing.
    async fn instances(&self, claim: Option<&str>) -> Result<Vec<Instance>, CloudError>;

    /// How many instances [`Self::launch_fleet`] takes.
    fn largest_fleet(&self) -> usize {
        1
    }

    /// After an error, the same token and count must be sent again.
    async fn launch_fleet(&self, request: &FleetRequest) -> Result<Fleet, CloudError> {
        self.launch(&request.each).await.map(Fleet::from)
    }

    /// Unlike a listing, it fails rather than miss an instance in a zone that is disrupted. A young one may be missing.
    /// It may fail in the same way for one that ended long ago.
    async fn instance(&self, provider_id: &str) -> Result<Option<Instance>, CloudError> {
        Ok(self.instances(None).await?.into_iter().find(|instance| instance.provider_id == provider_id))
    }

    /// The partition of its placement group that the cloud has put an instance in, once it says.
    async fn partition(&self, _provider_id: &str) -> Result<Option<u8>, CloudError> {
        Ok(Some(1))
    }

    async fn health(&self) -> Result<Health, CloudError> {
        Ok(Health::default())
    }

    /// The zones that the cluster is shifted away from, by id or name, each with the end of its shift if it has one.
    async fn zonal_shifts(&self) -> Result<Vec<(String, Option<Timestamp>)>, CloudError> {
        Ok(Vec::new())
    }

    async fn terminate(&self, provider_id: &str) -> Result<Termination, CloudError>;

    /// Gives an instance its node's name, for people who look at the cloud's console.
    async fn name_instance(&self, provider_id: &str, node: &str) -> Result<(), CloudError>;

    /// Also gives it the tag of its own claim, in place of its batch's. It may have no node yet.
    async fn tag_instance(&self, provider_id: &str, node: Option<&str>, _claim: &str) -> Result<(), CloudError> {
        let Some(node) = node else { return Ok(()) };
        self.name_instance(provider_id, node).await
    }

    /// Waits for the next notices. Never returns when there is no queue.
    async fn notices(&self) -> Result<Vec<Notice>, CloudError>;

    async fn acknowledge(&self, notice: &Notice) -> Result<(), CloudError>;

    /// Does what the back end needs of a leader, until it is dropped.
    async fn attend(&self) {
        std::future::pending().await
    }
}
