//! What planning needs to know of a cluster, as plain data.

mod catalog;
mod history;
pub mod keys;
mod policy;
mod replicas;
mod machine;
mod ongoing;
mod outage;
mod pick;
mod pod;
mod pool;
mod selector;
mod snapshot;
mod storage;
mod taint;

pub use catalog::*;
pub use k8s_openapi::jiff::Timestamp;
pub use machine::*;
pub use ongoing::Ongoing;
pub(crate) use ongoing::{MovePhase, MoveRecord, Pause, Pauses, Renewal};
pub use outage::*;
pub(crate) use pick::Pick;
pub use pod::*;
pub(crate) use history::{History, Roll};
pub use policy::PoolPolicies;
pub(crate) use policy::{Policy, ResumeRequest, Rollout, Surge, WindowReason};
pub use replicas::{DeploymentFacts, Deployments, SurgeNote};
pub(crate) use replicas::{ReplicaCounts, Replicas, workload_name};
pub use pool::*;
pub use selector::*;
pub use snapshot::*;
pub use storage::*;
pub use taint::*;
