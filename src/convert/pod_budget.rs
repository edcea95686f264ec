//! PodDisruptionBudgets.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Invalid,
    selector::LabelSelector,
    wire::{self, Object},
};
use crate::model::{PodBudget, Selector};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<LabelSelector>,
    min_available: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: u32,
    current_healthy: u32,
    desired_healthy: u32,
    expected_pods: u32,
}

pub(super) fn pod_budget(object: &Value) -> Result<PodBudget, Invalid> {
    let Object::<BudgetSpec, BudgetStatus> { metadata, spec, status } = wire::read(object)?;
    let percent = |text: &str| Some(IntOrString::String(text.to_owned()));
    Ok(PodBudget {
        namespace: metadata.namespace().to_owned(),
        selector: spec.selector.as_ref().map_or_else(Selector::nothing, LabelSelector::selector),
        disruptions_allowed: if status.observed_generation < metadata.generation {
            0
        } else {
            status.disruptions_allowed
        },
        never_allows: spec.max_unavailable == Some(IntOrString::Int(0))
            || spec.max_unavailable == percent("0%")
            || spec.min_available == percent("100%")
            || (1..=status.desired_healthy).contains(&status.expected_pods),
        always_evicts_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            || (1..=status.current_healthy).contains(&status.desired_healthy),
        name: metadata.name,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::yaml;

    #[test]
    fn a_status_that_lags_allows_nothing() {
        let allowed = |observed: u32| {
            let status = format!("status: {{observedGeneration: {observed}, disruptionsAllowed: 3}}");
            pod_budget(&yaml(&format!("{{metadata: {{generation: 2}}, {status}}}"))).unwrap().disruptions_allowed
        };
        assert_eq!((allowed(1), allowed(2)), (0, 3));
    }

    #[test]
    fn some_budgets_can_never_allow() {
        let never = |spec: &str| pod_budget(&yaml(&format!("spec: {{{spec}}}"))).unwrap().never_allows;
        assert!(never("maxUnavailable: 0") && never("maxUnavailable: 0%") && never("minAvailable: 100%"));
        assert!(!never("maxUnavailable: 1") && !never("minAvailable: 100"));
    }
}
