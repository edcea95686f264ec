//! What a kubelet does with a pod: starts it, sees it finish, and stops it.

use std::{hash::BuildHasher, time::Duration};

use rustc_hash::FxBuildHasher;
use serde_json::json;

use super::index::Pod;
use crate::{
    cloud::sim::class,
    model::Timestamp,
    units::duration::parse_duration,
    world::{
        World,
        agenda::{Job, Key},
        json::{annotation, condition, duration, merge, set_condition, stamp, time},
    },
};

/// Annotations of a pod: how long it takes to become ready, to finish, and to stop when it is told to.
const STARTS_IN: &str = "sim.headroom.sh/starts-in";
const RUNS_FOR: &str = "sim.headroom.sh/runs-for";
const STOPS_IN: &str = "sim.headroom.sh/stops-in";
const USUAL_DELAY: Duration = Duration::from_secs(3);
/// How long the pod garbage collector takes to notice that a node has gone.
const QUARANTINE: Duration = Duration::from_secs(20);

impl World {
    pub(super) fn sync_pod(&mut self, key: &Key) {
        let Some(pod) = self.index.pods.get(key).cloned() else { return };
        let Some(node) = pod.node.as_deref() else { return };
        let span = |annotation| duration(&pod.object, annotation);
        if self.index.sites.get(node).is_none_or(|site| site.node.is_none()) {
            let lost = self.fleet.machines.get(node).and_then(|machine| machine.ending).unwrap_or(pod.created);
            if self.is_time(key, lost, QUARANTINE) {
                self.delete(key, Some(0)).ok();
            }
        } else if !self.kubelet_works(node) {
            // The node's return, or its end, calls on its pods again.
        } else if let Some(end) = time(&pod.object["metadata"]["deletionTimestamp"]) {
            let grace =
                Duration::from_secs(pod.object["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or_default());
            if self.is_time(key, end - grace, span(STOPS_IN).unwrap_or(USUAL_DELAY).min(grace)) {
                self.delete(key, Some(0)).ok();
            }
        } else if pod.is_running {
            self.set_ready(key, !self.is_broken(&pod));
            let started = time(&pod.object["status"]["startTime"]).unwrap_or(pod.created);
            if span(RUNS_FOR).is_some_and(|length| self.is_time(key, started, length)) {
                self.finish(&pod);
            }
        } else if !pod.is_finished {
            let bound = time(&condition(&pod.object, "PodScheduled")["lastTransitionTime"]).unwrap_or(pod.created);
            if self.is_time(key, bound, start_delay(&pod)) {
                let status = json!({ "phase": "Running", "startTime": stamp(self.now()) });
                let ready = if self.is_broken(&pod) { "False" } else { "True" };
                self.edit(key, |pod| {
                    merge(pod, json!({ "status": status }));
                    set_condition(pod, json!({ "type": "Ready", "status": ready }));
                });
            }
        }
    }

    fn is_broken(&self, pod: &Pod) -> bool {
        let site = pod.node.as_ref().and_then(|node| self.index.sites.get(node));
        !pod.is_daemon() && site.is_some_and(|site| class::breaks_pods(&site.labels))
    }

    /// Whether `span` has gone by since `start`. If it has not, the pod is looked at again when it has.
    fn is_time(&mut self, key: &Key, start: Timestamp, span: Duration) -> bool {
        let due = start.checked_add(span).unwrap_or(Timestamp::MAX);
        if self.now() < due {
            self.agenda.add(Job::Pod(key.clone()), due);
        }
        due <= self.now()
    }

    pub(super) fn set_ready(&mut self, key: &Key, is_ready: bool) {
        if self.index.pods.get(key).is_some_and(|pod| pod.is_ready != is_ready) {
            let status = if is_ready { "True" } else { "False" };
            self.edit(key, |pod| set_condition(pod, json!({ "type": "Ready", "status": status })));
        }
    }

    fn finish(&mut self, pod: &Pod) {
        if let Some(job) = pod.owner.as_ref().filter(|owner| owner.plural == "jobs") {
            self.edit(job, |job| {
                merge(job, json!({ "status": { "succeeded": job["status"]["succeeded"].as_u64().unwrap_or(0) + 1 } }))
            });
        }
        self.edit(&pod.key, |pod| {
            merge(pod, json!({ "status": { "phase": "Succeeded" } }));
            set_condition(pod, json!({ "type": "Ready", "status": "False" }));
        });
    }
}

/// `starts-in` is a duration, or a range such as `10s..30s` in which the pod's random name picks.
fn start_delay(pod: &Pod) -> Duration {
    let mut ends = annotation(&pod.object, STARTS_IN).unwrap_or_default().split("..").map(parse_duration);
    let least = ends.next().and_then(Result::ok).unwrap_or(USUAL_DELAY);
    // The time of binding is in whole seconds, at which all pods would start together.
    let spread = ends.next().and_then(Result::ok).unwrap_or_default().saturating_sub(least).max(Duration::from_secs(1));
    least.saturating_add(spread / 1000 * (FxBuildHasher.hash_one(&pod.key.name) % 1000) as u32)
}
