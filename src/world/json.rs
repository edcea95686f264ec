//! Reads objects as JSON. Whatever is absent or of the wrong type reads as empty.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    model::{Labels, Timestamp},
    units::{Quantity, Resources, duration::parse_duration},
};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn labels(value: &Value) -> Labels {
    entries(value).map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
}

pub fn amounts(value: &Value) -> Resources {
    entries(value)
        .map(|(name, amount)| (name.as_str(), Quantity::deserialize(amount).unwrap_or(Quantity::ZERO)))
        .collect()
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// In whole seconds, as the API server writes it.
pub fn stamp(time: Timestamp) -> Value {
    json!(format!("{time:.0}"))
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["labels"][key])
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn duration(object: &Value, key: &str) -> Option<Duration> {
    parse_duration(annotation(object, key)?).ok()
}

pub fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|one| one["type"] == type_).unwrap_or(&Value::Null)
}

pub fn holds(object: &Value, type_: &str) -> bool {
    condition(object, type_)["status"] == "True"
}

/// Puts a condition in the place of the one of its type.
pub fn set_condition(object: &mut Value, condition: Value) {
    let mut conditions = items(&object["status"]["conditions"]).to_vec();
    conditions.retain(|other| other["type"] != condition["type"]);
    conditions.push(condition);
    conditions.sort_by(|a, b| text(&a["type"]).cmp(text(&b["type"])));
    merge(object, json!({ "status": { "conditions": conditions } }));
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == key)
}

/// A JSON merge patch. Unlike indexing, it copes with whatever is in the way.
pub fn merge(object: &mut Value, patch: Value) {
    json_patch::merge(object, &patch);
}

/// A number, or a percentage of `whole`.
pub fn share(value: &Value, whole: usize, rounds_up: bool) -> Option<usize> {
    let Some(percent) = text(value).strip_suffix('%') else {
        return value.as_u64().and_then(|count| count.try_into().ok()).or_else(|| text(value).parse().ok());
    };
    let hundredths = whole.saturating_mul(percent.parse().ok()?);
    Some(if rounds_up { hundredths.div_ceil(100) } else { hundredths / 100 })
}
