//! The real controllers in the simulated world: random lives of clusters, and one scenario for each kind of fault.

mod catalog;
mod features;
mod generator;
#[expect(dead_code, reason = "the control plane's tests use the rest")]
#[path = "../e2e/harness/manifests.rs"]
mod manifests;
mod scenarios;
mod script;
mod seeds;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
