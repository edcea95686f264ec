//! A snapshot, compiled for the search: groups of pods, offers, machines with room, and topology rules.

pub mod batches;
pub mod custom_labels;
pub mod dimensions;
pub mod disjoint_sets;
pub mod eligibility;
pub mod hosts;
pub mod market;
pub mod offers;
pub mod problem;
pub mod sets;
mod shelves;
pub mod topology;
pub mod volumes;
