//! Why a pod has no node, in one line for each pool and one line for the pod.

use std::time::Duration;

use super::{limits, text};
use crate::model::{Outage, PodShape};
use crate::scheduling::{RESERVATION_FULL, STATIC_POOL};
use crate::{
    model::NotReady,
    scheduling::{NOT_BOUND, PodFault, Rejection, TopologyRule, Unschedulable},
    units::Quantity,
};

const LONGEST_MESSAGE: usize = 300;
/// Of text that the cloud or another controller wrote.
const LONGEST_QUOTE: usize = 160;

/// Leads with the nearest miss, and adds the other pools while there is room.
pub fn pod_message(group: &Unschedulable) -> String {
    let Some(((pool, nearest), others)) = group.rejections.split_first() else {
        return "there is no NodePool to launch a node from".to_owned();
    };
    let why = rejection_message(pool, nearest);
    let headline = match nearest {
        // No pool has a part in these.
        Rejection::PodInvalid(_) | Rejection::PodUnsupported(_) => return why,
        Rejection::LaunchFailed(refusal) if refusal.code == NOT_BOUND => return why,
        Rejection::NodePoolNotReady(cause) if *cause == NotReady::missing() => {
            format!("needs nodepool {pool}, which does not exist")
        }
        Rejection::NodePoolNotReady(_) => format!("nodepool {pool} is {why}"),
        Rejection::NoCapacity(_) | Rejection::LaunchFailed(_) | Rejection::LimitExceeded(_) => {
            format!("fits nodepool {pool}, but {why}")
        }
        _ => format!("nodepool {pool}: {why}"),
    };
    let left_out = |pools: usize| match pools {
        0 => String::new(),
        _ => format!("; and {}", text::count(pools, "more nodepool")),
    };
    let mut message = text::clip(&headline, LONGEST_MESSAGE - left_out(others.len()).len());
    let mut left = others.len();
    for (pool, rejection) in others {
        let longer = format!("{message}; nodepool {}: {}", text::printable(pool), rejection_message(pool, rejection));
        if longer.chars().count() + left_out(left - 1).len() > LONGEST_MESSAGE {
            break;
        }
        message = longer;
        left -= 1;
    }
    message + left_out(left).as_str()
}

pub fn rejection_name(rejection: &Rejection) -> &'static str {
    match rejection {
        Rejection::PodInvalid(_) => "PodInvalid",
        Rejection::PodUnsupported(_) => "PodUnsupported",
        Rejection::TaintNotTolerated(_) => "TaintNotTolerated",
        Rejection::RequirementsConflict { .. } => "RequirementsConflict",
        Rejection::NoInstanceType { .. } => "NoInstanceType",
        Rejection::PodTooLarge { .. } => "PodTooLarge",
        Rejection::HostPortConflict { .. } => "HostPortConflict",
        Rejection::VolumeConflict { .. } => "VolumeConflict",
        Rejection::MinValuesUnmet { .. } => "MinValuesUnmet",
        Rejection::TopologyUnsatisfiable { .. } => "TopologyUnsatisfiable",
        Rejection::NodePoolNotReady(_) => "NodePoolNotReady",
        Rejection::NoCapacity(_) => "NoCapacity",
        Rejection::LaunchFailed(_) => "LaunchFailed",
        Rejection::LimitExceeded(_) => "LimitExceeded",
    }
}

