//! A move: machines to remove, and what to launch first.

use std::sync::Arc;

use super::survey::Candidate;
use crate::{
    model::{DisruptionReason, MachineFacts},
    scheduling::{NewNode, Placement, Relocation},
    units::Price,
};

/// What consolidation may do. A move that evicts pods must save more than both minimums.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    /// Of the price of the machines that go.
    pub min_saving_percent: f64,
    pub min_hourly_saving: Price,
    pub spot_to_spot: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { min_saving_percent: 5.0, min_hourly_saving: Price::from_dollars(0.005), spot_to_spot: false }
    }
}

#[derive(Clone, Debug)]
pub struct Move {
    pub reason: DisruptionReason,
    pub machines: Vec<Arc<MachineFacts>>,
    pub replacements: Vec<NewNode>,
    /// The pods that go to machines which are already there, in the snapshot that the move was planned on.
    pub placements: Vec<Placement>,
    /// The pods that need a new place. DaemonSets' do not.
    pub evictions: usize,
    /// At the expected offerings. Negative when drifted machines give way to dearer ones.
    pub saving: Price,
    /// The replacements must cost less than this together. Only consolidation has one.
    pub ceiling: Option<Price>,
}

impl Move {
    /// Removes the machines without a thought for where their pods go.
    pub(super) fn removing(reason: DisruptionReason, set: &[&Candidate<'_>]) -> Self {
        let mut machines: Vec<_> = set.iter().map(|candidate| Arc::clone(&candidate.machine.facts)).collect();
        machines.sort_by(|a, b| a.name.cmp(&b.name));
        Self {
            reason,
            machines,
            replacements: Vec::new(),
            placements: Vec::new(),
            evictions: set.iter().map(|candidate| candidate.evictions).sum(),
            saving: set.iter().map(|candidate| candidate.price()).sum(),
            ceiling: None,
        }
    }

    pub(super) fn relocating(reason: DisruptionReason, set: &[&Candidate<'_>], relocation: Relocation) -> Self {
        let removal = Self::removing(reason, set);
        let saving = removal.saving - relocation.nodes.iter().map(|node| node.price).sum::<Price>();
        Self { replacements: relocation.nodes, placements: relocation.existing, saving, ..removal }
    }

    /// Whether it counts on room elsewhere. Two such moves could count on the same room, so they take turns.
    pub fn needs_room(&self) -> bool {
        self.reason != DisruptionReason::Empty && self.evictions > 0
    }

    pub fn removes(&self, machine: &str) -> bool {
        self.machines.iter().any(|facts| facts.name == machine)
    }

    /// The names of the machines' claims.
    pub fn claims(&self) -> Vec<String> {
        self.machines.iter().filter_map(|facts| Some(facts.claim.as_ref()?.name.clone())).collect()
    }
}
