//! Notices the pods that fit a working node by our reckoning, and that kube-scheduler does not bind all the same.

use std::{collections::HashMap, time::Duration};

use super::{Context, provision::CONTROLLER};
use crate::{
    cluster::Subject,
    explain,
    model::{MachineFacts, Pod, Snapshot, Stage, Timestamp, has_passed},
    scheduling::Plan,
};

const PATIENCE: Duration = Duration::from_secs(120);

/// By pod uid: since when every pass has placed it on an initialised node, and whether that is too long.
#[derive(Default)]
pub struct Unbound(HashMap<String, (Timestamp, bool)>);

impl Unbound {
    pub fn is_refused(&self, pod: &Pod) -> bool {
        self.0.get(&pod.uid).is_some_and(|(_, is_refused)| *is_refused)
    }

    /// Tells of each refused pod once: in an event, and in one line for each node.
    pub fn report(&mut self, cx: &Context, snapshot: &Snapshot, plan: &Plan) {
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
                cx.cluster.event(Subject::pod(pod), true, "FailedScheduling", message.clone());
            }
        }
    }

    /// Returns each node with the pods that have only now waited too long for it.
    fn update<'a>(&mut self, snapshot: &'a Snapshot, plan: &'a Plan) -> Vec<(&'a MachineFacts, Vec<&'a Pod>)> {
        let (earlier, mut news) = (std::mem::take(&mut self.0), Vec::new());
        for placement in &plan.existing {
            let machine = snapshot.machines.get(placement.machine);
            let Some(machine) = machine.filter(|machine| machine.facts.stage == Stage::Initialized) else { continue };
            let mut pods = Vec::new();
            for pod in placement.pods.iter().filter(|pod| pod.node_name.is_none()) {
                let (since, was_refused) = earlier.get(&pod.uid).copied().unwrap_or((snapshot.now, false));
                let is_refused = has_passed(since, PATIENCE, snapshot.now);
                self.0.insert(pod.uid.clone(), (since, is_refused));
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
    use crate::{model::Machine, scheduling::Placement};

    #[test]
    fn a_pod_that_stays_off_a_working_node_is_news_once() {
        let (mut unbound, pod) = (Unbound::default(), Arc::new(Pod::default()));
        let plan = Plan { existing: vec![Placement { machine: 0, pods: vec![pod.clone()] }], ..Plan::default() };
        let mut pass = |stage, second| {
            let facts = Arc::new(MachineFacts { stage, ..MachineFacts::default() });
            let (machines, now) = (vec![Machine { facts, pods: Vec::new() }], Timestamp::from_second(second).unwrap());
            let news = unbound.update(&Snapshot { machines, now, ..Snapshot::default() }, &plan).len();
            (news, unbound.is_refused(&pod))
        };
        assert_eq!(pass(Stage::Launched, 0), (0, false));
        let passes = [200, 319, 320, 321].map(|second| pass(Stage::Initialized, second));
        assert_eq!(passes, [(0, false), (0, false), (1, true), (0, true)]);
    }
}
