//! Why a node stays, why it goes, and what holds up its drain.

use super::{not_ready_message, policy, text};
use crate::{
    disruption::{Blocker, BudgetUse, Drift, DriftKind, Move, PodBlock, Standing},
    model::{Cause, DisruptionReason, PodBudget, Protection, Removal, Renewal, keys},
    units::Price,
};

const LONGEST_VALUE: usize = 80;

/// The state that `headroom why` reports for a node.
pub fn standing_name(standing: &Standing) -> &'static str {
    match standing {
        Standing::Stays { .. } => "stays",
        Standing::Due(_) => "due",
        Standing::Moving => "moving",
        Standing::Draining { .. } => "draining",
    }
}

pub fn standing_message(standing: &Standing) -> String {
    match standing {
        Standing::Stays { blockers, drift } => {
            let why = blockers.iter().map(blocker_message).collect::<Vec<_>>().join("; ");
            match drift {
                Some(drift) => format!("it has drifted ({}), but {why}", text::printable(drift)),
                None => why,
            }
        }
        Standing::Due(None) => "it can go now, as its pool is static and has more nodes than replicas".to_owned(),
        Standing::Due(Some(step)) => format!(
            "it can go now, as {}: {}",
            step.renewal.map_or(reason_name(step.reason), renewal_name),
            move_message(step)
        ),
        Standing::Moving => "it is tainted for a move; its pods stay until their new nodes are ready".to_owned(),
        Standing::Draining { removal, pods, hold } => {
            let progress = match (pods, hold) {
                (0, _) => "it is drained, and waits for its volumes to detach or its instance to end".to_owned(),
                (_, None) => format!("{} still to leave", text::count(*pods, "pod")),
                (_, Some(hold)) => format!("its drain is blocked: {}", blocker_message(hold)),
            };
            format!("{}; {progress}", removal_message(removal))
        }
    }
}

/// `drifted: spec.role changed from a to b`.
pub fn removal_message(removal: &Removal) -> String {
    let cause = match removal.cause {
        Cause::DeletedExternally if removal.detail.is_empty() => "deleted by someone else".to_owned(),
        Cause::DeletedExternally => return text::printable(&removal.detail).into_owned(),
        cause => cause.as_str().replace('_', " "),
    };
    if removal.detail.is_empty() { cause } else { format!("{cause}: {}", text::printable(&removal.detail)) }
}

/// `replace n1 and n2 with m5.large (spot), evicting 4 pods`.
pub fn move_action(step: &Move) -> String {
    let going = text::list(step.machines.iter().map(|machine| text::printable(&machine.name)), "and");
    let coming = step.replacements.iter();
    let coming = coming.map(|node| format!("{} ({})", node.instance_type.name, node.capacity_type.as_str()));
    let mut message = if step.replacements.is_empty() {
        format!("remove {going}")
    } else {
        format!("replace {going} with {}", text::tally(coming))
    };
    message += match step.renewal {
        Some(Renewal::AtRisk) => " after a rebalance recommendation",
        Some(Renewal::Expiring) => " ahead of expireAfter",
        Some(Renewal::Undersized) => " to make room for a DaemonSet",
        Some(Renewal::Drifted) | None => "",
    };
    if step.evictions > 0 {
        message += &format!(", evicting {}", text::count(step.evictions, "pod"));
    }
    message
}

/// The action, and `; saves $0.096/h, $70 a month`.
pub fn move_message(step: &Move) -> String {
    let mut message = move_action(step);
    if step.saving > Price::ZERO {
        message += &format!("; saves {}", text::cost(step.saving));
    } else if step.saving < Price::ZERO {
        message += &format!("; adds {}", text::cost(Price::ZERO - step.saving));
    }
    message
}

