//! Turns a finished draft into nodes to launch and placements.

pub mod apply;
pub mod choice;
pub mod claims;
