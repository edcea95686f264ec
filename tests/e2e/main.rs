//! The binary against a real control plane, one for each test.

mod harness;

mod api;
mod availability;
#[cfg(feature = "aws")]
mod aws;
mod binding;
mod capacity;
mod chart;
mod devices;
mod disruption;
mod insight;
mod limits;
mod observe;
mod provisioning;
mod takeover;
mod telemetry;
mod tolerations;
mod why;
