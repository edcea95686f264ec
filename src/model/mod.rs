//! What planning needs to know of a cluster, as plain data.

mod catalog;
pub mod keys;
mod machine;
mod outage;
mod pod;
mod pool;
mod selector;
mod snapshot;
mod storage;
mod taint;

pub use catalog::*;
pub use k8s_openapi::jiff::Timestamp;
pub use machine::*;
pub use outage::*;
pub use pod::*;
pub use pool::*;
pub use selector::*;
pub use snapshot::*;
pub use storage::*;
pub use taint::*;
