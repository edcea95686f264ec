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

pub use backoff::Backoff;
pub use blocker::Blocker;
pub use budgets::{BudgetUse, budget_use};
pub use drain::{DrainStep, awaited_volumes, drain_step};
pub use drift::{Drift, DriftKind};
pub use moves::{Move, Options};
pub use pass::{Held, Pass, Scope, next_moves, next_moves_within, next_timer};
pub use pod_blocks::PodBlock;
pub use preview::{Preview, after, preview};
pub use recheck::{confirm, recheck, replacements_ready, was_undone};
pub use standing::{Standing, standing};
pub use survey::is_consolidatable;
