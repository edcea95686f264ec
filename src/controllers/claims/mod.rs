//! The life of a NodeClaim: its launch, its node's registration, its drain and its end.

mod absence;
pub mod consistency;
pub mod drain;
pub mod garbage;
pub mod health;
pub mod interruption;
pub mod launch;
pub mod node_edits;
pub mod outages;
pub mod register;
pub mod reservations;
pub mod spec;
pub mod startup;
mod tags;
pub mod terminate;
pub mod writes;

/// Karpenter's name for the controller that launches and registers.
const LIFECYCLE: &str = "nodeclaim.lifecycle";
