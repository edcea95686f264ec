//! The binary as a user meets it, on files alone: no cluster, no cloud and an empty environment.

mod catalog;
mod commitments;
mod cost;
mod desk;
mod devices;
mod diff;
mod features;
mod input;
mod kubelet;
mod manifests;
mod mistakes;
mod plan;
mod policies;
mod published;
mod replay;
mod shell;
mod status;
mod upkeep;
mod why;
