//! What to do about a pod that no node is coming for.

use std::{cell::OnceCell, collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::json;

use super::{Owner, Reason, limits, rejection_message, spelling::Vocabulary, text};
use crate::{
    limits::{Breach, Source},
    model::{NotReady, Outage, Pod, Pool, Snapshot, Taint, Timestamp, Toleration, keys},
    scheduling::{self, Plan, PodFault, RESERVATION_FULL, Rejection, STATIC_POOL, TopologyRule, Unschedulable},
    units::{Price, Resources},
};

const MOST_TOLERATIONS: usize = 2;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fix {
    pub message: String,
    /// Quoted for a POSIX shell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// YAML to add to the pod's spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_spec: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra_hourly_cost: Option<Price>,
}

impl Fix {
    pub(super) fn say(message: impl Into<String>) -> Self {
        Self { message: message.into(), command: None, pod_spec: None, extra_hourly_cost: None }
    }

    fn with_kubectl(self, arguments: &[&str]) -> Self {
        let words: Vec<_> = arguments.iter().copied().map(text::shell_word).collect();
        Self { command: Some(format!("kubectl {}", words.join(" "))), ..self }
    }
}

pub(super) struct Adviser<'a> {
    snapshot: &'a Snapshot,
    plan: &'a Plan,
    vocabulary: OnceCell<Vocabulary<'a>>,
}

impl<'a> Adviser<'a> {
    pub fn new(snapshot: &'a Snapshot, plan: &'a Plan) -> Self {
        Self { snapshot, plan, vocabulary: OnceCell::new() }
    }

    /// The likeliest first.
    pub fn fixes(&self, group: &Unschedulable) -> Vec<Fix> {
        let (Some(pod), Some((pool, nearest))) = (group.pods.first(), group.rejections.first()) else {
            return vec![Fix::say("create a NodePool, and an EC2NodeClass for it")];
        };
        let mut fixes = Vec::new();
        if Reason::of(group).owner() == Owner::Workload {
            // The pool that the pod was meant for may be the furthest miss: a GPU pool behind its taint, say.
            fixes.extend(self.corrections(group).into_iter().map(Fix::say));
            fixes.extend(self.tolerations(pod, group));
        }
        if fixes.is_empty() {
            fixes = self.remedy(pod, pool, nearest);
        }
        fixes
    }

    fn corrections(&self, group: &Unschedulable) -> BTreeSet<String> {
        let vocabulary = || self.vocabulary.get_or_init(|| Vocabulary::of(self.snapshot));
        let corrections = group.rejections.iter().filter_map(|(_, rejection)| match rejection {
            Rejection::RequirementsConflict { wanted, .. } | Rejection::NoInstanceType { wanted, .. } => {
                vocabulary().correct(wanted)
            }
            Rejection::PodInvalid(PodFault::RestrictedLabel(key)) if key != keys::HOSTNAME => {
                vocabulary().correct_key(key)
            }
            Rejection::TopologyUnsatisfiable { key, rule: TopologyRule::KeyMissing } => vocabulary().correct_key(key),
            _ => None,
        });
        corrections.collect()
    }

    /// For the pools that only their taints keep the pod out of.
    fn tolerations(&self, pod: &Pod, group: &Unschedulable) -> Vec<Fix> {
        let tainted = group.rejections.iter().filter(|(_, why)| matches!(why, Rejection::TaintNotTolerated(_)));
        let pools = tainted.filter_map(|(name, _)| self.snapshot.pool(name));
        let open = pools.filter(|pool| self.fault_behind_taints(pod, pool).is_none());
        open.take(MOST_TOLERATIONS).map(|pool| tolerate(pod, pool)).collect()
    }

    /// What else the pool would have against the pod if it tolerated the taints, judged on an empty cluster.
    fn fault_behind_taints(&self, pod: &Pod, pool: &Arc<Pool>) -> Option<Rejection> {
        let mut tolerant = pod.clone();
        Arc::make_mut(&mut tolerant.shape).tolerations.push(Toleration {
            key: None,
            value: None,
            effect: None,
            comparison: None,
        });
        let alone = Snapshot {
            now: self.snapshot.now,
            policies: self.snapshot.policies,
            pools: vec![Arc::clone(pool)],
            pending: vec![Arc::new(tolerant)],
            daemons: self.snapshot.daemons.clone(),
            storage: Arc::clone(&self.snapshot.storage),
            ..Snapshot::default()
        };
        let (_, rejection) = scheduling::detailed_plan(&alone).unschedulable.pop()?.rejections.pop()?;
        // Topology cannot be judged without the other pods.
        matches!(Reason::of_rejection(&rejection), Reason::InvalidPod | Reason::Incompatible | Reason::TooLarge)
            .then_some(rejection)
    }

