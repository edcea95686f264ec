//! Status conditions, and the rules for changing them.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The type of the condition that sums up an object's others.
pub const READY: &str = "Ready";
/// The type of the condition that says whether a pool or a class can be acted on.
pub const VALIDATION: &str = "ValidationSucceeded";
/// The type of the condition that says that the cloud is ending a claim's instance.
pub const INSTANCE_TERMINATING: &str = "InstanceTerminating";

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, such as Ready.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// The cause, as one word for programs.
    #[serde(default)]
    pub reason: String,
    /// The cause, for people.
    #[serde(default)]
    pub message: String,
    /// When the status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
    /// The generation of the object that was judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    #[default]
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// The condition of this type.
pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// Whether the condition of this type is present and True.
pub fn is_true(conditions: &[Condition], type_: &str) -> bool {
    find(conditions, type_).is_some_and(|condition| condition.status == ConditionStatus::True)
}

/// Sets one condition and says whether anything changed. Its transition time moves only when its status does.
pub fn set(
    conditions: &mut Vec<Condition>,
    type_: &str,
    status: impl Into<ConditionStatus>,
    reason: &str,
    message: &str,
    generation: Option<i64>,
    now: Timestamp,
) -> bool {
    let status = status.into();
    let since = find(conditions, type_).filter(|old| old.status == status);
    // The wire carries whole seconds, and a condition must equal itself once it has been stored.
    let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    let wanted = Condition {
        type_: type_.to_owned(),
        status,
        reason: reason.to_owned(),
        message: message.to_owned(),
        last_transition_time: since.and_then(|old| old.last_transition_time.clone()).or(Some(now)),
        observed_generation: generation,
    };
    match conditions.iter_mut().find(|old| old.type_ == type_) {
        Some(old) if *old == wanted => return false,
        Some(old) => *old = wanted,
        None => conditions.push(wanted),
    }
    true
}

/// Removes one condition and says whether it was there.
pub fn remove(conditions: &mut Vec<Condition>, type_: &str) -> bool {
    let before = conditions.len();
    conditions.retain(|condition| condition.type_ != type_);
    conditions.len() != before
}

/// Derives Ready from the conditions named in `inputs`, and says whether anything changed.
///
/// Inputs that are absent are added as Unknown. One that was judged on another generation counts as Unknown.
pub fn set_ready(conditions: &mut Vec<Condition>, inputs: &[&str], generation: Option<i64>, now: Timestamp) -> bool {
    let mut changed = false;
    for input in inputs {
        if find(conditions, input).is_none() {
            let message = "not checked yet";
            changed |=
                set(conditions, input, ConditionStatus::Unknown, "AwaitingReconciliation", message, generation, now);
        }
    }
    let (failed, unsettled): (Vec<_>, Vec<_>) = inputs
        .iter()
        .filter_map(|input| find(conditions, input))
        .filter(|input| input.status != ConditionStatus::True || input.observed_generation != generation)
        .partition(|input| input.status == ConditionStatus::False);
    let (status, reason, message) = if !failed.is_empty() {
        (ConditionStatus::False, "UnhealthyDependents", summarize(&failed, "False"))
    } else if !unsettled.is_empty() {
        (ConditionStatus::Unknown, "ReconcilingDependents", summarize(&unsettled, "Unknown"))
    } else {
        (ConditionStatus::True, READY, String::new())
    };
    changed |= set(conditions, READY, status, reason, &message, generation, now);
    changed
}

fn summarize(inputs: &[&Condition], status: &str) -> String {
    inputs.iter().map(|input| format!("{}={status}", input.type_)).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut conditions = Vec::new();
        assert!(set(&mut conditions, "A", true, "One", "", Some(1), at(1)));
        assert!(!set(&mut conditions, "A", true, "One", "", Some(1), at(2)));
        assert!(set(&mut conditions, "A", true, "Two", "", Some(1), at(3)));
        assert_eq!(conditions[0].last_transition_time, Some(Time(at(1))));
        assert!(set(&mut conditions, "A", false, "Two", "", Some(1), at(4)));
        assert_eq!(conditions[0].last_transition_time, Some(Time(at(4))));
    }

    #[test]
    fn other_conditions_are_left_alone() {
        let mut conditions = Vec::new();
        set(&mut conditions, "A", true, "A", "", None, at(1));
        let before = conditions.clone();
        set(&mut conditions, "B", false, "B", "", None, at(2));
        assert!(remove(&mut conditions, "B"));
        assert!(!remove(&mut conditions, "B"));
        assert_eq!(conditions, before);
    }

    #[test]
    fn ready_follows_its_inputs() {
        let ready = |conditions: &mut Vec<Condition>, generation| {
            set_ready(conditions, &["A", "B"], Some(generation), at(1));
            let ready = find(conditions, READY).unwrap();
            format!("{:?} {} {}", ready.status, ready.reason, ready.message)
        };
        let mut conditions = Vec::new();
        assert_eq!(ready(&mut conditions, 1), "Unknown ReconcilingDependents A=Unknown, B=Unknown");
        set(&mut conditions, "A", false, "Broken", "", Some(1), at(1));
        assert_eq!(ready(&mut conditions, 1), "False UnhealthyDependents A=False");
        set(&mut conditions, "A", true, "A", "", Some(1), at(1));
        set(&mut conditions, "B", true, "B", "", Some(1), at(1));
        assert_eq!(ready(&mut conditions, 1), "True Ready ");
        assert_eq!(ready(&mut conditions, 2), "Unknown ReconcilingDependents A=Unknown, B=Unknown");
    }
}
