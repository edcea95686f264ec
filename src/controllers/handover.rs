//! What a leader finishes before it gives up the lease, since its successor may be Karpenter.
//!
//! Karpenter lifts the unregistered taint only in its NoExecute form, and when it registers a claim it puts back the
//! startup taints. So no node may be left held, or adopted without being registered.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Context, register};

/// It adds to the time until a standby takes over.
const TIME_LIMIT: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(20);

/// Ends steering, and gives the running controllers a moment to register the nodes that have joined. It also waits for
/// the claims that are being created, which a successor that listed too early would plan again.
pub async fn prepare_handover(cx: &Context) {
    if cx.settings.observe {
        return;
    }
    cx.begin_stopping();
    let finish = async {
        let _no_further_plans = cx.planning.lock().await;
        while !is_settled(cx) {
            sleep(POLL).await;
        }
    };
    if timeout(TIME_LIMIT, finish).await.is_err() {
        for node in register::unfinished(&cx.cluster.store()) {
            tracing::warn!(controller = "leader", node, "stopping before the node is registered");
        }
    }
}

fn is_settled(cx: &Context) -> bool {
    let is_creating = !cx.creating.lock().is_empty();
    !is_creating && register::unfinished(&cx.cluster.store()).next().is_none()
}