    fn remedy(&self, pod: &Pod, pool: &str, rejection: &Rejection) -> Vec<Fix> {
        let fix = match rejection {
            Rejection::PodInvalid(fault) => repair_pod(fault, &pod.shape.namespace),
            Rejection::PodUnsupported(field) => {
                Fix::say(format!("remove {field}, or run the pod on nodes that headroom does not manage"))
            }
            Rejection::TaintNotTolerated(_) => {
                let behind = self.snapshot.pool(pool).and_then(|pool| self.fault_behind_taints(pod, pool));
                let behind = behind.map(|fault| format!(" (nodepool {pool}: {})", rejection_message(pool, &fault)));
                Fix::say(format!("add a pool for this pod: a toleration is not enough{}", behind.unwrap_or_default()))
            }
            Rejection::RequirementsConflict { wanted, .. } | Rejection::NoInstanceType { wanted, .. } => {
                Fix::say(format!("stop asking for {}, or have a pool offer it", text::requirement(wanted)))
            }
            Rejection::PodTooLarge { resource, largest, .. } if largest.nanos() > 0 => Fix::say(format!(
                "request at most {} {resource}, or allow larger instance types in nodepool {pool}",
                largest.display_as(resource)
            )),
            Rejection::PodTooLarge { resource, .. } => {
                Fix::say(format!("drop the request for {resource}, or allow instance types that have it in a pool"))
            }
            Rejection::HostPortConflict { daemon_set, .. } => {
                Fix::say(format!("use another host port, or keep DaemonSet {daemon_set} off nodepool {pool}"))
            }
            Rejection::VolumeConflict { claim, .. } => {
                Fix::say(format!("let the pod and nodepool {pool} run where the volume of claim {claim} is"))
            }
            Rejection::MinValuesUnmet { key, found, .. } => Fix::say(format!(
                "let the pod run on more instance types, or lower minValues of {key} to {found} in nodepool {pool}"
            )),
            Rejection::TopologyUnsatisfiable { key, rule } => Fix::say(relax_topology(key, *rule)),
            Rejection::NodePoolNotReady(cause) => repair_pool(pool, cause),
            Rejection::NoCapacity(refusal) if refusal.code == STATIC_POOL => {
                Fix::say(format!("raise spec.replicas of nodepool {pool}, or add a pool that is not static"))
            }
            Rejection::NoCapacity(refusal) if refusal.code == RESERVATION_FULL => Fix::say(format!(
                "enlarge the capacity reservation, or let the pod and nodepool {pool} use on-demand nodes"
            )),
            Rejection::NoCapacity(refusal) if refusal.code == Outage::ZONAL_SHIFT => {
                Fix::say(format!("let the pod and nodepool {pool} use another zone, or wait for the shift to end"))
            }
            Rejection::NoCapacity(refusal) => Fix::say(format!(
                "allow more instance types, zones or capacity types in nodepool {pool}, or wait{}",
                self.next_try(refusal.retry_at)
            )),
            Rejection::LaunchFailed(refusal) => {
                Fix::say(format!("remove the cause of {}{}", refusal.code, self.next_try(refusal.retry_at)))
                    .with_kubectl(&["get", "events", "-A", "--field-selector", "involvedObject.kind=NodeClaim"])
            }
            Rejection::LimitExceeded(breaches) => return self.raise_limits(breaches),
        };
        vec![fix]
    }

    fn next_try(&self, at: Timestamp) -> String {
        match at.duration_since(self.snapshot.now) {
            wait if wait.is_positive() && at != Timestamp::MAX => {
                format!(" (the next try is in {})", text::span(wait.unsigned_abs()))
            }
            _ => String::new(),
        }
    }

    /// One patch for each object. All of them are needed.
    fn raise_limits(&self, breaches: &[Breach]) -> Vec<Fix> {
        let mut fixes = Vec::new();
        if breaches.iter().any(|breach| breach.stalled_nodes > 0 || breach.resource == keys::UNREADY_NODES) {
            let advice = "first see why nodes are not ready: they count against the limit, which clears when they join";
            fixes.push(Fix::say(advice).with_kubectl(&["get", "nodeclaims"]));
        }
        let sources: BTreeSet<_> = breaches.iter().map(|breach| &breach.source).collect();
        for (index, source) in sources.into_iter().enumerate() {
            let own = breaches.iter().filter(|breach| breach.source == *source);
            let mut values: Resources = own.map(|breach| (&breach.resource, breach.used + breach.needed)).collect();
            let mut extra = None;
            if let Some(report) = self.plan.report(source) {
                values.raise_to(&report.raise_to);
                extra = Some(report.extra_cost).filter(|extra| *extra > Price::ZERO);
            }
            fixes.push(raise(if index == 0 { "raise" } else { "and raise" }, source, &values, extra));
        }
        fixes
    }
}

fn raise(verb: &str, source: &Source, values: &Resources, extra: Option<Price>) -> Fix {
    let (kind, name) = (limits::source_kind(source), source.name());
    let cost = extra.map(|extra| format!(" (+{})", text::cost(extra))).unwrap_or_default();
    let fix = Fix::say(format!("{verb} {} in the limits of {kind} {name}{cost}", limits::new_values(values)));
    let patch = json!({ "spec": { "limits": values } }).to_string();
    let arguments = ["patch", &kind.to_lowercase(), name, "--type", "merge", "-p", &patch];
    Fix { extra_hourly_cost: extra, ..fix.with_kubectl(&arguments) }
}

