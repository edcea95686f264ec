//! Gets the pods off one node, and says what holds those that cannot leave.

pub mod nodes;
pub mod roll_call;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::{
    cluster::{ApiError, Subject},
    controllers::runtime::Env,
    convert::{Kind, NodeRecord, lifecycle},
    disruption::{PodBlock, drain_step},
    explain,
    model::{Pod, PodBudget, Removal, Timestamp, keys},
    state::Store,
    units::backoff::Backoff,
};

const CONCURRENCY: usize = 10;

const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));

/// One node's drain, from one step to the next.
#[derive(Debug, Default)]
pub struct Drain {
    /// By pod uid.
    asked: BTreeMap<String, Asked>,
}

#[derive(Debug)]
struct Asked {
    answer: Answer,
    at: Instant,
    times: u32,
}

#[derive(Debug, PartialEq)]
enum Answer {
    /// The pod is going or gone, though the store may not show it yet.
    Leaving,
    Refused(Vec<Arc<PodBudget>>),
    Failed(String),
}

/// The pods that a drain has yet to get rid of.
#[derive(Debug, Default)]
pub struct Remainder {
    pub remaining: usize,
    pub blocks: Vec<PodBlock>,
    /// The first request that failed for a cause other than a budget.
    pub failure: Option<String>,
}

impl Drain {
    /// Asks every pod whose turn it is to leave. A pod that cannot holds up no other of its wave.
    pub async fn step(
        &mut self,
        env: &Env,
        node: &NodeRecord,
        removal: &Removal,
        deadline: Option<Timestamp>,
        spares_last_ready: bool,
    ) -> Remainder {
        let pods = env.store().pods_on(&node.name);
        let step = drain_step(&pods, deadline, env.now());
        let awaited = if removal.cause.is_voluntary() && !step.evict.is_empty() {
            awaited_pods(&env.store())
        } else {
            BTreeSet::new()
        };
        let mut turn: Vec<_> =
            step.evict.iter().filter(|pod| !awaited.contains(&pod.uid)).map(|pod| (pod, None)).collect();
        turn.extend(step.delete.iter().map(|(pod, grace)| (pod, Some(*grace))));
        let uids: BTreeSet<_> = turn.iter().map(|(pod, _)| pod.uid.as_str()).collect();
        self.asked.retain(|uid, _| uids.contains(uid.as_str()));

        let (mut requests, mut spared) = (Vec::new(), Vec::new());
        for &(pod, grace) in &turn {
            let asked = self.asked.get(&pod.uid);
            // Under one lock, so that no two drains each count on the other's pod.
            let mut store = env.store();
            let may_stay = grace.is_none() && asked.is_none_or(|asked| asked.answer != Answer::Leaving);
            if may_stay && spares_last_ready && store.is_last_ready(pod, env.now()) {
                spared.push(PodBlock::LastReady(pod.clone()));
            } else if asked.is_none_or(|asked| asked.is_due(grace.is_some())) {
                store.begin_eviction(pod, env.now());
                requests.push(ask(env, node, pod, grace, removal));
            }
        }
        let answers: Vec<_> = stream::iter(requests).buffer_unordered(CONCURRENCY).collect().await;
        for (uid, answer) in answers {
            let times = self.asked.get(&uid).map_or(1, |asked| asked.times.saturating_add(1));
            let times = if answer == Answer::Leaving { u32::MAX } else { times };
            self.asked.insert(uid, Asked { answer, at: Instant::now(), times });
        }

        let blocks = step.protected.iter().cloned().map(PodBlock::Protected).collect();
        let mut progress = Remainder { remaining: step.remaining, blocks, failure: None };
        for (pod, _) in turn {
            match self.asked.get(&pod.uid).map(|asked| &asked.answer) {
                Some(Answer::Refused(budgets)) => progress.blocks.push(PodBlock::Budgets(pod.clone(), budgets.clone())),
                Some(Answer::Failed(error)) if progress.failure.is_none() => {
                    progress.failure = Some(format!("pod {pod} could not be evicted: {error}"));
                }
                _ => {}
            }
        }
        progress.blocks.extend(spared);
        progress
    }
}

