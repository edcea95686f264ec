//! Has ReplicaSets let pods go, and brings back or removes those that no move is going to evict.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    cluster::{ApiError, Subject},
    controllers::runtime::{
        Env, Error,
        workers::{self, Alarm},
    },
    convert::Kind,
    disruption::{self, Undo},
    model::{Pod, Snapshot, SurgeNote, keys},
    state::{Store, Topics},
};

const CONTROLLER: &str = "disruption.surge";
const CONCURRENCY: usize = 10;
const REST: Duration = Duration::from_millis(500);

/// The label and the note go in one patch, so that any leader can finish or undo the step.
pub(super) async fn release(env: &Env, pods: &[(Arc<Pod>, SurgeNote)]) -> Result<(), ApiError> {
    let release = async |pod: &Pod, note: &SurgeNote| {
        patch(env, pod, json!({ (keys::TEMPLATE_HASH): null }), Some(note)).await?;
        let message = "Its node is to go, so its successor starts first";
        env.cluster.event(Subject::pod(pod), false, "Surging", message.to_owned());
        tracing::info!(controller = CONTROLLER, %pod, node = pod.node_name, "starting a successor");
        Ok(())
    };
    let writes: Vec<_> = pods.iter().map(|(pod, note)| release(pod, note)).collect();
    stream::iter(writes).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().collect()
}

async fn patch(env: &Env, pod: &Pod, labels: Value, note: Option<&SurgeNote>) -> Result<(), ApiError> {
    let annotations = json!({ (keys::SURGE): note.map(|note| json!(note).to_string()) });
    let patch = json!({ "metadata": { "uid": pod.uid, "labels": labels, "annotations": annotations } });
    match env.cluster.patch(Kind::Pod, &pod.shape.namespace, &pod.name, &patch).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

fn steps(snapshot: &Snapshot) -> impl Iterator<Item = (&Arc<Pod>, Undo)> {
    snapshot.machines.iter().flat_map(move |machine| {
        let surged = machine.pods.iter().filter(|pod| pod.surge.is_some());
        surged.map(move |pod| (pod, disruption::undo_step(snapshot, machine, pod)))
    })
}

pub async fn run(env: Arc<Env>) {
    let due = |store: &Store, alarm: &mut Alarm| -> Vec<String> {
        let Some(snapshot) = store.has_surged_pods().then(|| store.snapshot(alarm.now)) else { return Vec::new() };
        let mut due = Vec::new();
        for (pod, step) in steps(&snapshot) {
            match step {
                Undo::Wait(until) => until.into_iter().for_each(|until| alarm.at(until)),
                _ => due.push(pod.uid.clone()),
            }
        }
        due
    };
    workers::each(&env, CONTROLLER, CONCURRENCY, Topics::CLUSTER | Topics::VIEW, due, undo).await;
}

async fn undo(env: Arc<Env>, uid: String) -> Result<Duration, Error> {
    let Some(snapshot) = env.fresh_snapshot() else { return Ok(REST) };
    let Some((pod, step)) = steps(&snapshot).find(|(pod, _)| pod.uid == uid) else { return Ok(REST) };
    let (Some(note), namespace) = (pod.surge.as_deref(), pod.shape.namespace.as_str()) else { return Ok(REST) };
    match step {
        Undo::Wait(_) => {}
        Undo::Restore { successor } => restore(&env, pod, note, successor.as_deref()).await?,
        Undo::Forget => patch(&env, pod, json!({}), None).await?,
        Undo::DeleteUnwanted | Undo::DeleteSuperseded => {
            // The store may only be late, or not be allowed to list Deployments.
            let live = env.cluster.get(Kind::Deployment, namespace, &note.deployment).await?;
            let is_wanted =
                live.is_some_and(|one| one["spec"]["replicas"] != 0 && one["metadata"]["deletionTimestamp"].is_null());
            // As the garbage collector would have. A budget that outlasts its Deployment refuses every eviction.
            if step == Undo::DeleteSuperseded || !is_wanted {
                env.cluster.delete(Kind::Pod, namespace, &pod.name, &pod.uid, None).await?;
                tracing::info!(controller = CONTROLLER, %pod, node = pod.node_name, "deleted a pod that lost its ReplicaSet");
            } else if pod.is_released() {
                restore(&env, pod, note, None).await?;
            }
        }
    }
    Ok(REST)
}

async fn restore(env: &Env, pod: &Pod, note: &SurgeNote, successor: Option<&Pod>) -> Result<(), ApiError> {
    if let Some(successor) = successor {
        // It changes nothing, and fails if the right to patch has gone.
        patch(env, pod, json!({}), Some(note)).await?;
        // If this is refused, the ReplicaSet picks which of the two stays.
        env.cluster.evict(&pod.shape.namespace, &successor.name, &successor.uid).await.ok();
    }
    let restored = SurgeNote { restored: Some(env.now()), ..note.clone() };
    patch(env, pod, json!({ (keys::TEMPLATE_HASH): note.template_hash }), Some(&restored)).await?;
    tracing::info!(controller = CONTROLLER, %pod, node = pod.node_name, "undid a surge");
    Ok(())
}