/// Reads after the name of the pool.
pub fn rejection_message(pool: &str, rejection: &Rejection) -> String {
    let message = match rejection {
        Rejection::PodInvalid(fault) => fault_message(fault),
        Rejection::PodUnsupported(field) => format!("the pod uses {field}, which headroom does not support"),
        Rejection::TaintNotTolerated(taint) => format!("taint {taint} not tolerated"),
        Rejection::RequirementsConflict { wanted, offered } if offered.is_empty() => {
            format!("needs {}, which the pool does not offer", text::requirement(wanted))
        }
        Rejection::RequirementsConflict { wanted, offered } => {
            format!("needs {}, but the pool offers {}", text::requirement(wanted), text::list(offered, "or"))
        }
        Rejection::NoInstanceType { wanted, offered } if offered.is_empty() => {
            format!("no instance type offers {}", text::requirement(wanted))
        }
        Rejection::NoInstanceType { wanted, offered } => {
            format!("no instance type offers {} (only {})", text::requirement(wanted), text::list(offered, "or"))
        }
        Rejection::PodTooLarge { resource, needed, largest } => too_large_message(resource, *needed, *largest),
        Rejection::HostPortConflict { port, daemon_set } => {
            format!("host port {}/{} is taken by DaemonSet {daemon_set}", port.port, port.protocol)
        }
        Rejection::VolumeConflict { claim, wanted: Some(wanted) } => {
            format!("volume claim {claim} needs {}, which the pod or the pool rules out", text::requirement(wanted))
        }
        Rejection::VolumeConflict { claim, wanted: None } => {
            format!("volume claim {claim} cannot be attached to a new node")
        }
        Rejection::MinValuesUnmet { key, wanted, found } => {
            format!("the pool's minValues asks for {wanted} values of {key}, but the pod leaves {found}")
        }
        Rejection::TopologyUnsatisfiable { key, rule } => topology_message(key, *rule),
        Rejection::NodePoolNotReady(cause) => format!("not ready: {}", not_ready_message(cause)),
        Rejection::NoCapacity(refusal) if refusal.code == RESERVATION_FULL => {
            format!("its capacity reservation is full: {}", refusal.detail)
        }
        Rejection::NoCapacity(refusal) if refusal.code == STATIC_POOL => {
            let plural = if refusal.detail == "1" { "" } else { "s" };
            format!("it is static, and launches no node beyond its {} replica{plural}", refusal.detail)
        }
        Rejection::NoCapacity(refusal) if refusal.code == Outage::ZONAL_SHIFT => {
            format!("{} by a zonal shift", refusal.detail)
        }
        // The cloud's detail names whichever offering was tried last, and would change the message at each retry.
        Rejection::NoCapacity(refusal) => format!("the cloud has no capacity for it just now ({})", refusal.code),
        Rejection::LaunchFailed(refusal) if refusal.code == NOT_BOUND => format!(
            "it fitted node {}, but kube-scheduler did not bind it, so none is launched until {:.0}; see that scheduler's events",
            refusal.detail, refusal.retry_at
        ),
        Rejection::LaunchFailed(refusal) => format!("its launches fail ({})", quoted(&refusal.code, &refusal.detail)),
        Rejection::LimitExceeded(breaches) => {
            text::list(breaches.iter().map(|breach| limits::breach_message(pool, breach)), "and")
        }
    };
    text::clip(&message, LONGEST_MESSAGE)
}

pub fn not_ready_message(cause: &NotReady) -> String {
    let message = match cause {
        NotReady::Invalid(fault) => format!("the pool is invalid ({fault})"),
        NotReady::Unsupported(field) => format!("the pool uses {field}, which headroom does not support"),
        NotReady::Deleting => "the pool is being deleted".to_owned(),
        NotReady::ClassMissing { class } => format!("EC2NodeClass {class} does not exist"),
        NotReady::ClassNotReady { class, reason, message } => {
            format!("EC2NodeClass {class} is not ready ({})", quoted(reason, message))
        }
        NotReady::NoInstanceTypes => "the pool's requirements match no instance type".to_owned(),
        _ if let Some(key) = cause.barren_key() => format!("the pool's requirement on {key} leaves no instance type"),
        _ if *cause == NotReady::missing() => "the pool does not exist".to_owned(),
        NotReady::Reported { reason, message } => format!("its Ready condition is False ({})", quoted(reason, message)),
    };
    text::clip(&message, LONGEST_MESSAGE)
}

/// `waited` is the time allowed for a claim to appear, not a running count, so that the message stays the same.
pub fn not_provisioned_message(pool: &str, waited: Duration) -> String {
    let waited = text::span(waited);
    let message =
        format!("fits nodepool {pool}, but no NodeClaim appeared for it within {waited}; see Karpenter's log");
    text::clip(&message, LONGEST_MESSAGE)
}

/// For a pod that fits a working node and stays pending.
pub fn unbound_message(node: &str) -> String {
    format!("fits node {node}, so none is launched, but kube-scheduler does not bind it; see that scheduler's events")
}

pub(super) fn quoted(code: &str, detail: &str) -> String {
    let parts: Vec<_> = [code, detail].into_iter().filter(|part| !part.is_empty()).collect();
    text::clip(&parts.join(": "), LONGEST_QUOTE)
}

