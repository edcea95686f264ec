//! What planning needs to know of a cluster, as plain data.

mod catalog;
mod history;
pub mod keys;
mod machine;
mod ongoing;
mod outage;
mod pick;
mod pod;
mod policy;
mod pool;
mod replicas;
mod selector;
mod snapshot;
mod storage;
mod taint;

pub use catalog::*;
pub(crate) use history::{History, Roll};
pub use k8s_openapi::jiff::Timestamp;
pub use machine::*;
pub(crate) use ongoing::{MovePhase, MoveRecord, Pause, Pauses};
pub use ongoing::{Ongoing, Renewal};
pub use outage::*;
pub(crate) use pick::Pick;
pub use pod::*;
pub use policy::PoolPolicies;
pub(crate) use policy::{Policy, ResumeRequest, Rollout, Surge, WindowReason};
pub use pool::*;
pub use replicas::{DeploymentFacts, Deployments, SurgeNote};
pub(crate) use replicas::{ReplicaCounts, Replicas, workload_name};
pub use selector::*;
pub use snapshot::*;
pub use storage::*;
pub use taint::*;
