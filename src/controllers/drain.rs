//! Gets the pods off one node, and says what holds those that cannot leave.

pub(super) mod nodes;
pub(super) mod roll_call;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::Context;
use crate::{
    cluster::{self, ApiError, Subject},
    convert::{Kind, NodeRecord},
    disruption::{PodBlock, drain_step},
    explain,
    model::{Pod, PodBudget, Removal, Timestamp},
};

const CONCURRENCY: usize = 10;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// One node's drain, from one step to the next.
#[derive(Debug, Default)]
pub struct Drain {
    /// By pod uid.
    asked: HashMap<String, Asked>,
}

#[derive(Debug)]
struct Asked {
    answer: Answer,
    at: Instant,
    pause: Duration,
}

#[derive(Debug, PartialEq)]
enum Answer {
    /// The pod is going or gone, though the store may not show it yet.
    Leaving,
    Refused(Vec<Arc<PodBudget>>),
    Failed(String),
}

/// How far a drain has come.
#[derive(Debug, Default)]
pub struct Progress {
    pub remaining: usize,
    pub blocks: Vec<PodBlock>,
    /// The first request that failed for a cause other than a budget.
    pub failure: Option<String>,
}

impl Drain {
    /// Asks every pod whose turn it is to leave. A pod that cannot holds up no other of its wave.
    pub async fn step(
        &mut self,
        cx: &Context,
        node: &NodeRecord,
        removal: &Removal,
        deadline: Option<Timestamp>,
    ) -> Progress {
        let pods = cx.cluster.store().pods_on(&node.name);
        let step = drain_step(&pods, deadline, cluster::now());
        let mut turn: Vec<_> = step.evict.iter().map(|pod| (pod, None)).collect();
        turn.extend(step.delete.iter().map(|(pod, grace)| (pod, Some(*grace))));
        let uids: HashSet<_> = turn.iter().map(|(pod, _)| pod.uid.as_str()).collect();
        self.asked.retain(|uid, _| uids.contains(uid.as_str()));

        let mut requests = Vec::new();
        for &(pod, grace) in &turn {
            if self.asked.get(&pod.uid).is_none_or(|asked| asked.is_due(grace.is_some())) {
                requests.push(ask(cx, pod, grace, removal));
            }
        }
        let answers: Vec<_> = stream::iter(requests).buffer_unordered(CONCURRENCY).collect().await;
        for (uid, answer) in answers {
            let pause = self.asked.get(&uid).map_or(FIRST_RETRY, |asked| (asked.pause * 2).min(LONGEST_RETRY));
            let pause = if answer == Answer::Leaving { LONGEST_RETRY } else { pause };
            self.asked.insert(uid, Asked { answer, at: Instant::now(), pause });
        }

        let blocks = step.protected.iter().cloned().map(PodBlock::Protected).collect();
        let mut progress = Progress { remaining: step.remaining, blocks, failure: None };
        for (pod, _) in turn {
            match self.asked.get(&pod.uid).map(|asked| &asked.answer) {
                Some(Answer::Refused(budgets)) => progress.blocks.push(PodBlock::Budgets(pod.clone(), budgets.clone())),
                Some(Answer::Failed(error)) if progress.failure.is_none() => {
                    progress.failure = Some(format!("pod {pod} could not be evicted: {error}"));
                }
                _ => {}
            }
        }
        progress
    }
}

impl Asked {
    /// A deletion for the deadline does not wait out the pause that a budget caused.
    fn is_due(&self, is_forced: bool) -> bool {
        self.at.elapsed() >= self.pause || (is_forced && matches!(self.answer, Answer::Refused(_)))
    }
}

/// Evicts the pod or, given a grace period, deletes it. Returns its uid with the answer.
async fn ask(cx: &Context, pod: &Pod, grace: Option<u32>, removal: &Removal) -> (String, Answer) {
    let (namespace, cause) = (pod.shape.namespace.as_str(), explain::removal_message(removal));
    let (reply, event, message) = if grace.is_some() {
        let reply = cx.cluster.delete(Kind::Pod, namespace, &pod.name, &pod.uid, grace).await;
        (reply, "Disrupted", format!("Deleted to meet its node's terminationGracePeriod ({cause})"))
    } else {
        let reply = cx.cluster.evict(namespace, &pod.name, &pod.uid).await;
        if let Some(code) = reply.as_ref().map_or_else(ApiError::code, |()| Some(200)) {
            cx.metrics.eviction_requested(code);
        }
        (reply, "Evicted", format!("Evicted, since its node is being removed ({cause})"))
    };
    let answer = match reply {
        Ok(()) => {
            if pod.deletion.is_none() {
                cx.metrics.pod_drained(removal.cause.as_str());
                cx.cluster.event(Subject::pod(pod), false, event, message);
            }
            Answer::Leaving
        }
        Err(error) => {
            let mut budgets = cx.cluster.store().pod_budgets();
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
