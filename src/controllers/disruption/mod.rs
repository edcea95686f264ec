//! Gives nodes back. `drift` marks claims, `finder` begins moves, and `mover` takes each to its end.

pub mod drift;
pub mod finder;
mod marks;
pub mod mover;
mod records;

const CONTROLLER: &str = "disruption";
