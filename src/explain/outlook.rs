//! The answer to "why is my pod pending?": where each pod stands, and whether a node is coming.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{
    Owner, Reason,
    fix::{Adviser, Fix},
    json::{PoolRejection, pod_names, pool_rejections},
    pod_message, rejection, text,
};
use crate::{
    model::{CapacityType, MachineFacts, Outage, OutageKind, Phase, Pod, Snapshot, Stage, has_passed, keys},
    scheduling::{NewNode, Plan, Unschedulable},
};

/// A running controller makes a claim within seconds, so a pod that has waited this long points at the controller.
const CLAIM_EXPECTED_WITHIN: Duration = Duration::from_secs(120);

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    NoNodeComing,
    Deferred,
    WillLaunch,
    NodeOnItsWay,
    FitsExistingNode,
    Preempting,
    NotTried,
    Gated,
    /// No node is ever launched for it.
    Unmanaged,
    Starting,
    Terminating,
    Running,
    Finished,
}

impl Outlook {
    pub fn headline(self) -> &'static str {
        match self {
            Self::NoNodeComing => "no node is coming",
            Self::Deferred => "waiting for other launches",
            Self::WillLaunch => "a node will be launched",
            Self::NodeOnItsWay => "a node is on its way",
            Self::FitsExistingNode => "fits an existing node",
            Self::Preempting => "taking the place of other pods",
            Self::NotTried => "not yet tried by the scheduler",
            Self::Gated => "held by a scheduling gate",
            Self::Unmanaged => "no node is launched for such a pod",
            Self::Starting => "has a node, and is starting",
            Self::Terminating => "being deleted",
            Self::Running => "running",
            Self::Finished => "finished",
        }
    }

    pub fn is_waiting(self) -> bool {
        self < Self::Starting
    }
}

/// Pods of one workload that stand alike.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer<'a> {
    pub workload: String,
    #[serde(serialize_with = "pod_names")]
    pub pods: Vec<Arc<Pod>>,
    pub state: Outlook,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// The nodes or claims that they are on, or expected on.
    pub nodes: Vec<&'a str>,
    pub node_pools: Vec<PoolRejection<'a>>,
    pub fixes: Vec<Fix>,
}

/// What the plan has in store for a pod.
#[derive(Clone, Copy)]
enum Fate<'a> {
    New(&'a NewNode),
    Existing(&'a MachineFacts),
    Deferred,
    /// With its index in the plan, since one workload may have several groups.
    Refused(usize, &'a Unschedulable),
    NotPending,
}

/// Answers for `pods`, the worst first. `live` says that a controller should be acting on this snapshot.
pub fn answers<'a>(snapshot: &'a Snapshot, plan: &'a Plan, pods: &[&'a Arc<Pod>], live: bool) -> Vec<Answer<'a>> {
    let fates = fates(snapshot, plan);
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &pod in pods {
        let fate = fates.get(&identity(pod)).copied().unwrap_or(Fate::NotPending);
        let refusal = if let Fate::Refused(index, _) = fate { index } else { 0 };
        groups.entry((outlook(pod, fate), text::workload(pod), refusal)).or_default().push((pod, fate));
    }
    let adviser = Adviser::new(snapshot, plan);
    let mut answers = Vec::new();
    for ((state, workload, _), mut members) in groups {
        members.sort_by(|(left, _), (right, _)| left.name.cmp(&right.name));
        let mut nodes: Vec<_> = members.iter().filter_map(|&(pod, fate)| node_of(pod, fate)).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let mut answer = Answer {
            workload,
            pods: members.iter().map(|&(pod, _)| Arc::clone(pod)).collect(),
            state,
            message: describe(state, &members, &nodes),
            reason: None,
            owner: None,
            nodes,
            node_pools: Vec::new(),
            fixes: Vec::new(),
        };
        if let Some(&(_, Fate::Refused(_, group))) = members.first() {
            answer.reason = Some(Reason::of(group));
            answer.node_pools = pool_rejections(group);
            answer.fixes = adviser.fixes(group);
        } else if let Some(outage) = members.iter().find_map(|&(_, fate)| retried_outage(snapshot, fate)) {
            answer.mark_as_retry(outage);
        } else if live && state == Outlook::WillLaunch && answer.pods.iter().any(|pod| is_long_waiting(snapshot, pod)) {
            answer.fixes.push(Fix::say("if no NodeClaim appears within seconds, check that the controller is running"));
        }
        answer.owner = answer.reason.map(Reason::owner);
        answers.push(answer);
    }
    answers
}

impl Answer<'_> {
    fn mark_as_retry(&mut self, outage: &Outage) {
        let failure = rejection::quoted(&outage.code, &outage.detail);
        let tries = text::count(outage.strikes.max(1) as usize, "failed launch attempt");
        self.message = format!("{}; this is a retry after {tries} ({failure})", self.message);
        self.reason = Some(match outage.kind {
            OutageKind::NoCapacity => Reason::Capacity,
            OutageKind::LaunchFailed => Reason::CloudError,
        });
    }
}

