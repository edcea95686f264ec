//! Which nodes to give back or replace, how a move goes on, and in what order pods leave.

mod drain;
#[cfg(test)]
mod fixtures;
pub(crate) mod holds;
mod moves;
mod options;
mod pass;
mod policy;
mod preview;
mod progress;
mod reasons;

mod rolls;
mod safeguards;
mod scale_down;
mod standing;
mod taints;

pub(crate) use drain::{awaited_volumes, drain_step};
pub use moves::Move;
pub use options::Options;
pub use pass::next_moves;
pub(crate) use pass::{Held, Pass, find_moves, next_timer};
pub(crate) use policy::{
    history::{Milestone, remember},
    renewal::turned_away,
    roll::{Review, Setback, halt, is_halting, review},
    surge::{SurgeObstacle, Undo, undo_step},
};
pub(crate) use preview::preview_within;
pub use preview::{Preview, after, preview};
pub(crate) use progress::{Circumstances, Step, next_step, next_steps, recheck};
pub(crate) use reasons::drift::{Drift, DriftKind};
pub(crate) use rolls::{RollProgress, RollReport, roll_lengths, roll_progress, roll_reports};
pub(crate) use safeguards::repair;
pub(crate) use safeguards::{
    blocker::{Blocker, BudgetUse},
    budgets::budget_use,
    pod_blocks::PodBlock,
    survey::is_consolidatable,
};
pub(crate) use scale_down::{excess, surplus};
pub(crate) use standing::{Note, Standing, notes, policy_holds, standing};
pub(crate) use taints::TaintChange;
