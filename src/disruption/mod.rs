//! Which nodes to give back or replace, how a move goes on, and in what order pods leave.

mod drain;
#[cfg(test)]
mod fixtures;
mod moves;
mod options;
mod pass;
mod preview;
mod progress;
mod reasons;
mod safeguards;
mod standing;

pub(crate) use drain::{awaited_volumes, drain_step};
pub use moves::Move;
pub use options::Options;
pub use pass::next_moves;
pub(crate) use pass::{Held, Pass, find_moves, next_timer};
pub use preview::{Preview, after, preview};
pub(crate) use progress::{Circumstances, Step, next_step, recheck};
pub(crate) use reasons::drift::{Drift, DriftKind};
pub(crate) use safeguards::{
    blocker::{Blocker, BudgetUse},
    budgets::budget_use,
    pod_blocks::PodBlock,
    survey::is_consolidatable,
};
pub(crate) use standing::{Standing, standing};
