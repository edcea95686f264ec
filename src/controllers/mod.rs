//! The loops that the leader runs. Each reads the store, asks a pure function what to do, and writes.

mod batch;
mod claim_spec;
mod claims;
mod context;
mod disrupt;
mod drain;
mod drift;
mod garbage;
mod handover;
mod hashes;
mod interruption;
mod launch;
mod lifecycle;
mod node_class;
mod outages;
mod provision;
mod register;
mod report;
mod steer;
mod terminate;
mod unbound;
mod waiting;
mod workers;

use std::sync::Arc;

pub use context::Context;
use futures::{FutureExt, future::BoxFuture};
pub use handover::prepare_handover;
use tokio::task::JoinSet;

use crate::{cloud::CloudError, cluster::ApiError};

/// Why a step has to be tried again.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Cloud(#[from] CloudError),
}

/// Runs one term as leader. It returns only if a controller has stopped, which none is meant to.
pub async fn run(cx: Arc<Context>) {
    cx.cluster.catch_up().await;
    let mut tasks = JoinSet::new();
    for mut controller in controllers(cx) {
        // Each does its set-up before the next begins.
        if futures::poll!(controller.as_mut()).is_ready() {
            return;
        }
        tasks.spawn(controller);
    }
    if let Some(Err(error)) = tasks.join_next().await {
        tracing::error!(%error, "a controller stopped");
    }
}

fn controllers(cx: Arc<Context>) -> Vec<BoxFuture<'static, ()>> {
    if cx.settings.observe {
        return vec![provision::run(cx).boxed()];
    }
    vec![
        // First, so that nothing plans or launches without the stored outages.
        outages::run(cx.clone()).boxed(),
        // Early too, since it drops the catalogs of an earlier term.
        node_class::run(cx.clone()).boxed(),
        // Before any claim is created, since it takes those that it finds for a predecessor's.
        launch::run(cx.clone()).boxed(),
        register::run(cx.clone()).boxed(),
        steer::run(cx.clone()).boxed(),
        provision::run(cx.clone()).boxed(),
        terminate::run(cx.clone()).boxed(),
        interruption::run(cx.clone()).boxed(),
        garbage::run(cx.clone()).boxed(),
        hashes::run(cx.clone()).boxed(),
        drift::run(cx.clone()).boxed(),
        disrupt::run(cx).boxed(),
    ]
}
