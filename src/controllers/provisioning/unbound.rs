//! Notices the pods that fit a working node by our reckoning, and that kube-scheduler does not bind all the same.
//! Another node would not help them either, so their launches back off.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::json;

use super::CONTROLLER;
use crate::{
    cluster::Subject,
    controllers::runtime::Env,
    convert::{Kind, Record},
    explain,
    model::{MachineFacts, Pause, Pod, Snapshot, Timestamp, has_passed, keys},
    scheduling::Plan,
    units::backoff::Backoff,
};

const PATIENCE: Duration = Duration::from_secs(120);

const RETRIES: Backoff = Backoff::new(Duration::from_secs(10 * 60), Duration::from_secs(2 * 3600));
/// Bounds a pool's annotation.
const MOST_PAUSES: usize = 300;

#[derive(Default)]
pub struct Unbound {
    /// By pod uid: since when every pass has placed it on an initialised node, and whether that is too long.
    placed: BTreeMap<String, (Timestamp, bool)>,
    /// By pause key, the pool and the name of each node that has taken no pod of that kind.
    in_vain: BTreeMap<String, (String, String)>,
}

impl Unbound {
    pub fn is_refused(&self, pod: &Pod) -> bool {
        self.placed.get(&pod.uid).is_some_and(|(_, is_refused)| *is_refused)
    }

    /// Tells of each refused pod once: in an event, and in one line for each node.
    pub fn report(&mut self, env: &Env, snapshot: &Snapshot, plan: &Plan) {
        for (facts, pods) in self.update(snapshot, plan) {
            let Some(pod) = pods.first() else { continue };
            tracing::warn!(
                controller = CONTROLLER,
                %pod,
                count = pods.len(),
                nodepool = facts.pool(),
                nodeclaim = facts.claim.as_ref().map(|claim| claim.name.as_str()),
                node = facts.name.as_str(),
                provider_id = facts.provider_id.as_deref(),
                "pod fits a node, but kube-scheduler does not bind it"
            );
            let message = explain::unbound_message(&facts.name);
            for pod in pods {
                env.cluster.event(Subject::pod(pod), true, "FailedScheduling", message.clone());
            }
        }
    }

    /// Starts the pauses that the last report called for, and ends those whose pods have gone. Says whether it could.
    pub async fn store_pauses(&self, env: &Env, snapshot: &Snapshot) -> bool {
        let known = &snapshot.ongoing.pod_pauses;
        if known.is_empty() && self.in_vain.is_empty() {
            return true;
        }
        let waiting: BTreeSet<_> = snapshot.pending.iter().map(|pod| pod.pause_key()).collect();
        let mut all_written = true;
        for pool in &snapshot.pools {
            let Some(Record::Pool(record)) = env.store().record(Kind::NodePool, "", &pool.name).cloned() else {
                continue;
            };
            let kept = record.pod_pauses.clone().into_iter().filter(|(key, _)| waiting.contains(key));
            let struck = self.in_vain.iter().filter(|(_, (own, _))| *own == pool.name);
            let struck =
                struck.map(|(key, (_, node))| (key.clone(), Pause::after(known.get(key), RETRIES, node, snapshot.now)));
            let pauses = Pause::latest(kept.chain(struck), MOST_PAUSES);
            if pauses != record.pod_pauses {
                let text = (!pauses.is_empty()).then(|| json!(pauses).to_string());
                let patch = json!({ "metadata": { "annotations": { (keys::POD_BACKOFFS): text } } });
                all_written &= env.cluster.patch(Kind::NodePool, "", &pool.name, &patch).await.is_ok();
            }
        }
        all_written
    }

    /// Returns each node with the pods that have only now waited too long for it.
    fn update<'a>(&mut self, snapshot: &'a Snapshot, plan: &'a Plan) -> Vec<(&'a MachineFacts, Vec<&'a Pod>)> {
        let (earlier, mut news) = (std::mem::take(&mut self.placed), Vec::new());
        self.in_vain.clear();
        for placement in &plan.existing {
            let machine = snapshot.machines.get(placement.machine);
            let Some(machine) = machine.filter(|machine| machine.facts.is_up() && !machine.facts.is_held()) else {
                continue;
            };
            let mut pods = Vec::new();
            for pod in placement.pods.iter().filter(|pod| pod.node_name.is_none()) {
                let (since, was_refused) = earlier.get(&pod.uid).copied().unwrap_or((snapshot.now, false));
                let is_refused = has_passed(since, PATIENCE, snapshot.now);
                self.placed.insert(pod.uid.clone(), (since, is_refused));
                if is_refused
                    && let Some(pool) = machine.facts.pool()
                    && !machine.pods.iter().any(|other| other.shape == pod.shape && other.volumes == pod.volumes)
                {
                    self.in_vain.insert(pod.pause_key(), (pool.to_owned(), machine.facts.name.clone()));
                }
                if is_refused && !was_refused {
                    pods.push(pod.as_ref());
                }
            }
            if !pods.is_empty() {
                news.push((machine.facts.as_ref(), pods));
            }
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        model::{Machine, Stage},
        scheduling::Placement,
    };

    #[test]
    fn a_pod_that_stays_off_a_working_node_is_news_once() {
        let (mut unbound, pod) = (Unbound::default(), Arc::new(Pod::default()));
        let plan = Plan { existing: vec![Placement { machine: 0, pods: vec![pod.clone()] }], ..Plan::default() };
        let mut pass = |stage, second| {
            let facts = Arc::new(MachineFacts { stage, ready: true, ..MachineFacts::default() });
            let (machines, now) = (vec![Machine { facts, pods: Vec::new() }], Timestamp::from_second(second).unwrap());
            let news = unbound.update(&Snapshot { machines, now, ..Snapshot::default() }, &plan).len();
            (news, unbound.is_refused(&pod))
        };
        assert_eq!(pass(Stage::Launched, 0), (0, false));
        let passes = [200, 319, 320, 321].map(|second| pass(Stage::Initialized, second));
        assert_eq!(passes, [(0, false), (0, false), (1, true), (0, true)]);
    }
}