fn identity(pod: &Pod) -> (&str, &str) {
    (&pod.shape.namespace, &pod.name)
}

fn fates<'a>(snapshot: &'a Snapshot, plan: &'a Plan) -> FxHashMap<(&'a str, &'a str), Fate<'a>> {
    let new = plan.nodes.iter().map(|node| (&node.pods, Fate::New(node)));
    let existing = plan.existing.iter().filter_map(|placement| {
        Some((&placement.pods, Fate::Existing(&snapshot.machines.get(placement.machine)?.facts)))
    });
    let refused =
        plan.unschedulable.iter().enumerate().map(|(index, group)| (&group.pods, Fate::Refused(index, group)));
    let all = new.chain(existing).chain(refused).chain([(&plan.deferred, Fate::Deferred)]);
    all.flat_map(|(pods, fate)| pods.iter().map(move |pod| (identity(pod), fate))).collect()
}

fn outlook(pod: &Pod, fate: Fate<'_>) -> Outlook {
    match fate {
        Fate::Refused(..) => Outlook::NoNodeComing,
        Fate::Deferred => Outlook::Deferred,
        Fate::New(_) => Outlook::WillLaunch,
        Fate::Existing(machine) if machine.stage < Stage::Initialized => Outlook::NodeOnItsWay,
        Fate::Existing(_) => Outlook::FitsExistingNode,
        Fate::NotPending if pod.is_finished() => Outlook::Finished,
        Fate::NotPending if pod.deletion.is_some() => Outlook::Terminating,
        Fate::NotPending if pod.node_name.is_some() && pod.phase == Phase::Pending => Outlook::Starting,
        Fate::NotPending if pod.node_name.is_some() => Outlook::Running,
        Fate::NotPending if pod.gated => Outlook::Gated,
        Fate::NotPending if pod.nominated_node.is_some() => Outlook::Preempting,
        Fate::NotPending if pod.unschedulable || pod.shape.is_daemon() || pod.shape.node_terms.shuns_pools() => {
            Outlook::Unmanaged
        }
        Fate::NotPending => Outlook::NotTried,
    }
}

fn node_of<'a>(pod: &'a Pod, fate: Fate<'a>) -> Option<&'a str> {
    match fate {
        Fate::Existing(machine) => Some(&machine.name),
        Fate::NotPending => pod.node_name.as_deref().or(pod.nominated_node.as_deref()),
        Fate::New(_) | Fate::Deferred | Fate::Refused(..) => None,
    }
}

