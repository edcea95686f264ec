//! The binary against a real control plane, one for each test.

mod harness;

mod api;
mod availability;
#[cfg(feature = "aws")]
mod aws;
mod binding;
mod chart;
mod disruption;
mod limits;
mod observe;
mod provisioning;
mod takeover;
mod telemetry;
mod why;
