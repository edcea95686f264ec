//! At rest, nothing is left behind and every pod that can run does.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use crate::{
    cloud::sim::class,
    model::keys,
    world::{
        World,
        api::{CLAIMS, NODES, POOLS},
        json::{annotation, condition, entries, has_taint, holds, is_deleted, name, text, time},
        kubernetes::Pod,
    },
};

/// The pools that could launch a node for a pod, and those that could but for a limit.
#[derive(Default)]
pub struct Prospects {
    pub open: BTreeSet<String>,
    pub limited: BTreeSet<String>,
}

impl World {
    pub(in crate::world) fn leftovers(&self) -> Vec<String> {
        let (now, mut found) = (self.now(), Vec::new());
        for (node, machine) in self.fleet.running(now) {
            let claim = machine.instance.claim.as_deref().and_then(|claim| self.objects.named(CLAIMS, claim));
            if claim.is_none_or(|claim| claim["status"]["providerID"] != machine.instance.provider_id)
                && !self.has_pods(node)
            {
                found.push(format!("the instance of {node} has no nodeclaim"));
            }
        }
        for claim in
            self.objects.of_kind(CLAIMS).filter(|claim| !self.is_rightly_stuck(text(&claim["status"]["nodeName"])))
        {
            let runs = self.machine_of(claim).is_some_and(|machine| !machine.is_ending(now));
            if !runs
                || is_deleted(claim)
                || !(holds(claim, "Initialized") || self.is_crowded_out(claim))
                || holds(claim, "DisruptionReason")
                || annotation(claim, keys::AWAITED_PODS).is_some()
            {
                found.push(format!("nodeclaim {} is left half way", name(claim)));
            }
        }
        for node in self
            .objects
            .of_kind(NODES)
            .filter(|node| self.fleet.machines.contains_key(name(node)) && !self.is_rightly_stuck(name(node)))
        {
            let taints = [
                keys::DISRUPTED_TAINT,
                keys::UNREGISTERED_TAINT,
                keys::CORDONED_TAINT,
                keys::GOES_NEXT_TAINT,
                keys::FINISHING_JOBS_TAINT,
            ];
            let has_jobs = self
                .index
                .pods_on(name(node))
                .any(|pod| pod.is_live() && pod.owner.as_ref().is_some_and(|owner| owner.plural == "jobs"));
            found.extend(
                taints
                    .into_iter()
                    .filter(|key| has_taint(node, key) && !(has_jobs && *key == keys::FINISHING_JOBS_TAINT))
                    .map(|key| format!("node {} is left with the taint {key}", name(node))),
            );
        }
        for pool in self.objects.of_kind(POOLS) {
            let moves = entries(&pool["metadata"]["annotations"]).filter(|(key, _)| key.starts_with(keys::MOVE_PREFIX));
            found.extend(moves.map(|(key, _)| format!("nodepool {} is left with {key}", name(pool))));
            let pauses: Value =
                serde_json::from_str(annotation(pool, keys::MOVE_BACKOFFS).unwrap_or_default()).unwrap_or_default();
            let running = entries(&pauses).filter(|(_, pause)| time(&pause["until"]) > Some(now));
            // A successor that lands on a node which breaks pods meets a fault that has not stopped.
            let is_broken = self.index.sites.values().any(|site| class::breaks_pods(&site.labels));
            let running =
                running.filter(|(_, pause)| !(is_broken && text(&pause["cause"]).contains("did not become Ready")));
            found.extend(
                running.map(|(subject, pause)| format!("the moves of {subject} still fail: {}", pause["cause"])),
            );
        }
        let surged = self.index.pods.values().filter(|pod| annotation(&pod.object, keys::SURGE).is_some());
        let surged = surged.filter(|pod| !self.is_rightly_stuck(pod.node.as_deref().unwrap_or_default()));
        found.extend(surged.map(|pod| format!("{pod} is left in the middle of a surge")));
        for pod in self.index.waiting() {
            found.extend(pod.nominated.as_ref().map(|node| format!("{pod} is left nominated for {node}")));
        }
        for pod in self.unlike_waiting_pods() {
            found.extend(
                self.prospects(pod)
                    .open
                    .first()
                    .map(|pool| format!("{pod} waits, though nodepool {pool} could run it")),
            );
        }
        found.extend(self.missed_replicas());
        found.extend(self.outlived_reservations());
        found
    }

    fn has_pods(&self, node: &str) -> bool {
        self.index.pods_on(node).any(|pod| pod.is_live() && !pod.is_daemon())
    }

    /// Whether workloads have left no room for a DaemonSet that the node needs to initialise, and the claim says that it
    /// has timed out. Such a node stays for their sake.
    fn is_crowded_out(&self, claim: &Value) -> bool {
        let node = text(&claim["status"]["nodeName"]);
        condition(claim, "Initialized")["reason"] == "InitializationTimeout"
            && self.has_pods(node)
            && self.index.daemons_of(node).any(|pod| pod.is_unschedulable && pod.node.is_none())
    }

    /// Whether the node's drain waits for a pod that may not be evicted.
    pub(super) fn is_rightly_stuck(&self, node: &str) -> bool {
        let is_held = |pod: &Arc<Pod>| {
            let budgets: Vec<_> =
                self.pod_budgets(&pod.key.namespace).filter(|budget| pod.is_covered_by(budget)).collect();
            let is_refused = budgets.len() > 1
                || budgets.iter().map(|budget| self.health(budget)).any(|(healthy, desired)| healthy <= desired);
            pod.is_live()
                && (is_refused || self.is_last_ready(pod) || annotation(&pod.object, keys::DO_NOT_DISRUPT).is_some())
        };
        self.objects.named(NODES, node).is_some_and(|node| is_deleted(node))
            && self.kubelet_works(node)
            && self.index.pods_on(node).any(is_held)
    }

    pub(super) fn unlike_waiting_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let mut seen = BTreeSet::new();
        self.index.waiting().filter(move |pod| pod.is_unschedulable && seen.insert(pod.likeness))
    }

    /// Tries the pod on an empty node of every offering of every pool.
    pub(super) fn prospects(&self, pod: &Pod) -> Prospects {
        let (catalog, room, mut prospects) = (self.launchable(), self.room(), Prospects::default());
        let growing = self.objects.of_kind(POOLS).filter(|pool| pool["spec"]["replicas"].is_null());
        let offers: Vec<_> = growing.flat_map(|pool| self.offers(pool, &catalog)).collect();
        // A spread counts every domain in which a node could be launched.
        let sites: Vec<_> = offers.iter().map(|offer| offer.site.clone()).collect();
        for (offer, fits) in offers.iter().zip(self.would_bind(pod, &sites)) {
            let pools = if offer.is_within(&room) { &mut prospects.open } else { &mut prospects.limited };
            pools.extend(offer.site.labels.get(keys::NODE_POOL).filter(|_| fits).cloned());
        }
        prospects
    }
}
