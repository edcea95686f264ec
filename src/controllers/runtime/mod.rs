//! What every controller runs on.

mod env;
mod error;
mod guarded_cloud;
pub mod workers;

pub use env::Env;
pub use error::{Error, cause_of};
