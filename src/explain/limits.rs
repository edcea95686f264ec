//! How a pool or a CapacityLimit stands against its limits, in words.

use super::{spelling::closest, text};
use crate::{
    limits::{Breach, Source},
    model::keys,
    scheduling::{LimitReport, LimitState},
    units::{Price, Quantity, Resources},
};

const KNOWN_LIMITS: [&str; 12] = [
    keys::CPU,
    keys::MEMORY,
    keys::PODS,
    keys::EPHEMERAL_STORAGE,
    keys::NODES,
    keys::UNREADY_NODES,
    keys::HOURLY_COST,
    "nvidia.com/gpu",
    "amd.com/gpu",
    "aws.amazon.com/neuron",
    "vpc.amazonaws.com/efa",
    keys::POD_ENI,
];

pub fn limit_reason(state: LimitState) -> &'static str {
    match state {
        LimitState::PodsBlocked => "PodsBlocked",
        LimitState::OverLimit => "OverLimit",
        LimitState::NoRoomToGrow => "NoRoomToGrow",
        LimitState::WithinLimits => "WithinLimits",
    }
}

/// The message of the `LimitsExceeded` condition.
pub fn limit_message(report: &LimitReport) -> String {
    let message = match report.state() {
        LimitState::PodsBlocked => blocked_message(report),
        LimitState::OverLimit => {
            let over = report.overdrawn().map(|resource| {
                let used = used_of(resource, report.usage.get(resource), report.limits.get(resource));
                format!("{resource} is over its limit ({used})")
            });
            format!("{}; no node is removed for that, but none is added", text::list(over, "and"))
        }
        LimitState::NoRoomToGrow => {
            let names = report
                .at_risk
                .iter()
                .map(|(namespace, workload)| format!("{} {namespace}/{}", workload.kind, workload.name));
            let usage = tightest(report).map(|tightest| format!(" ({tightest})")).unwrap_or_default();
            format!("one more replica of {} would be blocked by a limit{usage}", text::list(names, "or"))
        }
        LimitState::WithinLimits if report.limits.is_empty() => "no limits are set".to_owned(),
        // Without figures, so that the condition does not change with every node.
        LimitState::WithinLimits => "no limit blocks a pod".to_owned(),
    };
    let clauses: Vec<_> = [message].into_iter().chain(idle_limits(&report.limits)).collect();
    text::printable(&clauses.join("; ")).into_owned()
}

/// A clause for each limit whose key no node will ever have.
pub fn idle_limits(limits: &Resources) -> impl Iterator<Item = String> {
    let keys =
        limits.iter().map(|(key, _)| key).filter(|key| !KNOWN_LIMITS.contains(key) && !key.starts_with("hugepages-"));
    keys.filter_map(|key| {
        let same_name = || KNOWN_LIMITS.into_iter().find(|known| known.rsplit('/').next() == Some(key));
        // An extended resource may have any name with a domain, and may well be near that of another.
        let is_extended = key.contains('/');
        let meant = closest(key, KNOWN_LIMITS)
            .filter(|meant| !is_extended || strsim::osa_distance(&key.to_lowercase(), meant) <= 1);
        let hint = meant.or_else(same_name).map(|meant| format!(": did you mean {meant}?"));
        let hint = hint.or_else(|| (!is_extended).then(|| ", since no node has such a resource".to_owned()))?;
        Some(format!("the limit {} limits nothing{hint}", text::clip(key, 80)))
    })
}

/// The limit of which the largest share is used, such as `cpu 196/200`.
pub fn tightest(report: &LimitReport) -> Option<String> {
    let shares = report.limits.iter().map(|(name, limit)| (share(report.usage.get(name), limit), name, limit));
    let (_, name, limit) = shares.reduce(|tightest, next| if next.0 > tightest.0 { next } else { tightest })?;
    let (used, limit) = (text::amount(name, report.usage.get(name)), text::amount(name, limit));
    Some(format!("{} {used}/{limit}", text::printable(name)))
}

/// A limit of zero is full from the start.
pub fn share(used: Quantity, limit: Quantity) -> f64 {
    if limit > Quantity::ZERO { used.as_f64() / limit.as_f64() } else { 1.0 }
}

/// `NodePool` or `CapacityLimit`.
pub fn source_kind(source: &Source) -> &'static str {
    match source {
        Source::Pool(_) => "NodePool",
        Source::CapacityLimit(_) => "CapacityLimit",
    }
}

