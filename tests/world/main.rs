//! The real controllers in the simulated world: random lives of clusters, and one scenario for each kind of fault.

mod catalog;
mod generator;
#[path = "../e2e/harness/manifests.rs"]
mod manifests;
mod scenarios;
mod script;
mod seeds;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
