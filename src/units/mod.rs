//! Exact amounts, prices and times.

pub mod duration;
mod price;
mod quantity;
mod resources;
pub mod window;

pub use price::Price;
pub use quantity::{Quantity, QuantityError};
pub use resources::Resources;
