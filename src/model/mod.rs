//! What planning needs to know of a cluster, as plain data.

mod catalog;
pub mod keys;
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
pub(crate) use ongoing::{MovePhase, MoveRecord, Pause, Pauses};
pub use outage::*;
pub(crate) use pick::Pick;
pub use pod::*;
pub use pool::*;
pub use selector::*;
pub use snapshot::*;
pub use storage::*;
pub use taint::*;
