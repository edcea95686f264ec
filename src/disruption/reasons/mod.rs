//! For each reason to disrupt, the search for its moves. `pass` calls them in order.

pub mod consolidation;
mod crowding;
pub mod drift;
pub mod empty;
mod replacements;
mod settling;
