//! What the controller tells the outside: metrics, logs and probes.

pub mod logs;
mod metrics;
mod repeats;
pub mod server;

pub use metrics::{
    BudgetUse, CloudCall, ClusterView, DisruptionGauges, DrainBlocker, DrainGauges, Metrics, MoveLabels, PdbCounts,
    ProvisioningGauges,
};
pub use repeats::{Phase, Repeats};
