//! Why pods are left over, how the limits stand, and what to raise them to.

pub mod advice;
pub mod growth;
pub mod hearing;
pub mod leftovers;
pub mod missing_pools;
pub mod reports;
