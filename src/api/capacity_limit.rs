//! CapacityLimit: a cap on any set of managed nodes, across pools.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, ResourceList, schema};

/// The nodes that are capped, and the caps.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "headroom.sh",
    version = "v1alpha1",
    kind = "CapacityLimit",
    doc = "A CapacityLimit caps all managed nodes that match a label selector, whichever pools they belong to.",
    category = "karpenter",
    status = "CapacityLimitStatus",
    derive = "Default",
    derive = "PartialEq",
    printcolumn(name = "Nodes", type_ = "string", json_path = ".status.resources.nodes"),
    printcolumn(
        name = "Limited",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="LimitsExceeded")].status"#
    ),
    printcolumn(name = "Blocked", type_ = "integer", json_path = ".status.blockedPods"),
    printcolumn(name = "Tightest", type_ = "string", json_path = ".status.tightest"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct CapacityLimitSpec {
    /// The nodes that count. Without a selector, every managed node does.
    #[schemars(extend("properties" = schema::label_selector_fields("node")))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// Caps on total node capacity, by resource, and on `nodes`, `unready-nodes` and `hourly-cost` (in USD).
    #[schemars(extend("minProperties" = 1, "additionalProperties" = schema::decimal_quantity()))]
    pub limits: ResourceList,
}

/// What the selected nodes use, and whether more may be launched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapacityLimitStatus {
    /// The usage that is counted against the limits.
    #[schemars(extend("additionalProperties" = schema::quantity()))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: ResourceList,
    /// The number of waiting pods that this limit keeps from getting a node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_pods: Option<i64>,
    /// The limit that is closest to full, such as `cpu 196/200`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tightest: Option<String>,
    /// LimitsExceeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
