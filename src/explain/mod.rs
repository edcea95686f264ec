//! Turns decisions into words and JSON, so that conditions, events, logs and the command line all say the same.

pub mod cost;
mod disruption;
mod fix;
mod holds;
mod json;
mod limits;
mod outlook;
mod policy;
mod reason;
mod rejection;
mod savings;
mod spelling;
mod startup;
mod status;
pub mod text;
mod upkeep;
mod warnings;

pub use disruption::*;
pub use holds::{Holder, holders};
pub use json::{PlanJson, plan_json, prices_are_estimated, rejections_json};
pub use limits::{idle_limits, limit_message, limit_reason, share, source_kind, tightest};
pub use outlook::{Answer, Outlook, answers};
pub use policy::{SURGE_FORBIDDEN, halt_message, note_message, setback_message};
pub use reason::{Owner, Reason};
use rejection::rejection_message;
pub use rejection::{not_provisioned_message, not_ready_message, pod_message, rejection_name, unbound_message};
pub use savings::{Consolidation, Savings};
pub use spelling::closest;
pub use startup::{StartupObstacle, ailment_message, never_initialized_message, never_registered_message};
pub use status::{RollJson, Scope, Status, status};
pub use upkeep::{Upkeeps, upkeep_message};
pub use warnings::{
    dump_gaps, overlay_conflict_message, policy_warnings, pool_warnings, refused_object, skipped_objects,
    unplanned_devices, unread_setting_message, unsupported_pods,
};
