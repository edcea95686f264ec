//! What counts against the limits of pools and CapacityLimits.

mod allowance;
mod ledger;
mod unpriced;

use std::fmt;

pub(crate) use allowance::{budget_size, schedules_never_open, strictest_budget};
pub(crate) use ledger::{Account, Ledger, Rooms, amount, passes_a_limit};

use crate::units::Quantity;

/// An object that has limits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Pool(String),
    CapacityLimit(String),
}

impl Source {
    pub fn name(&self) -> &str {
        match self {
            Self::Pool(name) | Self::CapacityLimit(name) => name,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(name) => write!(f, "NodePool/{name}"),
            Self::CapacityLimit(name) => write!(f, "CapacityLimit/{name}"),
        }
    }
}

/// A limit that one more node would pass.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Breach {
    pub source: Source,
    pub resource: String,
    pub used: Quantity,
    pub limit: Quantity,
    /// What the node would add.
    pub needed: Quantity,
    /// The machines that count against the limit, and never joined.
    pub stalled_nodes: usize,
}