fn describe(state: Outlook, members: &[(&Arc<Pod>, Fate<'_>)], nodes: &[&str]) -> String {
    let Some(&(pod, fate)) = members.first() else { return String::new() };
    let nodes = text::list(nodes, "and");
    let message = match (fate, state) {
        (Fate::Refused(_, group), _) => return pod_message(group),
        (Fate::New(_), _) => describe_launches(members),
        (Fate::Deferred, _) => "launches or moves that are under way hold the rest of a limit".to_owned(),
        (Fate::Existing(_), Outlook::NodeOnItsWay) => format!("waiting for {nodes} to start"),
        (Fate::Existing(_), _) => format!("there is room on {nodes}, and kube-scheduler has the last word"),
        (_, Outlook::Preempting) => format!("kube-scheduler is making room on {nodes}"),
        (_, Outlook::NotTried) => "a node is launched only once the pod's scheduler has found none".to_owned(),
        (_, Outlook::Gated) => "whoever set spec.schedulingGates has to remove them".to_owned(),
        (_, Outlook::Unmanaged) if pod.shape.is_daemon() => "a DaemonSet's pod needs room on its own node".to_owned(),
        (_, Outlook::Unmanaged) => "it asks for a node outside every pool".to_owned(),
        _ if nodes.is_empty() => "it needs no node".to_owned(),
        _ => format!("on {nodes}"),
    };
    match (&pod.node_name, fate) {
        (Some(_), Fate::NotPending) | (None, _) => message,
        (Some(leaving), _) => format!("its node {leaving} is being removed; {message}"),
    }
}

fn describe_launches(members: &[(&Arc<Pod>, Fate<'_>)]) -> String {
    let nodes: BTreeMap<_, _> = members
        .iter()
        .filter_map(|&(_, fate)| if let Fate::New(node) = fate { Some((&node.name, node)) } else { None })
        .collect();
    let mut kinds: BTreeMap<_, usize> = BTreeMap::new();
    for node in nodes.values() {
        *kinds.entry((&node.pool, &node.instance_type.name, node.capacity_type.as_str())).or_default() += 1;
    }
    let kinds = kinds.into_iter().map(|((pool, instance_type, capacity), nodes)| {
        format!("{nodes} {capacity} {instance_type} in nodepool {pool}")
    });
    format!("{} ({})", text::list(kinds, "and"), text::hourly(nodes.values().map(|node| node.price).sum()))
}

/// The failure that this very offering met last time. The controller forgets it once a launch succeeds.
fn retried_outage<'a>(snapshot: &'a Snapshot, fate: Fate<'_>) -> Option<&'a Outage> {
    let (pool, instance_type, zone, capacity_type, launched) = match fate {
        Fate::New(node) => {
            (node.pool.as_str(), node.instance_type.name.as_str(), node.zone.as_str(), node.capacity_type, false)
        }
        Fate::Existing(machine) if machine.stage < Stage::Initialized => (
            machine.pool()?,
            machine.label(keys::INSTANCE_TYPE)?,
            machine.label(keys::ZONE)?,
            CapacityType::from_label(machine.label(keys::CAPACITY_TYPE)?)?,
            machine.stage > Stage::Planned,
        ),
        _ => return None,
    };
    snapshot.outages.iter().find(|outage| {
        let applies = if outage.kind == OutageKind::NoCapacity { !launched } else { outage.pool == pool };
        applies && outage.scope.covers(instance_type, zone, capacity_type)
    })
}

fn is_long_waiting(snapshot: &Snapshot, pod: &Pod) -> bool {
    pod.node_name.is_none()
        && pod.created.is_some_and(|created| has_passed(created, CLAIM_EXPECTED_WITHIN, snapshot.now))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Machine, NodeTerms, OutageScope, PodShape, Requirement, Selector, Test, Timestamp},
        scheduling::Placement,
    };

    #[test]
    fn pods_outside_the_plan_are_told_apart() {
        let bound = Pod { node_name: Some("n".into()), ..Pod::default() };
        let cases = [
            (Pod::default(), Outlook::NotTried),
            (Pod { gated: true, ..Pod::default() }, Outlook::Gated),
            (Pod { nominated_node: Some("n".into()), unschedulable: true, ..Pod::default() }, Outlook::Preempting),
            (Pod { phase: Phase::Running, ..bound.clone() }, Outlook::Running),
            (Pod { phase: Phase::Succeeded, ..bound.clone() }, Outlook::Finished),
            (bound, Outlook::Starting),
        ];
        for (pod, expected) in cases {
            assert_eq!(outlook(&pod, Fate::NotPending), expected);
        }
    }

    #[test]
    fn a_pod_is_unmanaged_only_if_every_term_shuns_the_pools() {
        let outside = || Selector(vec![Requirement { key: keys::NODE_POOL.into(), test: Test::DoesNotExist }]);
        let inside = Selector(vec![Requirement::equals(keys::NODE_POOL, "x86")]);
        for (terms, expected) in [(vec![outside()], Outlook::Unmanaged), (vec![outside(), inside], Outlook::NotTried)] {
            let shape = Arc::new(PodShape { node_terms: NodeTerms(terms), ..PodShape::default() });
            assert_eq!(outlook(&Pod { shape, ..Pod::default() }, Fate::NotPending), expected);
        }
    }

    #[test]
    fn a_claim_is_on_its_way_and_a_retry_says_so() {
        let labels = [
            (keys::NODE_POOL, "x86"),
            (keys::INSTANCE_TYPE, "m5.large"),
            (keys::ZONE, "a"),
            (keys::CAPACITY_TYPE, "spot"),
        ];
        let labels = labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let facts = MachineFacts { name: "x86-abc".into(), stage: Stage::Planned, labels, ..MachineFacts::default() };
        let mut snapshot =
            Snapshot { machines: vec![Machine { facts: Arc::new(facts), pods: Vec::new() }], ..Snapshot::default() };
        let pod = Arc::new(Pod::default());
        let plan = Plan { existing: vec![Placement { machine: 0, pods: vec![Arc::clone(&pod)] }], ..Plan::default() };

        let first = answers(&snapshot, &plan, &[&pod], true).remove(0);
        assert_eq!((first.state, first.reason, first.nodes), (Outlook::NodeOnItsWay, None, vec!["x86-abc"]));

        snapshot.outages.push(Outage {
            kind: OutageKind::LaunchFailed,
            pool: "x86".into(),
            scope: OutageScope::default(),
            code: "VcpuLimitExceeded".into(),
            detail: String::new(),
            strikes: 2,
            until: Timestamp::UNIX_EPOCH,
        });
        let retry = answers(&snapshot, &plan, &[&pod], true).remove(0);
        assert_eq!((retry.reason, retry.owner), (Some(Reason::CloudError), Some(Owner::Operator)));
        assert!(retry.message.ends_with("a retry after 2 failed launch attempts (VcpuLimitExceeded)"));
    }
}