/// Reads after the name of `pool`, which rejects a pod.
pub(super) fn breach_message(pool: &str, breach: &Breach) -> String {
    let Breach { source, resource, used, limit, needed, .. } = breach;
    let whose = match source {
        Source::Pool(name) if name == pool => format!("its {resource} limit"),
        other => format!("the {resource} limit of {} {}", source_kind(other), other.name()),
    };
    let (used, needed) = (used_of(resource, *used, *limit), text::amount(resource, *needed));
    format!("{whose} is reached ({used}, needs {needed} more{})", stalled(breach))
}

/// `cpu to 220 and memory to 1Ti`, exactly.
pub(super) fn new_values(raise_to: &Resources) -> String {
    let values: Vec<_> = raise_to.iter().map(|(name, value)| format!("{name} to {}", value.display_as(name))).collect();
    values.join(" and ")
}

fn blocked_message(report: &LimitReport) -> String {
    let mut clauses = Vec::new();
    for blocking in &report.blocking {
        let Breach { source, resource, used, limit, .. } = &blocking.breach;
        let whose = match source {
            own if *own == report.source => String::new(),
            other => format!(" of {} {}", source_kind(other), other.name()),
        };
        let (pods, used) = (text::count(blocking.pods, "pod"), used_of(resource, *used, *limit));
        clauses.push(format!("{resource} limit{whose} blocks {pods} ({used}{})", stalled(&blocking.breach)));
    }
    if !report.raise_to.is_empty() {
        let raised: Vec<_> = report.raise_to.iter().collect();
        let values = match (report.blocking.as_slice(), raised.as_slice()) {
            ([only], [(name, value)]) if only.breach.source == report.source && only.breach.resource == *name => {
                format!("it to {}", value.display_as(name))
            }
            _ => new_values(&report.raise_to),
        };
        let pods = if report.blocked_pods == 1 { "the pod" } else { "them" };
        let extra = match report.extra_cost {
            extra if extra > Price::ZERO => format!(" (+{})", text::hourly(extra)),
            _ => String::new(),
        };
        clauses.push(format!("raise {values} to fit {pods}{extra}"));
    }
    clauses.join("; ")
}

fn used_of(resource: &str, used: Quantity, limit: Quantity) -> String {
    format!("{} of {} used", text::amount(resource, used), text::amount(resource, limit))
}

fn stalled(breach: &Breach) -> String {
    match breach.stalled_nodes {
        0 => String::new(),
        nodes => format!(", counting {} that never joined", text::count(nodes, "node")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduling::Blocking;

    fn cpu(amount: i64) -> Resources {
        [("cpu", Quantity::whole(amount))].into_iter().collect()
    }

    fn blocked_by(source: Source, stalled_nodes: usize) -> LimitReport {
        let [used, limit, needed] = [196, 200, 24].map(Quantity::whole);
        let breach = Breach { source, resource: "cpu".into(), used, limit, needed, stalled_nodes };
        LimitReport {
            source: Source::Pool("x86".into()),
            limits: cpu(200),
            usage: cpu(196),
            hourly_cost: Price::ZERO,
            unready_nodes: 0,
            blocked_pods: 3,
            blocking: vec![Blocking { breach, pods: 3 }],
            raise_to: Resources::default(),
            extra_cost: Price::ZERO,
            at_risk: Vec::new(),
        }
    }

    #[test]
    fn says_what_to_raise_and_what_that_costs() {
        let own = blocked_by(Source::Pool("x86".into()), 0);
        let report = LimitReport { raise_to: cpu(272), extra_cost: Price::from_dollars(3.5), ..own };
        assert_eq!(
            limit_message(&report),
            "cpu limit blocks 3 pods (196 of 200 used); raise it to 272 to fit them (+$3.50/h)"
        );
        assert_eq!(tightest(&report).as_deref(), Some("cpu 196/200"));
    }

    #[test]
    fn only_a_pools_own_limit_is_called_its() {
        let breach = &blocked_by(Source::Pool("x86".into()), 0).blocking[0].breach;
        assert!(breach_message("x86", breach).starts_with("its cpu limit is reached"));
        assert!(breach_message("arm", breach).starts_with("the cpu limit of NodePool x86 is reached"));
    }

    #[test]
    fn names_a_limit_that_is_not_the_pools_own_and_nodes_that_never_joined() {
        assert_eq!(
            limit_message(&blocked_by(Source::CapacityLimit("all".into()), 2)),
            "cpu limit of CapacityLimit all blocks 3 pods (196 of 200 used, counting 2 nodes that never joined)"
        );
    }
}
