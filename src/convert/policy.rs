//! DisruptionPolicies. One that cannot be understood pauses the pools that it might select.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Invalid, custom, selector::LabelSelector, wire};
use crate::{
    api::{
        ConditionStatus, DisruptionPolicy, condition,
        disruption_policy::{PAUSED, PolicyWindow, RESUMED, SURGE_ALLOWED},
        validate,
    },
    model::{Policy, Rollout, WindowReason},
    units::{duration::parse_duration, window::Window},
};

const DEFAULT_SOAK: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, PartialEq)]
pub(crate) struct PolicyRecord {
    /// Its spec is empty if that cannot be read.
    pub object: Arc<DisruptionPolicy>,
    pub policy: Arc<Policy>,
    pub fault: Option<Invalid>,
}

pub(super) fn policy(written: &Value) -> PolicyRecord {
    let read = custom::read::<DisruptionPolicy>(written);
    let understood = read.as_ref().map_err(Clone::clone).and_then(|object| understand(object, &written["spec"]));
    let object = read.unwrap_or_else(|_| DisruptionPolicy {
        metadata: ObjectMeta { managed_fields: None, ..wire::read(&written["metadata"]).unwrap_or_default() },
        status: wire::read(&written["status"]).ok(),
        ..DisruptionPolicy::default()
    });
    let fault = understood.as_ref().err().cloned();
    let selector = wire::read::<LabelSelector>(&written["spec"]["nodePoolSelector"]).ok();
    let is_at_fault = fault.as_ref().is_some_and(|fault| fault.field.starts_with("spec.nodePoolSelector"));
    let conditions = object.status.as_ref().map(|status| status.conditions.as_slice()).unwrap_or_default();
    let stated = |type_, status| condition::find(conditions, type_).filter(|found| found.status == status);
    let policy = Policy {
        name: object.name_any(),
        selector: selector.filter(|_| !is_at_fault).map(|selector| selector.selector()).unwrap_or_default(),
        fault: fault.as_ref().map(ToString::to_string),
        paused_since: stated(PAUSED, ConditionStatus::True)
            .and_then(|paused| Some(paused.last_transition_time.as_ref()?.0)),
        resumed: stated(PAUSED, ConditionStatus::False)
            .filter(|paused| paused.reason == RESUMED)
            .and_then(|paused| Some(paused.last_transition_time.as_ref()?.0)),
        is_surge_forbidden: stated(SURGE_ALLOWED, ConditionStatus::False).is_some(),
        ..understood.unwrap_or_default()
    };
    PolicyRecord { object: Arc::new(object), policy: Arc::new(policy), fault }
}

fn understand(object: &DisruptionPolicy, written: &Value) -> Result<Policy, Invalid> {
    if let Some(field) = validate::unknown_field::<DisruptionPolicy>(written) {
        return Err(Invalid::new(field, "is not a field of a DisruptionPolicy"));
    }
    if let Some(fault) = validate::faults(object).into_iter().next() {
        return Err(fault.into());
    }
    let spec = &object.spec;
    let span = |field: &str, text: Option<&String>| {
        text.map(|text| parse_duration(text)).transpose().map_err(|error| Invalid::new(field, error))
    };
    let mut windows = Vec::new();
    for (index, written) in spec.windows.iter().enumerate() {
        let window = window(&format!("spec.windows[{index}]"), written)?;
        let is_named = |reason: &WindowReason| {
            written.reasons.is_empty() || written.reasons.iter().any(|name| json!(reason) == *name)
        };
        windows.extend(WindowReason::ALL.into_iter().filter(is_named).map(|reason| (reason, window.clone())));
    }
    let soak = span("spec.rollout.soak", spec.rollout.as_ref().and_then(|rollout| rollout.soak.as_ref()))?;
    Ok(Policy {
        paused_until: spec.paused_until.as_ref().map(|time| time.0),
        windows,
        rollout: spec.rollout.as_ref().map(|rollout| Rollout {
            canary: rollout.canary.map_or(1, |nodes| nodes.try_into().unwrap_or_default()),
            soak: soak.unwrap_or(DEFAULT_SOAK),
        }),
        expiry_lead: span("spec.expiry.lead", spec.expiry.as_ref().map(|expiry| &expiry.lead))?,
        surge: serde_json::from_value(json!(spec.surge)).unwrap_or_default(),
        pod_cooldown: span("spec.podCooldown", spec.pod_cooldown.as_ref())?,
        finishes_jobs: spec.jobs.as_deref() == Some("Finish"),
        replaces_undersized: spec.undersized_nodes.as_deref() == Some("Replace"),
        replaces_on_rebalance: spec.spot_rebalance.as_deref() == Some("Replace"),
        ..Policy::default()
    })
}

fn window(path: &str, written: &PolicyWindow) -> Result<Window, Invalid> {
    let window = Window::parse(&written.schedule, &written.duration).map_err(|error| Invalid::new(path, error))?;
    if parse_duration(&written.duration).is_ok_and(|span| span.is_zero()) {
        return Err(Invalid::new(format!("{path}.duration"), "must be more than 0"));
    }
    let Some(zone) = &written.time_zone else { return Ok(window) };
    let unknown =
        || Invalid::new(format!("{path}.timeZone"), format!("{zone:?} is not a time zone such as Europe/Berlin"));
    window.in_zone(zone).ok_or_else(unknown)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        convert::yaml,
        model::{Labels, Timestamp},
    };

    #[test]
    fn one_that_cannot_be_understood_pauses_the_pools_that_it_might_select() {
        let team = "nodePoolSelector: {matchLabels: {team: a}}";
        for (spec, field, selects_others) in [
            (
                format!("{team}, windows: [{{schedule: '@daily', duration: 1h, timeZone: Mars}}]"),
                "spec.windows[0].timeZone",
                false,
            ),
            (format!("{team}, windows: [{{schedule: '0 25 * * *', duration: 1h}}]"), "spec.windows[0]", false),
            (format!("{team}, pausedUntil: tomorrow"), "spec.pausedUntil", false),
            (format!("{team}, rollout: {{canaries: 2}}"), "spec.rollout.canaries", false),
            ("nodePoolSelector: {team: a}".to_owned(), "spec.nodePoolSelector.team", true),
        ] {
            let record = policy(&yaml(&format!("{{metadata: {{name: p}}, spec: {{{spec}}}}}")));
            assert_eq!(record.fault.unwrap().field, field);
            assert!(record.policy.is_paused(Timestamp::MAX));
            assert_eq!(record.policy.selector.matches(&Labels::new()), selects_others, "{spec}");
        }
    }
}
