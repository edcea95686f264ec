//! Gives pods their places on a draft, and lowers its price.

pub mod affinity;
pub mod apart;
pub mod commitments;
pub mod draft;
pub mod expected;
pub mod first_fit;
pub mod new_domains;
pub mod packing;
pub mod repack;
pub mod seating;
pub mod solve;
pub mod strategy;
