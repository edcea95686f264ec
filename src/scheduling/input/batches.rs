//! Sorts pods into batches of interchangeable ones, so that all later work is per batch.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::volumes::{Holders, Volumes, local::Matches, shared::SharedClaims};
use crate::{
    model::{Pause, Pod, PodShape, Snapshot},
    scheduling::{CloudRefusal, NOT_BOUND, PodFault, Rejection},
};

pub struct Batch<'a> {
    pub shape: &'a PodShape,
    pub volumes: Volumes<'a>,
    /// Running since a node did not help these pods.
    pause: Option<&'a Pause>,
    /// Sorted by name.
    pub pods: Vec<&'a Arc<Pod>>,
}

impl Batch<'_> {
    /// What rules out every node, old or new.
    pub fn fault(&self) -> Option<Rejection> {
        let invalid = self.shape.invalid.clone().map(PodFault::Refused).or_else(|| self.volumes.fault.clone());
        let paused = self.pause.map(|pause| CloudRefusal {
            code: NOT_BOUND.to_owned(),
            detail: pause.cause.clone(),
            retry_at: pause.until,
        });
        let unsupported = self.shape.unsupported.clone().map(Rejection::PodUnsupported);
        invalid.map(Rejection::PodInvalid).or(unsupported).or(paused.map(Rejection::LaunchFailed))
    }
}

/// The order of the batches does not depend on that of the pods.
pub fn batches<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>, snapshot: &'a Snapshot) -> Vec<Batch<'a>> {
    let (holders, shared, matches) = (Holders::new(snapshot), SharedClaims::new(snapshot), Matches::new(snapshot));
    // Replicas share their shape, so its address sorts nearly all of them without a comparison.
    let mut by_address = FxHashMap::<_, Vec<_>>::default();
    let pauses = &snapshot.ongoing.pod_pauses;
    for pod in pods {
        let may_be_paused = !pauses.is_empty() && pod.node_name.is_none();
        let pause = may_be_paused.then(|| Pause::running(pauses, &pod.pause_key(), snapshot.now)).flatten();
        by_address
            .entry((Arc::as_ptr(&pod.shape), Volumes::of(pod, &snapshot.storage, &holders, &shared, &matches), pause))
            .or_default()
            .push(pod);
    }
    let mut by_value = BTreeMap::<_, Vec<_>>::new();
    for ((_, volumes, pause), pods) in by_address {
        let first: &'a Arc<Pod> = pods[0];
        by_value.entry((first.shape.as_ref(), volumes, pause)).or_default().extend(pods);
    }
    let batch = |((shape, volumes, pause), mut pods): (_, Vec<&'a Arc<Pod>>)| {
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        Batch { shape, volumes, pause, pods }
    };
    by_value.into_iter().map(batch).collect()
}
