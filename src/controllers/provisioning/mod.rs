//! Nodes for pending pods: batching, planning, steering, and reports on what still waits.

mod batch;
pub mod pass;
mod report;
pub mod steer;
mod unbound;
mod waiting;

const CONTROLLER: &str = "provisioner";
