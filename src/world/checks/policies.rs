//! What DisruptionPolicies promise of each eviction and removal, and what every move does.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    HINDSIGHT,
    safety::{cause, move_reason},
};
use crate::{
    model::{Timestamp, keys},
    units::duration::parse_duration,
    world::{
        World,
        agenda::Key,
        api::{CLAIMS, PODS, POLICIES, POOLS},
        json::{condition, is_deleted, label, labels, name, share, text, time},
        kubernetes::{Pod, selects},
    },
};

/// How soon a policy is in force while the controller's view is sound.
const PROMPTLY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct History {
    /// When each policy's spec last changed.
    edited: BTreeMap<String, Timestamp>,
    /// By workload: when a pod last stopped being ready, and whether a move evicted it.
    losses: BTreeMap<Key, (Timestamp, bool)>,
    /// When each pod last became ready.
    recoveries: BTreeMap<Key, Timestamp>,
    /// By workload, when a move last removed a node with a pod of it.
    moved: BTreeMap<Key, Vec<Timestamp>>,
}

/// When the move that removes a claim began.
fn marked(claim: &Value) -> Option<Timestamp> {
    time(&condition(claim, "DisruptionReason")["lastTransitionTime"])
}

impl World {
    pub(super) fn note_policy(&mut self, key: &Key, old: Option<&Value>, new: Option<&Value>) {
        if key.plural == POLICIES && old.map(|old| &old["spec"]) != new.map(|new| &new["spec"]) {
            self.ledger.policies.edited.insert(key.name.clone(), self.now());
        }
        let cooldown =
            |policy: Option<&Value>| policy.map(|policy| policy["spec"]["podCooldown"].clone()).unwrap_or_default();
        // What the controller remembers of moves goes with a cooldown, and with the pool that it is stored on.
        if cooldown(old) != cooldown(new) || (key.plural == POOLS && new.is_none()) {
            self.forget_moved();
        }
    }

    pub(in crate::world) fn note_readiness(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        let (now, history) = (self.now(), &mut self.ledger.policies);
        match (old.filter(|pod| pod.is_ready), new.filter(|pod| pod.is_ready)) {
            (Some(pod), None) => {
                history.recoveries.remove(&pod.key);
                history.losses.extend(pod.workload.clone().map(|workload| (workload, (now, false))));
            }
            (None, Some(pod)) => drop(history.recoveries.insert(pod.key.clone(), now)),
            _ => {}
        }
    }

    /// Called once the pod has been deleted.
    pub(in crate::world) fn note_eviction(&mut self, pod: &Pod) {
        let claim = pod.node.as_deref().and_then(|node| self.claim_on(node));
        let by_move = pod.is_ready && claim.is_some_and(|claim| move_reason(claim, self.now()).is_some());
        let loss = (self.now(), true);
        self.ledger.policies.losses.extend(pod.workload.clone().filter(|_| by_move).map(|workload| (workload, loss)));
    }

    /// How long the controller may take to learn of a change.
    pub(super) fn lag(&self) -> Duration {
        if self.now() < self.faults.clear_from + HINDSIGHT { HINDSIGHT } else { PROMPTLY }
    }

    /// The specs of the pool's policies that the controller must have known at that time.
    pub(super) fn policies_at(&self, pool: &str, at: Timestamp) -> Vec<&Value> {
        let Some(object) = self.objects.named(POOLS, pool) else { return Vec::new() };
        let mut own = labels(&object["metadata"]["labels"]);
        own.insert(keys::NODE_POOL.to_owned(), pool.to_owned());
        let is_known = |policy: &&Arc<Value>| {
            self.ledger.policies.edited.get(name(policy)).is_some_and(|edited| *edited + self.lag() <= at)
        };
        let specs = self.objects.of_kind(POLICIES).filter(is_known).map(|policy| &policy["spec"]);
        specs.filter(|spec| spec["nodePoolSelector"].is_null() || selects(&spec["nodePoolSelector"], &own)).collect()
    }

    pub(super) fn is_pool_paused(&self, pool: &str) -> bool {
        self.policies_at(pool, self.now()).iter().any(|spec| time(&spec["pausedUntil"]) > Some(self.now()))
    }

    fn is_paused(&self, claim: &Value) -> bool {
        matches!(cause(claim).as_str(), "empty" | "underutilized" | "drifted" | "expired" | "scaled_down")
            && self.is_pool_paused(label(claim, keys::NODE_POOL))
    }

    fn siblings<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Pod>> {
        pod.workload.iter().flat_map(|workload| self.index.pods_of(workload)).filter(|other| other.key != pod.key)
    }

    /// The successor of a surge that is being undone is evicted from a node that stays.
    pub(super) fn has_ready_stray_sibling(&self, pod: &Pod) -> bool {
        self.siblings(pod).any(|other| other.owner.is_none() && other.is_ready)
            || self.lag() > PROMPTLY && self.siblings(pod).next().is_some()
    }

    /// Whether a pod was let go by a Deployment that has since gone, wants none, or has another that is ready.
    pub(super) fn is_unwanted_stray(&self, key: &Key) -> bool {
        self.index.pods.get(key).filter(|pod| pod.owner.is_none()).is_some_and(|pod| {
            let deployment = pod.workload.as_ref().map(|workload| self.objects.get(workload));
            deployment.is_some_and(|one| one.is_none_or(|one| one["spec"]["replicas"] == 0))
                || self.siblings(pod).any(|other| other.is_ready)
        })
    }

