//! Remembers from pass to pass which pods no node is coming for, why, since when, and what each was last told.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    explain::{self, Owner, Reason},
    model::{Pod, Snapshot, Stage, Timestamp, has_passed},
    scheduling::{Plan, Unschedulable},
    telemetry::ProvisioningGauges,
};

/// Just longer than the same event is muted for.
const REMINDER: Duration = Duration::from_secs(301);

/// Why no node is coming for a group of like pods.
pub struct Explanation {
    /// The same for as long as these pods wait for this reason.
    pub topic: String,
    pub reason: Reason,
    pub message: String,
    /// The nearest miss.
    pub pool: Option<String>,
    /// A JSON array.
    pub rejections: String,
    /// The pools that would take the pods but for an operator's reason.
    blocked_in: Vec<(String, Reason)>,
}

impl Explanation {
    fn of(group: &Unschedulable) -> Self {
        let reason = Reason::of(group);
        let reasons = group.rejections.iter().map(|(pool, rejection)| (pool.clone(), Reason::of_rejection(rejection)));
        Self {
            topic: group.pods.first().map(|pod| topic(pod, reason)).unwrap_or_default(),
            reason,
            message: explain::pod_message(group),
            pool: group.rejections.first().map(|(pool, _)| pool.clone()),
            rejections: explain::rejections_json(group).to_string(),
            blocked_in: reasons.filter(|(_, reason)| reason.owner() == Owner::Operator).collect(),
        }
    }

    fn not_provisioned(pod: &Pod, pool: &str, grace: Duration) -> Self {
        Self {
            topic: topic(pod, Reason::NotProvisioned),
            reason: Reason::NotProvisioned,
            message: explain::not_provisioned_message(pool, grace),
            pool: Some(pool.to_owned()),
            rejections: "[]".to_owned(),
            blocked_in: Vec::new(),
        }
    }
}

fn topic(pod: &Pod, reason: Reason) -> String {
    format!("{}/{}", pod.shape.key(), reason.as_str())
}

struct Entry {
    pod: Arc<Pod>,
    since: Timestamp,
    /// `None` while the observed autoscaler still has time to make a claim.
    explanation: Option<Arc<Explanation>>,
    /// Since when the observed autoscaler could have made one.
    fits_since: Option<Timestamp>,
    told: Option<(Arc<Explanation>, Timestamp)>,
}

/// By pod uid.
#[derive(Default)]
pub struct Waiting(BTreeMap<String, Entry>);

impl Waiting {
    /// `claim_grace` is set when observing. `is_retrying` tells the pools whose nodes have been failing to join.
    pub fn update(
        &mut self,
        snapshot: &Snapshot,
        plan: &Plan,
        claim_grace: Option<Duration>,
        is_retrying: impl Fn(&str) -> bool,
    ) {
        let (mut earlier, now) = (std::mem::take(&mut self.0), snapshot.now);
        for group in &plan.unschedulable {
            let explanation = Arc::new(Explanation::of(group));
            for pod in &group.pods {
                let entry = Entry::carried_over(&mut earlier, pod, now);
                self.0.insert(
                    pod.uid.clone(),
                    Entry { explanation: Some(explanation.clone()), fits_since: None, ..entry },
                );
            }
        }
        if let Some(grace) = claim_grace {
            for (node, pod) in plan.nodes.iter().flat_map(|node| node.pods.iter().map(move |pod| (node, pod))) {
                let entry = Entry::carried_over(&mut earlier, pod, now);
                let fits_since = entry.fits_since.unwrap_or(now);
                let explanation = has_passed(fits_since, grace, now).then(|| {
                    // Like pods may swap pools from one plan to the next, which is no news.
                    let known = entry.explanation.clone().filter(|known| known.reason == Reason::NotProvisioned);
                    known.unwrap_or_else(|| Arc::new(Explanation::not_provisioned(pod, &node.pool, grace)))
                });
                self.0.insert(pod.uid.clone(), Entry { explanation, fits_since: Some(fits_since), ..entry });
            }
            return;
        }

        // A retry that has not succeeded yet resets no alert.
        let unproven = plan.existing.iter().filter(|placement| {
            snapshot.machines.get(placement.machine).is_some_and(|machine| match machine.facts.stage {
                Stage::Planned => true,
                Stage::Launched | Stage::Registered => machine.facts.pool().is_some_and(&is_retrying),
                Stage::Initialized => false,
            })
        });
        let on_new_nodes = plan.nodes.iter().flat_map(|node| &node.pods);
        let pauses = &snapshot.ongoing.pod_pauses;
        let placed = plan.existing.iter().flat_map(|placement| &placement.pods);
        let unbindable = placed.filter(|pod| !pauses.is_empty() && pauses.contains_key(&pod.pause_key()));
        for pod in
            unproven.flat_map(|placement| &placement.pods).chain(unbindable).chain(on_new_nodes).chain(&plan.deferred)
        {
            if let Some(entry) = earlier.remove(&pod.uid).filter(Entry::has_met_the_cloud) {
                self.0.insert(pod.uid.clone(), entry);
            }
        }
    }

    fn stuck(&self) -> impl Iterator<Item = (&Entry, &Arc<Explanation>)> {
        self.0.values().filter_map(|entry| Some((entry, entry.explanation.as_ref()?)))
    }

    /// The gauges that are about pods.
    pub fn gauges(&self) -> ProvisioningGauges {
        let mut gauges = ProvisioningGauges::default();
        for (entry, explanation) in self.stuck() {
            *gauges.unschedulable.entry(explanation.reason).or_default() += 1;
            let oldest = gauges.oldest.entry(explanation.reason.owner()).or_insert(entry.since);
            *oldest = entry.since.min(*oldest);
            for key in &explanation.blocked_in {
                *gauges.blocked.entry(key.clone()).or_default() += 1;
            }
        }
        gauges
    }

