//! What a cluster or a set of manifests uses that headroom does not implement.

use std::collections::BTreeSet;

use super::{SURGE_FORBIDDEN, blocker_message, text};
use crate::{
    api::{
        NodePool,
        validate::{self, Objection, Validate},
    },
    disruption::{self, Blocker},
    input::{Manifests, Skip},
    limits::schedules_never_open,
    model::{Cause, DisruptionReason, NotReady, Pod, PodShape, Pool, Snapshot, Timestamp, WindowReason, keys},
    units::window::Window,
};

/// Why the controller would refuse a class or a CapacityLimit.
pub fn refused_object<K: Validate + kube::Resource<DynamicType = ()>>(object: &K) -> Vec<String> {
    let name = object.meta().name.as_deref().unwrap_or_default();
    let clauses = match validate::objection(object) {
        Some(Objection::Unsupported(_)) => unsupported_clauses(object),
        Some(Objection::Invalid(fault)) => vec![format!("is invalid: {fault}")],
        None => Vec::new(),
    };
    clauses.iter().map(|clause| format!("{} {name} {clause}", K::kind(&()))).collect()
}

/// Why the controller would refuse a pool, and what it would not do as written. `pool` is `object` in a snapshot.
pub fn pool_warnings(object: &NodePool, pool: &Pool, now: Timestamp) -> Vec<String> {
    let mut clauses = unsupported_clauses(object);
    if let Some(NotReady::Invalid(fault)) = &pool.not_ready {
        clauses.push(format!("is invalid: {fault}"));
    }
    for (key, _) in pool.min_values.iter().filter(|(key, fewest)| *fewest > 1 && !keys::is_decided_by_type(key)) {
        clauses.push(format!("sets minValues on {key}, which headroom does not enforce"));
    }
    for budget in &object.spec.disruption.budgets {
        if let (Some(schedule), Some(duration)) = (&budget.schedule, &budget.duration)
            && let Err(error) = Window::parse(schedule, duration)
        {
            clauses.push(format!("has a disruption budget that lets no node go at any time: {error}"));
        }
    }
    let shut: Vec<_> =
        DisruptionReason::ALL.into_iter().filter(|reason| schedules_never_open(pool, *reason, now)).collect();
    if !shut.is_empty() {
        let reasons = text::list(shut.into_iter().map(|reason| Cause::from(reason).as_str()), "or");
        clauses.push(format!("has budgets of 0 whose schedules leave no gap, so no {reasons} node ever goes"));
    }
    clauses.iter().map(|clause| format!("NodePool {} {clause}", pool.name)).collect()
}

/// Why a pool shows no consolidation, or why its policies would do less than they say.
pub fn policy_warnings(snapshot: &Snapshot, pool: &Pool) -> Vec<String> {
    let holds = disruption::policy_holds(snapshot, pool).into_iter().filter(|hold| match hold {
        Blocker::OutsideWindow { reason, opens, .. } => {
            opens.is_none() || matches!(reason, WindowReason::Empty | WindowReason::Underutilized)
        }
        _ => true,
    });
    let forbidden = pool.policies.any(|policy| policy.is_surge_forbidden).then(|| SURGE_FORBIDDEN.to_owned());
    let clauses = holds.map(|hold| blocker_message(&hold)).chain(forbidden);
    clauses.map(|clause| format!("NodePool {}: {clause}", pool.name)).collect()
}

fn unsupported_clauses(object: &impl Validate) -> Vec<String> {
    let fields = validate::unsupported_fields(object);
    fields.iter().map(|field| format!("uses {field}, which headroom does not support")).collect()
}

/// One warning for each workload, running or not, that headroom could not launch a node for.
pub fn unsupported_pods<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeSet<String> {
    let warning = |pod: &Pod| {
        let field = pod.shape.unsupported.as_ref().filter(|_| !pod.is_finished())?;
        Some(format!("{} uses {field}, so headroom launches no node for it", text::workload(pod)))
    };
    pods.filter_map(warning).collect()
}

/// What resource claims ask for that the plan leaves out, although it launches nodes.
pub fn unplanned_devices(snapshot: &Snapshot, has_constraints: impl Fn(&Pod) -> bool) -> BTreeSet<String> {
    let unbound = snapshot.pending.iter().chain(snapshot.buffers.iter().flat_map(|buffer| &buffer.pods));
    let constrained = unbound.filter(|pod| has_constraints(pod)).map(|pod| {
        format!(
            "{} claims devices with constraints such as matchAttribute, which only kube-scheduler checks, so a new \
             node may not meet them",
            text::workload(pod)
        )
    });
    let daemons = snapshot.daemons.iter().filter_map(|daemon| {
        let awaited = || daemon.invalid.clone().filter(|cause| cause.ends_with(PodShape::AWAITED));
        let cause = daemon.unsupported.as_ref().map(|what| format!("it uses {what}")).or_else(awaited)?;
        let name = &daemon.workload.as_ref()?.name;
        Some(format!("DaemonSet {}/{name} has devices that are not planned with: {cause}", daemon.namespace))
    });
    constrained.chain(daemons).collect()
}

