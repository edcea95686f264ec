//! Exact amounts, prices and times.

pub(crate) mod backoff;
pub(crate) mod cpu_set;
pub(crate) mod duration;
mod price;
mod quantity;
mod resources;
pub(crate) mod window;

pub use price::Price;
pub use quantity::Quantity;
pub use resources::Resources;