pub fn blocker_message(blocker: &Blocker) -> String {
    let message = match blocker {
        Blocker::Unmanaged => "no nodepool manages it".to_owned(),
        Blocker::NoClaim => "it has no NodeClaim".to_owned(),
        Blocker::PoolMissing(pool) => format!("its nodepool {pool} does not exist"),
        Blocker::PoolNotReady(pool, cause) => format!("its nodepool {pool} is not ready: {}", not_ready_message(cause)),
        Blocker::Starting => "it is still starting".to_owned(),
        Blocker::Leaving => "it is already on its way out".to_owned(),
        Blocker::Nominated => "pending pods are expected on it".to_owned(),
        Blocker::Replacing(node) => format!("it was launched for the pods of {node}, which are still to come"),
        Blocker::Hosting => "a move under way counts on its room".to_owned(),
        Blocker::Queued => "another move of its nodepool goes first".to_owned(),
        Blocker::BackingOff(pause) => {
            format!("its last move failed ({}), and is not tried again until {:.0}", pause.cause, pause.until)
        }
        Blocker::PoolBackingOff(pause) => {
            format!("its nodepool is not consolidated until {:.0}, since {}", pause.until, pause.cause)
        }
        Blocker::Paused(paused) => policy::pause_message(paused),
        Blocker::OutsideWindow { policy, reason, opens } => policy::window_message(policy, *reason, *opens),
        Blocker::Halted(cause) => format!("its nodepool's roll has halted: {cause}"),
        Blocker::Soaking(Some(until)) => format!("the roll's canaries soak until {until:.0}"),
        Blocker::Soaking(None) => "the roll's canaries go first".to_owned(),
        Blocker::Recovering(Some(workload)) => format!("the roll waits for {workload} to be Ready again"),
        Blocker::Recovering(None) => "the roll's last wave is still moving its pods".to_owned(),
        Blocker::LeftToRoll => "it has drifted, so only its nodepool's roll replaces it".to_owned(),
        Blocker::Cooldown(pod, until) => {
            format!("{} was moved lately, and its podCooldown runs until {until:.0}", text::workload(pod))
        }
        Blocker::Resting(until) => format!("it took in moved pods, which are left alone until {until:.0}"),
        Blocker::Job(pod) => format!("{} is left to finish", text::workload(pod)),
        Blocker::NoSurge(pod, obstacle) => policy::no_surge_message(pod, obstacle),
        Blocker::Surged(pod) => format!("the surge of pod {pod} is being undone"),
        Blocker::SurgeFailed(pod) => {
            let workload = pod.workload_name().unwrap_or_default();
            format!("the successor of pod {pod} did not become Ready within the progress deadline of {workload}")
        }
        Blocker::TimedOut => "it could not be confirmed in time".to_owned(),
        Blocker::NodeProtected => format!("the node has the {} annotation", keys::DO_NOT_DISRUPT),
        Blocker::Pod(block) => pod_block_message(block),
        Blocker::Never => "its nodepool's consolidateAfter is Never".to_owned(),
        Blocker::Waiting(until) => format!("its pods changed lately, and consolidateAfter runs until {until:.0}"),
        Blocker::NotEmpty => "it runs pods, and only empty nodes may go".to_owned(),
        Blocker::Empty => "it has become empty".to_owned(),
        Blocker::NotDrifted => "it is no longer due to be replaced".to_owned(),
        Blocker::Unpriced => "no price is known for its instance type".to_owned(),
        Blocker::Committed => "a Commitment pays for it, so the bill would not fall without it".to_owned(),
        Blocker::RoughlyPriced => "its price is only estimated from its hardware, so no saving is sure".to_owned(),
        Blocker::Static(replicas) => {
            format!("its pool is static, and keeps {}", text::count(*replicas as usize, "node"))
        }
        Blocker::Spare(pod) => format!("it holds room for {}", text::workload(pod)),
        Blocker::ZoneShifted => "its zone is under a zonal shift".to_owned(),
        Blocker::TooManyUnhealthy(unhealthy, size) => {
            format!("{unhealthy} of {size} nodes are unhealthy, which is more than 20%, so none is repaired")
        }
        Blocker::PricesAwaited => "the cloud's prices are still being read".to_owned(),
        Blocker::NodeBudget(budget) => node_budget_message(budget),
        Blocker::NoRoom => "not all of its pods would fit elsewhere, on existing nodes or new ones".to_owned(),
        Blocker::Contested => {
            "pods that are already waiting for a node would take the room of its replacement".to_owned()
        }
        Blocker::Crowded => {
            "its last moves failed, and the successors that start first could take the room of its other pods"
                .to_owned()
        }
        Blocker::Strands(pod) => format!(
            "the spread or affinity of pod {pod} could keep it from coming back while the pods leave one at a time"
        ),
        Blocker::LocalVolume(pod, claim) => format!(
            "pod {pod} keeps the volume of its claim {claim} on this node's own disk, so it can run nowhere else and the node is never replaced"
        ),
        Blocker::NoSaving(floor) => format!("no other place for its pods saves more than {}", text::hourly(*floor)),
        Blocker::SpotToSpotOff => {
            "a cheaper spot node would do, but the SpotToSpotConsolidation feature gate is off".to_owned()
        }
        Blocker::TooFewTypes => "too few instance types are cheaper, for spot or for minValues".to_owned(),
        Blocker::ReplacementFailed(claim) => format!("its replacement {claim} did not start"),
        Blocker::ReplacementsTooDear { price, ceiling } => {
            let (price, ceiling) = (text::hourly(*price), text::hourly(*ceiling));
            format!("its replacements cost {price} as launched, and had to cost less than {ceiling}")
        }
    };
    text::printable(&message).into_owned()
}