    /// By topic: the explanation, the first pod that has it, and how many do.
    pub fn groups(&self) -> BTreeMap<&str, (&Explanation, &Pod, usize)> {
        let mut groups: BTreeMap<&str, (&Explanation, &Pod, usize)> = BTreeMap::new();
        for (entry, explanation) in self.stuck() {
            let (explanation, pod): (&Explanation, &Pod) = (explanation.as_ref(), entry.pod.as_ref());
            let group = groups.entry(&explanation.topic).or_insert((explanation, pod, 0));
            if pod.name < group.1.name {
                (group.0, group.1) = (explanation, pod);
            }
            group.2 += 1;
        }
        groups
    }

    /// The pods that have news or are due a reminder, those left longest without a word first, as many as `grant` allows.
    pub fn take_untold(&mut self, grant: impl FnOnce(usize) -> usize, now: Timestamp) -> Vec<(Arc<Pod>, String)> {
        let mut due: Vec<_> = self.0.values_mut().filter(|entry| entry.is_untold(now)).collect();
        due.sort_by_key(|entry| (entry.told.as_ref().map(|(_, when)| *when), entry.since));
        let tell = |entry: &mut Entry| {
            let explanation = entry.explanation.clone()?;
            let message = explanation.message.clone();
            entry.told = Some((explanation, now));
            Some((entry.pod.clone(), message))
        };
        let most = grant(due.len());
        due.into_iter().take(most).filter_map(tell).collect()
    }
}

impl Entry {
    fn carried_over(earlier: &mut BTreeMap<String, Self>, pod: &Arc<Pod>, now: Timestamp) -> Self {
        earlier.remove(&pod.uid).unwrap_or_else(|| {
            // Counting from its creation keeps the wait across a restart. A displaced pod has only now begun to wait.
            let since = pod.created.filter(|_| pod.node_name.is_none()).unwrap_or(now);
            Self { pod: pod.clone(), since, explanation: None, fits_since: None, told: None }
        })
    }

    fn has_met_the_cloud(&self) -> bool {
        self.explanation
            .as_ref()
            .is_some_and(|explanation| matches!(explanation.reason, Reason::Capacity | Reason::CloudError))
    }

    fn is_untold(&self, now: Timestamp) -> bool {
        self.explanation.as_ref().is_some_and(|explanation| {
            let told = self.told.as_ref();
            told.is_none_or(|(told, when)| told.message != explanation.message || has_passed(*when, REMINDER, now))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Labels, Machine, MachineFacts, NotReady, keys},
        scheduling::{CloudRefusal, Placement, Rejection},
    };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn pods() -> Vec<Arc<Pod>> {
        ["a", "b"].map(|uid| Arc::new(Pod { uid: uid.into(), created: Some(at(5)), ..Pod::default() })).to_vec()
    }

    fn shortage() -> Rejection {
        Rejection::NoCapacity(CloudRefusal { code: "None".into(), detail: String::new(), retry_at: at(0) })
    }

    fn reject(waiting: &mut Waiting, rejection: Rejection) {
        let group = Unschedulable { pods: pods(), rejections: vec![("x86".into(), rejection)] };
        waiting.update(&Snapshot::default(), &Plan { unschedulable: vec![group], ..Plan::default() }, None, |_| false);
    }

    /// Returns how many pods still count as unschedulable.
    fn place(waiting: &mut Waiting, stage: Stage, is_retrying: bool) -> usize {
        let labels = Labels::from([(keys::NODE_POOL.into(), "x86".into())]);
        let facts = Arc::new(MachineFacts { stage, labels, ..MachineFacts::default() });
        let snapshot = Snapshot { machines: vec![Machine { facts, pods: Vec::new() }], ..Snapshot::default() };
        let plan = Plan { existing: vec![Placement { machine: 0, pods: pods() }], ..Plan::default() };
        waiting.update(&snapshot, &plan, None, |_| is_retrying);
        waiting.gauges().unschedulable.values().sum()
    }

    #[test]
    fn a_pod_keeps_the_clouds_reason_and_its_wait_until_a_retry_succeeds() {
        let mut waiting = Waiting::default();
        reject(&mut waiting, shortage());
        assert_eq!(place(&mut waiting, Stage::Planned, false), 2);
        assert_eq!(waiting.gauges().oldest[&Owner::Operator], at(5));
        assert_eq!(place(&mut waiting, Stage::Launched, true), 2);
        assert_eq!(place(&mut waiting, Stage::Launched, false), 0);

        reject(&mut waiting, Rejection::NodePoolNotReady(NotReady::Deleting));
        assert_eq!(place(&mut waiting, Stage::Planned, true), 0);
    }

    #[test]
    fn each_pod_hears_of_a_change_in_turn_and_is_otherwise_only_reminded() {
        let mut waiting = Waiting::default();
        reject(&mut waiting, shortage());
        assert_eq!([0, 1, 2].map(|second| waiting.take_untold(|_| 1, at(second)).len()), [1, 1, 0]);
        reject(&mut waiting, shortage());
        assert!(waiting.take_untold(|_| 9, at(3)).is_empty());
        reject(&mut waiting, Rejection::NodePoolNotReady(NotReady::Deleting));
        assert_eq!([4, 300, 305].map(|second| waiting.take_untold(|_| 9, at(second)).len()), [2, 0, 2]);
    }
}
