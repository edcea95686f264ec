//! Which nodes to give back or replace, and in what order their pods leave.

mod backoff;
mod blocker;
mod budgets;
mod consolidation;
mod drain;
mod drift;
#[cfg(test)]
mod fixtures;
mod moves;
mod pass;
mod pod_blocks;
mod preview;
mod recheck;
mod replacements;
mod standing;
mod survey;

pub(crate) use backoff::Backoff;
pub(crate) use blocker::Blocker;
pub(crate) use budgets::{BudgetUse, budget_use};
pub(crate) use drain::{awaited_volumes, drain_step};
pub(crate) use drift::{Drift, DriftKind};
pub use moves::{Move, Options};
pub use pass::next_moves;
pub(crate) use pass::{Held, Pass, Scope, next_moves_within, next_timer};
pub(crate) use pod_blocks::PodBlock;
pub use preview::{Preview, after, preview};
pub(crate) use recheck::{confirm, recheck, replacements_ready, was_undone};
pub(crate) use standing::{Standing, standing};
pub(crate) use survey::is_consolidatable;