fn node_budget_message(BudgetUse { pool, reason, size, used, index, until }: &BudgetUse) -> String {
    let reason = reason_name(*reason);
    let which = index.map(|index| format!(" (spec.disruption.budgets[{index}])")).unwrap_or_default();
    let budget = format!("the disruption budget of nodepool {pool}{which}");
    match (size, until) {
        (0, Some(until)) => format!("{budget} lets no {reason} node go until {until:.0}"),
        (0, None) => format!("{budget} lets no {reason} node go"),
        _ => format!("{budget} for {reason} nodes is used up ({used} of {size} leaving or not ready)"),
    }
}

fn renewal_name(renewal: Renewal) -> &'static str {
    match renewal {
        Renewal::AtRisk => "at risk",
        Renewal::Drifted => "drifted",
        Renewal::Expiring => "expiring",
        Renewal::Undersized => "undersized",
    }
}

fn reason_name(reason: DisruptionReason) -> &'static str {
    Cause::from(reason).as_str()
}

/// Names the pod, and the annotation or the budgets that hold it.
pub fn pod_block_message(block: &PodBlock) -> String {
    let name = |budget: &PodBudget| format!("{}/{}", budget.namespace, budget.name);
    match block {
        PodBlock::Protected(pod) => match pod.protection {
            Protection::For(span) => {
                format!("pod {pod} has {} for {} from its start", keys::DO_NOT_DISRUPT, text::span(span))
            }
            Protection::Always | Protection::None => format!("pod {pod} has the {} annotation", keys::DO_NOT_DISRUPT),
        },
        PodBlock::LastReady(pod) => {
            format!("pod {pod} is the last ready one of {}", pod.workload_name().unwrap_or_default())
        }
        PodBlock::Budgets(pod, budgets) => match budgets.as_slice() {
            [] => format!("a PodDisruptionBudget refuses the eviction of pod {pod}"),
            [only] if only.never_allows => {
                format!("PodDisruptionBudget {} never allows pod {pod} to be evicted", name(only))
            }
            [only] => format!("PodDisruptionBudget {} does not allow pod {pod} to be evicted now", name(only)),
            several => {
                let names = text::list(several.iter().map(|budget| name(budget)), "and");
                format!("pod {pod} is under PodDisruptionBudgets {names}, and a pod under several cannot be evicted")
            }
        },
    }
}

pub fn volumes_message(volumes: &[String]) -> String {
    format!("{} still attached: {}", text::count(volumes.len(), "volume"), text::list(volumes, "and"))
}

/// The message of the `Drifted` condition.
pub fn drift_message(Drift { kind, field, old, new }: &Drift) -> String {
    let absent =
        if matches!(kind, DriftKind::Pool | DriftKind::Class | DriftKind::Requirements) { "unset" } else { "none" };
    let shown = |value: &Option<String>| value.as_deref().map_or(absent.to_owned(), |v| text::clip(v, LONGEST_VALUE));
    let field = text::printable(field);
    let owner = if *kind == DriftKind::Pool { "nodepool" } else { "node class" };
    match kind {
        DriftKind::Pool | DriftKind::Class if old.is_none() && new.is_none() => {
            format!("the {owner}'s {field} changed")
        }
        DriftKind::Pool | DriftKind::Class => {
            format!("the {owner}'s {field} changed from {} to {}", shown(old), shown(new))
        }
        DriftKind::Requirements => format!("its {field} is {}, but the nodepool requires {}", shown(old), shown(new)),
        DriftKind::InstanceType => format!("its instance type {} is no longer offered in {field}", shown(old)),
        DriftKind::Image
        | DriftKind::SecurityGroups
        | DriftKind::Subnet
        | DriftKind::Reservation
        | DriftKind::PlacementGroup => {
            format!("it has {field} {}, but the node class now selects {}", shown(old), shown(new))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Pod, PodShape, Selector};

    #[test]
    fn a_blocked_drain_names_its_cause_the_pod_and_the_budget() {
        let shape = Arc::new(PodShape { namespace: "shop".into(), ..PodShape::default() });
        let pod = Arc::new(Pod { name: "db-0".into(), shape, ..Pod::default() });
        let budget = Arc::new(PodBudget {
            namespace: "shop".into(),
            name: "db".into(),
            selector: Selector::default(),
            disruptions_allowed: 0,
            never_allows: true,
            always_evicts_unready: false,
        });
        let removal = Removal { cause: Cause::DeletedExternally, detail: String::new() };
        let standing =
            Standing::Draining { removal, pods: 1, hold: Some(Blocker::Pod(PodBlock::Budgets(pod, vec![budget]))) };
        assert_eq!(
            standing_message(&standing),
            "deleted by someone else; its drain is blocked: PodDisruptionBudget shop/db never allows pod shop/db-0 to be evicted"
        );
    }

    #[test]
    fn drift_gives_the_field_with_its_old_and_new_value() {
        let drift = Drift { kind: DriftKind::Class, field: "role".into(), old: None, new: Some("a\nb".into()) };
        assert_eq!(drift_message(&drift), "the node class's role changed from unset to a b");
    }
}
