//! What DisruptionPolicies hold back, and how rolls stand.

use super::text;
use crate::{
    disruption::{Note, Setback, SurgeObstacle},
    model::{Pod, Policy, Timestamp, WindowReason, keys},
};

pub const SURGE_FORBIDDEN: &str =
    "headroom may not patch pods, so those that need a successor first stay; set the chart's surge.enabled";

pub(super) fn pause_message(policy: &Policy) -> String {
    let name = &policy.name;
    match (&policy.fault, policy.paused_until) {
        (Some(fault), _) => format!("DisruptionPolicy {name} cannot be read, which pauses its pools: {fault}"),
        (None, until) => format!("DisruptionPolicy {name} pauses disruption until {:.0}", until.unwrap_or_default()),
    }
}

pub(super) fn window_message(policy: &str, reason: WindowReason, opens: Option<Timestamp>) -> String {
    let next = opens
        .map_or("the pool's windows never open together".to_owned(), |time| format!("the next opens at {time:.0}"));
    format!("DisruptionPolicy {policy} has no window open for {reason:?}; {next}")
}

pub(super) fn no_surge_message(pod: &Pod, obstacle: &SurgeObstacle) -> String {
    let kind = pod.shape.controller().map_or("pod", |(kind, _)| kind);
    let cause = match obstacle {
        SurgeObstacle::NoDeployment => format!("it belongs to a {kind}"),
        SurgeObstacle::Recreate => "its Deployment's strategy is Recreate".to_owned(),
        SurgeObstacle::Tolerates => format!("it tolerates the taint {}", keys::DISRUPTED_TAINT),
        SurgeObstacle::Volume(claim) => format!("its claim {claim} is ReadWriteOnce, or holds a device"),
        SurgeObstacle::AntiAffinity(key) => format!("its anti-affinity allows no second pod in its {key}"),
        SurgeObstacle::Forbidden => "headroom may not patch pods (see the chart's surge.enabled)".to_owned(),
        SurgeObstacle::RollingOut => "its Deployment is rolling out pods that have no node yet".to_owned(),
        SurgeObstacle::DeploymentUnknown => "its Deployment cannot be read".to_owned(),
    };
    format!("pod {pod} needs a successor first, but gets no surge since {cause}")
}

pub fn note_message(note: &Note) -> String {
    let message = match note {
        Note::Undersized(pod) => format!("It is too small: {} has no room on it.", text::workload(pod)),
        Note::ExpiryTurn(time) => format!("From {time:.0} it is due to be replaced ahead of its expiry."),
        Note::AtRisk => "EC2 has recommended a rebalance of its instance.".to_owned(),
        Note::Unhealthy(ailment) => format!(
            "It is unhealthy: {}. From {:.0} it is due for repair.",
            super::ailment_message(ailment),
            ailment.due
        ),
        Note::Surplus(replicas) => {
            format!("Its pool keeps {}, so it goes once nothing holds it.", text::count(*replicas as usize, "node"))
        }
        Note::DrainHeld(hold) => format!("Its drain would be blocked: {}.", super::blocker_message(hold)),
        Note::FinishingJobs => "It takes no new pods, so that it can go once its Jobs finish.".to_owned(),
        Note::Surge(pod) => format!("Pod {pod} is evicted only once its successor is Ready."),
        Note::NoSurge(pod, obstacle) if obstacle.is_operators() => format!("Its {}.", no_surge_message(pod, obstacle)),
        Note::NoSurge(pod, obstacle) => {
            format!(
                "Its {}. It is not moved for savings, but drift and expiry evict it.",
                no_surge_message(pod, obstacle)
            )
        }
    };
    text::printable(&message).into_owned()
}

pub fn setback_message(Setback { workload, ready, before }: &Setback) -> String {
    format!("{workload} has {} after the soak, and had {before} before its move", text::count(*ready, "ready pod"))
}

/// That of the `RollHalted` condition.
pub fn halt_message(cause: &str, change: &str) -> String {
    let message = format!("{cause}; the change: {change}. Change the pool or class again, or run `headroom resume`");
    text::printable(&message).into_owned()
}