fn fault_message(fault: &PodFault) -> String {
    match fault {
        PodFault::Refused(cause) if cause.ends_with(PodShape::AWAITED) => cause.clone(),
        PodFault::Refused(cause) => format!("the API server would refuse the pod: {cause}"),
        PodFault::RestrictedLabel(key) => {
            format!("the pod selects nodes by {key}, which no pool can set on a new node")
        }
        PodFault::ClaimMissing(claim) => format!("volume claim {claim} does not exist"),
        PodFault::ClaimUnusable(claim) => format!("volume claim {claim} is being deleted or has lost its volume"),
        PodFault::ClaimTaken(claim) => format!("volume claim {claim} is ReadWriteOncePod, and another pod has it"),
        PodFault::ClaimUnbound(claim) => {
            format!("volume claim {claim} is not bound, and has no storage class that waits for the pod")
        }
        PodFault::VolumeMissing { claim, volume } if volume.is_empty() => format!(
            "no free volume is left for claim {claim}: its storage class can make none, and a new node would bring none"
        ),
        PodFault::VolumeMissing { claim, volume } => format!("volume {volume} of claim {claim} does not exist"),
        PodFault::StorageClassMissing { claim, class } => {
            format!("storage class {class} of volume claim {claim} does not exist")
        }
    }
}

fn too_large_message(resource: &str, needed: Quantity, largest: Quantity) -> String {
    let (mut wanted, mut most) = (text::amount(resource, needed), text::amount(resource, largest));
    if largest <= Quantity::ZERO {
        return format!("needs {wanted} {resource}, but no fitting instance type has any");
    }
    if wanted == most {
        (wanted, most) = (needed.display_as(resource), largest.display_as(resource));
    }
    format!("needs {wanted} {resource}, but the largest fitting instance type has {most} after DaemonSets")
}

fn topology_message(key: &str, rule: TopologyRule) -> String {
    match rule {
        TopologyRule::Spread { max_skew } => {
            format!("a new node would break the spread over {key} (maxSkew {max_skew})")
        }
        TopologyRule::MinDomains { wanted, found } => {
            format!("the spread over {key} asks for {wanted} domains (minDomains), and finds {found}")
        }
        TopologyRule::Affinity => format!("no {key} that the pool offers has the pods that its affinity asks for"),
        TopologyRule::AntiAffinity => format!("its anti-affinity rules out every {key} that the pool offers"),
        TopologyRule::Repelled => format!("other pods' anti-affinity rules out every {key} that the pool offers"),
        TopologyRule::KeyMissing => format!("the pool's nodes do not have the topology key {key}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        limits::{Breach, Source},
        model::{Effect, Taint},
    };

    fn tainted(value: &str) -> Rejection {
        Rejection::TaintNotTolerated(Taint { key: "arch".into(), value: value.into(), effect: Effect::NoSchedule })
    }

    fn message(rejections: Vec<(String, Rejection)>) -> String {
        pod_message(&Unschedulable { pods: Vec::new(), rejections })
    }

    #[test]
    fn leads_with_the_nearest_miss() {
        let breach = Breach {
            source: Source::Pool("x86".into()),
            resource: "cpu".into(),
            used: Quantity::whole(196),
            limit: Quantity::whole(200),
            needed: Quantity::whole(24),
            stalled_nodes: 0,
        };
        assert_eq!(
            message(vec![("x86".into(), Rejection::LimitExceeded(vec![breach])), ("arm".into(), tainted("arm64"))]),
            "fits nodepool x86, but its cpu limit is reached (196 of 200 used, needs 24 more); \
             nodepool arm: taint arch=arm64:NoSchedule not tolerated"
        );
    }

    #[test]
    fn stays_short_however_many_pools_and_however_long_their_text() {
        for value in ["arm64".to_owned(), "é\n".repeat(400)] {
            let message = message((0..200).map(|number| (format!("pool-{number}"), tainted(&value))).collect());
            assert!(message.chars().count() <= LONGEST_MESSAGE, "{message}");
            assert!(message.starts_with("nodepool pool-0:") && message.ends_with("more nodepools"), "{message}");
            assert!(!message.contains('\n'));
        }
    }

    #[test]
    fn a_fault_of_the_pod_is_said_once() {
        let missing = || Rejection::PodInvalid(PodFault::ClaimMissing("data".into()));
        let rejections = vec![("a".into(), missing()), ("b".into(), missing())];
        assert_eq!(message(rejections), "volume claim data does not exist");
    }

    #[test]
    fn rounding_never_hides_why_a_pod_is_too_large() {
        let message = too_large_message("memory", "64Gi".parse().unwrap(), "65535Mi".parse().unwrap());
        assert!(message.contains("64Gi") && message.contains("65535Mi"), "{message}");
    }
}
