//! The settings of consolidation.

use crate::units::Price;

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
