//! Pods that may not be evicted: `do-not-disrupt` and PodDisruptionBudgets.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    disruption::drain::is_drainable,
    model::{Machine, Phase, Pod, PodBudget, PodShape, Snapshot, Timestamp},
};

#[derive(Clone, Debug, PartialEq)]
pub enum PodBlock {
    Protected(Arc<Pod>),
    /// One budget that allows nothing, or several, which the Eviction API never accepts.
    Budgets(Arc<Pod>, Vec<Arc<PodBudget>>),
    /// It is the only ready pod of a workload that has several.
    LastReady(Arc<Pod>),
}

impl PodBlock {
    pub fn budgets(&self) -> &[Arc<PodBudget>] {
        match self {
            Self::Protected(_) | Self::LastReady(_) => &[],
            Self::Budgets(_, budgets) => budgets,
        }
    }

    /// Whether it ends once other pods are ready.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::LastReady(_)) || matches!(self.budgets(), [only] if !only.never_allows)
    }
}

/// Finds a pod's budgets, once for all the replicas that share its shape.
pub struct PodBudgets<'a> {
    now: Timestamp,
    by_namespace: FxHashMap<&'a str, Vec<&'a Arc<PodBudget>>>,
    by_shape: RefCell<FxHashMap<*const PodShape, Vec<Arc<PodBudget>>>>,
}

impl<'a> PodBudgets<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut by_namespace = FxHashMap::<_, Vec<_>>::default();
        for budget in &snapshot.pod_budgets {
            by_namespace.entry(budget.namespace.as_str()).or_default().push(budget);
        }
        Self { now: snapshot.now, by_namespace, by_shape: RefCell::default() }
    }

    /// What holds the machine's pods, protected ones first.
    pub fn blocks(&self, machine: &Machine) -> Vec<PodBlock> {
        let protected = machine.pods.iter().filter(|pod| pod.is_protected(self.now)).cloned().map(PodBlock::Protected);
        protected.chain(machine.pods.iter().filter_map(|pod| self.refusal(pod))).collect()
    }

    /// The namespace and name of each budget that covers a pod which would have to move.
    pub fn covering(&self, machine: &Machine) -> BTreeSet<(&'a str, &'a str)> {
        let movable = machine.pods.iter().filter(|pod| pod.is_reschedulable());
        let budgets = movable.flat_map(|pod| {
            self.by_namespace
                .get(pod.shape.namespace.as_str())
                .into_iter()
                .flatten()
                .filter(|budget| budget.covers(&pod.shape))
        });
        budgets.map(|budget| (budget.namespace.as_str(), budget.name.as_str())).collect()
    }

    fn refusal(&self, pod: &Arc<Pod>) -> Option<PodBlock> {
        let nearby = self.by_namespace.get(pod.shape.namespace.as_str())?;
        // The Eviction API asks no budget about a pod that has not started.
        let is_pending = pod.phase == Phase::Pending && !pod.ready;
        if is_pending || pod.deletion.is_some() || !is_drainable(pod, self.now) {
            return None;
        }
        let mut by_shape = self.by_shape.borrow_mut();
        let covering = by_shape
            .entry(Arc::as_ptr(&pod.shape))
            .or_insert_with(|| nearby.iter().copied().filter(|budget| budget.covers(&pod.shape)).cloned().collect());
        let allowed = match covering.as_slice() {
            [] => true,
            [only] => only.disruptions_allowed > 0 || (only.always_evicts_unready && !pod.ready),
            _ => false,
        };
        (!allowed).then(|| PodBlock::Budgets(Arc::clone(pod), covering.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disruption::fixtures::*;

    fn is_blocked(budgets: Vec<PodBudget>, ready: bool) -> bool {
        let mut snapshot = cluster(&[("small", 1)]);
        snapshot.pod_budgets = budgets.into_iter().map(Arc::new).collect();
        pod_of(&mut snapshot, 0).ready = ready;
        !PodBudgets::new(&snapshot).blocks(&snapshot.machines[0]).is_empty()
    }

    #[test]
    fn one_budget_blocks_only_while_it_allows_nothing() {
        assert!(is_blocked(vec![pod_budget(0)], true));
        assert!(!is_blocked(vec![pod_budget(1)], true));
        assert!(!is_blocked(vec![PodBudget { namespace: "other".into(), ..pod_budget(0) }], true));
    }

    #[test]
    fn two_budgets_always_block() {
        assert!(is_blocked(vec![pod_budget(1), pod_budget(1)], true));
    }

    #[test]
    fn a_budget_may_exempt_unready_pods() {
        let lenient = PodBudget { always_evicts_unready: true, ..pod_budget(0) };
        assert!(!is_blocked(vec![lenient.clone()], false));
        assert!(is_blocked(vec![lenient], true));
        assert!(is_blocked(vec![pod_budget(0)], false));
    }
}