/// About a field of the kubelet's configuration.
pub fn unread_setting_message(class: &str, field: &str) -> String {
    format!(
        "EC2NodeClass {class}: spec.userData mentions {field}, but no value could be read, so the plan assumes the \
         default; set spec.kubelet.{field}"
    )
}

pub fn overlay_conflict_message(rival: &str) -> String {
    format!("NodeOverlay {rival} has the same weight and sets the same price or resource; give one a higher weight")
}

/// What was read past in some files, one warning for each kind.
pub fn skipped_objects(manifests: &Manifests) -> Vec<String> {
    let mut warnings = Vec::new();
    for ((kind, cause), names) in manifests.skipped() {
        let cause = match cause {
            Skip::Field(path, home) => {
                let (names, path) = (text::list(names, "and"), text::clip(path, 200));
                let hint = home.as_ref().map(|home| format!("; did you mean {home}?")).unwrap_or_default();
                warnings.push(format!(
                    "{kind} {names}: {path} is no field of this kind, so it is dropped and has no effect{hint}"
                ));
                continue;
            }
            Skip::Resembles(known) => format!("only {} of {} is read", known.name(), known.api_version()),
            Skip::Unserved => "headroom does not support this kind".to_owned(),
            Skip::MakesPods => "the pods that this kind would make are not counted".to_owned(),
            Skip::OtherProvider => "its nodeClassRef is not to an EC2NodeClass".to_owned(),
        };
        warnings.push(format!("skipped {kind} {}: {cause}", text::list(names, "and")));
    }
    if manifests.is_empty() {
        warnings.push("the files hold no pod, workload, node or NodePool".to_owned());
    }
    warnings
}

/// What a dump of nodes lacks, without which its consolidation preview misleads.
pub fn dump_gaps(snapshot: &Snapshot) -> Vec<String> {
    let named: BTreeSet<_> = snapshot.machines.iter().filter_map(|machine| machine.facts.pool()).collect();
    let mut gaps = Vec::new();
    if !named.is_empty() && snapshot.machines.iter().all(|machine| machine.pods.is_empty()) {
        gaps.push("The files hold nodes but none of their pods, so every node counts as empty.".to_owned());
    }
    for name in named.into_iter().filter(|name| snapshot.pools.iter().all(|pool| pool.name != *name)) {
        gaps.push(format!("The files lack NodePool {name}, so its nodes are left alone."));
    }
    gaps
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        api::EC2NodeClass,
        model::Timestamp,
        state::{Mode, Options, Store},
    };

    #[test]
    fn a_dump_of_nodes_alone_lacks_pods_and_pools() {
        let node = "{kind: Node, metadata: {name: n1, labels: {karpenter.sh/nodepool: main}}}";
        let registration_timeout = std::time::Duration::MAX;
        let options = Options { mode: Mode::Files, policies: Default::default(), registration_timeout };
        let mut store = Store::new(options, Arc::default());
        Manifests::parse("in.yaml", node).unwrap().load_into(&mut store, Timestamp::UNIX_EPOCH).unwrap();
        let gaps = dump_gaps(&store.snapshot(Timestamp::UNIX_EPOCH));
        assert!(gaps[0].contains("none of their pods") && gaps[1].contains("NodePool main"), "{gaps:?}");
    }

    #[test]
    fn files_of_which_nothing_counts_say_so() {
        let overlay =
            |name| format!("{{apiVersion: karpenter.sh/v1alpha5, kind: Provisioner, metadata: {{name: {name}}}}}");
        let manifests = Manifests::parse("in.yaml", &["a", "b"].map(overlay).join("\n---\n")).unwrap();
        let expected = [
            "skipped Provisioner a and b: headroom does not support this kind",
            "the files hold no pod, workload, node or NodePool",
        ];
        assert_eq!(skipped_objects(&manifests), expected);
    }

    #[test]
    fn every_unsupported_field_is_named_at_once() {
        let manifest = "
            metadata: {name: old}
            spec:
              role: node
              amiFamily: AL2
              amiSelectorTerms: [{id: ami-1}]
              subnetSelectorTerms: [{id: subnet-1}]
              securityGroupSelectorTerms: [{id: sg-1}]
              novel: true
              kubelet: {cpuManagerPolicy: static}";
        let class: EC2NodeClass = serde_json::from_value(serde_yaml::from_str(manifest).unwrap()).unwrap();
        let expected = ["spec.kubelet.cpuManagerPolicy on AL2", "spec.novel"]
            .map(|field| format!("EC2NodeClass old uses {field}, which headroom does not support"));
        assert_eq!(refused_object(&class), expected);
    }
}