/// The uids of the pods whose replacement their move has not opened yet.
fn awaited_pods(store: &Store) -> BTreeSet<String> {
    let lists = store
        .claims()
        .filter(|claim| !lifecycle::is_deleting(claim))
        .filter_map(|claim| lifecycle::annotation(claim, keys::AWAITED_PODS));
    lists.flat_map(|uids| uids.split(',')).map(str::to_owned).collect()
}

impl Asked {
    /// A deletion for the deadline does not wait out the pause that a budget caused.
    fn is_due(&self, is_forced: bool) -> bool {
        self.at.elapsed() >= RETRIES.pause(self.times) || (is_forced && matches!(self.answer, Answer::Refused(_)))
    }
}

/// Evicts the pod or, given a grace period, deletes it. Returns its uid with the answer.
async fn ask(env: &Env, node: &NodeRecord, pod: &Pod, grace: Option<u32>, removal: &Removal) -> (String, Answer) {
    let (namespace, cause) = (pod.shape.namespace.as_str(), explain::removal_message(removal));
    let (reply, event, message) = if grace.is_some() {
        let reply = env.cluster.delete(Kind::Pod, namespace, &pod.name, &pod.uid, grace).await;
        (reply, "Disrupted", format!("Deleted to meet its node's terminationGracePeriod ({cause})"))
    } else {
        let reply = env.cluster.evict(namespace, &pod.name, &pod.uid).await;
        if let Some(code) = reply.as_ref().map_or_else(ApiError::code, |()| Some(200)) {
            env.metrics.eviction_requested(code);
        }
        (reply, "Evicted", format!("Evicted, since its node is being removed ({cause})"))
    };
    let answer = match reply {
        Ok(()) => {
            if pod.deletion.is_none() {
                env.metrics.pod_drained(removal.cause.as_str(), &node.labels, pod.shape.is_daemon());
                env.cluster.event(Subject::pod(pod), false, event, message);
            }
            Answer::Leaving
        }
        Err(error) if error.is_namespace_terminating() => Answer::Leaving,
        Err(error) => {
            if matches!(error.code(), Some(403 | 429)) {
                env.store().cancel_eviction(pod);
            }
            let mut budgets = env.store().pod_budgets();
            budgets.retain(|budget| grace.is_none() && budget.covers(&pod.shape));
            interpret(error.code(), budgets).unwrap_or_else(|| Answer::Failed(error.to_string()))
        }
    };
    (pod.uid.clone(), answer)
}

/// An overloaded API server also answers 429 and 500, so budgets are blamed only if they cover the pod.
fn interpret(code: Option<u16>, budgets: Vec<Arc<PodBudget>>) -> Option<Answer> {
    match (code?, budgets.len()) {
        (404 | 409, _) => Some(Answer::Leaving),
        (429, 1..) | (500, 2..) => Some(Answer::Refused(budgets)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Selector;

    #[test]
    fn budgets_are_blamed_only_for_the_refusals_that_they_cause() {
        let budget = Arc::new(PodBudget {
            namespace: "shop".into(),
            name: "web".into(),
            selector: Selector::default(),
            disruptions_allowed: 0,
            never_allows: false,
            always_evicts_unready: false,
        });
        let is_blamed =
            |code, count| matches!(interpret(Some(code), vec![budget.clone(); count]), Some(Answer::Refused(_)));
        assert!(is_blamed(429, 1) && is_blamed(500, 2));
        assert!(!is_blamed(429, 0) && !is_blamed(500, 1) && !is_blamed(403, 1));
        assert_eq!(interpret(Some(409), vec![budget]), Some(Answer::Leaving));
    }
}
