//! What a leader finishes before it gives up the lease, since its successor may be Karpenter.
//!
//! Karpenter lifts the unregistered taint only in its NoExecute form, and when it registers a claim it puts back the
//! startup taints. So no node may be left held, or adopted without being registered.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{claims::register, runtime::Env};
use crate::{convert::lifecycle, model::MovePhase};

/// It adds to the time until a standby takes over.
const TIME_LIMIT: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(20);

/// Ends steering, and gives the running controllers a moment to register the nodes that have joined. It also waits for
/// the claims that are being created, which a successor that listed too early would plan again.
pub async fn prepare_handover(env: &Env) {
    if env.settings.observe {
        return;
    }
    env.cluster.begin_stopping();
    let finish = async {
        // Moves need it for their steps, so it is only taken once they have opened their replacements.
        while is_handing_over(env) {
            sleep(POLL).await;
        }
        let _no_further_plans = env.cluster.spending().await;
        while !is_settled(env) {
            sleep(POLL).await;
        }
    };
    if timeout(TIME_LIMIT, finish).await.is_err() {
        for node in register::unfinished(&env.store()) {
            tracing::warn!(controller = "leader", node, "stopping before the node is registered");
        }
    }
}

fn is_handing_over(env: &Env) -> bool {
    let store = env.store();
    let is_held = |name: &String| {
        store.claim(name).is_some_and(|claim| lifecycle::is_held(claim) && !lifecycle::is_deleting(claim))
    };
    store.moves().iter().any(|record| record.phase == MovePhase::Committed && record.replacements.iter().any(is_held))
}

fn is_settled(env: &Env) -> bool {
    let store = env.store();
    !store.is_creating() && register::unfinished(&store).next().is_none()
}