fn tolerate(pod: &Pod, pool: &Pool) -> Fix {
    let entry = |taint: &Taint| match taint.value.as_str() {
        "" => format!("{{key: {}, operator: Exists, effect: {:?}}}", json!(taint.key), taint.effect),
        value => format!("{{key: {}, value: {}, effect: {:?}}}", json!(taint.key), json!(value), taint.effect),
    };
    let repelling =
        pool.taints.iter().filter(|taint| taint.is_hard() && !taint.is_tolerated_by(&pod.shape.tolerations));
    let entries: Vec<_> = repelling.map(entry).collect();
    Fix {
        pod_spec: Some(format!("tolerations: [{}]", entries.join(", "))),
        ..Fix::say(format!("if the pod belongs on nodepool {}, add this to its spec", pool.name))
    }
}

fn repair_pod(fault: &PodFault, namespace: &str) -> Fix {
    match fault {
        PodFault::Refused(_) => Fix::say("correct the pod, or add what it refers to"),
        PodFault::RestrictedLabel(key) => Fix::say(format!("select nodes by a label of the pool instead of {key}")),
        PodFault::ClaimMissing(claim) => {
            Fix::say(format!("create the PersistentVolumeClaim {claim} in namespace {namespace}"))
        }
        PodFault::ClaimTaken(claim) => {
            Fix::say(format!("stop the other pod that uses {claim}, or give each its own claim"))
        }
        PodFault::VolumeMissing { claim, volume } if volume.is_empty() => {
            Fix::say("add a PersistentVolume or storage that the claim matches, or use another storage class")
                .with_kubectl(&["describe", "pvc", claim, "-n", namespace])
        }
        PodFault::ClaimUnusable(claim) | PodFault::VolumeMissing { claim, .. } => {
            Fix::say("restore the volume, or give the pod a new claim")
                .with_kubectl(&["describe", "pvc", claim, "-n", namespace])
        }
        PodFault::ClaimUnbound(claim) => {
            Fix::say("bind the claim, or give it a storage class with volumeBindingMode: WaitForFirstConsumer")
                .with_kubectl(&["describe", "pvc", claim, "-n", namespace])
        }
        PodFault::StorageClassMissing { class, .. } => {
            Fix::say(format!("create the StorageClass {class}, or use one that exists"))
                .with_kubectl(&["get", "storageclasses"])
        }
    }
}

fn repair_pool(pool: &str, cause: &NotReady) -> Fix {
    if let Some(key) = cause.barren_key() {
        return Fix::say(format!(
            "widen the requirement on {key} in nodepool {pool}; headroom catalog lists the instance types"
        ));
    }
    match cause {
        NotReady::Invalid(_) | NotReady::Reported { .. } => {
            Fix::say(format!("correct nodepool {pool}")).with_kubectl(&["describe", "nodepool", pool])
        }
        NotReady::Unsupported(field) => Fix::say(format!("remove {field} from nodepool {pool}")),
        NotReady::Deleting => Fix::say(format!("add a pool that takes the place of {pool}")),
        NotReady::ClassMissing { class } => {
            Fix::say(format!("create the EC2NodeClass {class}, or point nodepool {pool} at one that exists"))
                .with_kubectl(&["get", "ec2nodeclasses"])
        }
        NotReady::ClassNotReady { class, .. } => {
            Fix::say(format!("repair EC2NodeClass {class}; its conditions say how")).with_kubectl(&[
                "describe",
                "ec2nodeclass",
                class,
            ])
        }
        NotReady::NoInstanceTypes => {
            Fix::say(format!("widen the requirements of nodepool {pool}; headroom catalog lists the instance types"))
        }
    }
}

fn relax_topology(key: &str, rule: TopologyRule) -> String {
    match rule {
        TopologyRule::Spread { .. } => {
            format!("let the pod run in every {key}, raise maxSkew, or use whenUnsatisfiable: ScheduleAnyway")
        }
        TopologyRule::MinDomains { found, .. } => {
            format!("lower minDomains to {found}, or have the pools offer more values of {key}")
        }
        TopologyRule::Affinity => "start the pods that it has to be near, or make the affinity a preference".to_owned(),
        TopologyRule::AntiAffinity | TopologyRule::Repelled => {
            format!("have the pools offer more values of {key}, or make the anti-affinity a preference")
        }
        TopologyRule::KeyMissing => format!("set the label {key} in a pool, or use another topology key"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Quantity;

    #[test]
    fn a_patch_is_safe_to_paste_whatever_the_names() {
        let values = [("it's", Quantity::whole(2))].into_iter().collect();
        let fix = raise("raise", &Source::CapacityLimit("a b".into()), &values, None);
        let expected = r#"kubectl patch capacitylimit 'a b' --type merge -p '{"spec":{"limits":{"it'\''s":"2"}}}'"#;
        assert_eq!(fix.command.as_deref(), Some(expected));
    }
}