    /// Whether it is the only ready pod of a workload that has others.
    pub(super) fn is_last_ready(&self, pod: &Pod) -> bool {
        pod.is_ready
            && self.siblings(pod).any(|other| other.is_live())
            && !self.siblings(pod).any(|other| other.is_ready)
    }

    pub(super) fn check_eviction_against_policies(&mut self, pod: &Pod) {
        let claim = pod.node.as_deref().and_then(|node| self.claim_on(node)).filter(|claim| is_deleted(claim));
        let Some(claim) = claim.filter(|_| !self.was_just_restored()) else { return };
        let fault = if self.is_paused(claim) { Some("during a pause") } else { self.outage_by_move(pod, claim) };
        if let Some(fault) = fault {
            self.violate(format!("{pod} is evicted {fault}"));
        }
    }

    fn outage_by_move(&self, pod: &Pod, claim: &Value) -> Option<&'static str> {
        let (now, history) = (self.now(), &self.ledger.policies);
        let key = pod.workload.as_ref().filter(|key| key.plural != "jobs" && !pod.is_daemon())?;
        move_reason(claim, now).filter(|_| pod.is_ready && !self.siblings(pod).any(|other| other.is_ready))?;
        let (workload, loss) = (self.objects.get(key)?, history.losses.get(key).copied());
        let is_known = |since: Timestamp| since + self.lag() + Duration::from_secs(1) <= now;
        let has_others = match loss {
            Some((at, true)) if now < at + Duration::from_secs(30) => {
                share(&workload["spec"]["replicas"], 0, false) > Some(1)
            }
            _ => {
                loss.is_none_or(|(at, _)| is_known(at))
                    && self.siblings(pod).any(|other| other.is_live() && is_known(other.created))
            }
        };
        if has_others
            && pod.required("podAffinity").is_empty()
            && history.recoveries.get(&pod.key).is_some_and(|at| is_known(*at))
        {
            return Some("though it is the last ready one of several");
        }
        // What changes after a move's last check cannot be planned for.
        let checked = time(&claim["metadata"]["deletionTimestamp"])? - self.lag() - Duration::from_secs(30);
        let policies = self.policies_at(label(claim, keys::NODE_POOL), marked(claim)?);
        let is_promised = key.plural == "deployments"
            && workload["spec"]["strategy"]["type"] != "Recreate"
            && policies.iter().any(|spec| matches!(text(&spec["surge"]), "WhenNeeded" | "Always"));
        let was_foreseeable =
            loss.is_none_or(|(at, _)| at < checked) && history.recoveries.get(&pod.key).is_some_and(|at| *at < checked);
        (is_promised && was_foreseeable && pod.spec()["volumes"].is_null()).then_some("without a ready successor")
    }

    /// Called before the controller's deletion takes effect.
    pub(super) fn check_removal_against_policies(&mut self, key: &Key, object: &Value) {
        let claim = if key.plural == PODS { self.claim_on(text(&object["spec"]["nodeName"])) } else { Some(object) };
        let is_news =
            (key.plural == CLAIMS && !is_deleted(object)) || (key.plural == PODS && !self.is_unwanted_stray(key));
        if is_news && claim.is_some_and(|claim| self.is_paused(claim)) {
            self.violate(format!("{}/{} is deleted during a pause", key.plural, key.name));
        }
        let now = self.now();
        let Some((reason, began)) = move_reason(object, now).zip(marked(object)).filter(|_| is_news) else { return };
        let pods =
            self.index.pods_on(text(&object["status"]["nodeName"])).filter(|pod| pod.is_live() && !pod.is_daemon());
        let workloads: Vec<_> = pods.filter_map(|pod| pod.workload.clone()).collect();
        let mut faults = Vec::new();
        for spec in self.policies_at(label(object, keys::NODE_POOL), began).into_iter().filter(|_| reason != "Drifted")
        {
            let job = workloads.iter().find(|workload| workload.plural == "jobs" && spec["jobs"] == "Finish");
            faults.extend(job.map(|job| format!("Job {} is not left to finish", job.name)));
            let cooldown = parse_duration(text(&spec["podCooldown"])).unwrap_or_default().saturating_sub(HINDSIGHT);
            let is_cooling = |workload: &&Key| {
                let mut times = self.ledger.policies.moved.get(*workload).into_iter().flatten();
                workload.plural != "jobs" && times.any(|at| *at < began && now < *at + cooldown)
            };
            faults.extend(
                workloads.iter().find(is_cooling).map(|one| format!("{} is moved again within its cooldown", one.name)),
            );
        }
        faults
            .into_iter()
            .for_each(|fault| self.violate(format!("nodeclaim {} goes for savings, and {fault}", key.name)));
        // Moves are remembered only while some policy has a cooldown.
        let pools = self.objects.of_kind(POOLS).flat_map(|pool| self.policies_at(name(pool), began));
        if pools.into_iter().any(|spec| spec["podCooldown"].is_string()) {
            workloads
                .into_iter()
                .for_each(|workload| self.ledger.policies.moved.entry(workload).or_default().push(now));
        }
    }

    pub(super) fn forget_moved(&mut self) {
        self.ledger.policies.moved.clear();
    }
}
