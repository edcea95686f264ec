//! DisruptionPolicy: when, and how carefully, the nodes of some pools may be given back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, UnknownFields, patterns, schema};

pub const PAUSED: &str = "Paused";
/// The reason of a `Paused` that has turned false.
pub const RESUMED: &str = "Resumed";
pub const SURGE_ALLOWED: &str = "SurgeAllowed";

/// The pools, and the care that their nodes get.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "headroom.sh",
    version = "v1alpha1",
    kind = "DisruptionPolicy",
    doc = "A DisruptionPolicy says when and how carefully nodes may be given back. Where several select a pool, each must allow a step.",
    category = "karpenter",
    status = "DisruptionPolicyStatus",
    derive = "Default",
    derive = "PartialEq",
    printcolumn(name = "Pools", type_ = "integer", json_path = ".status.nodePools"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Paused", type_ = "string", json_path = r#".status.conditions[?(@.type=="Paused")].status"#),
    printcolumn(name = "Until", type_ = "string", json_path = ".spec.pausedUntil"),
    printcolumn(name = "Surge", type_ = "string", json_path = ".spec.surge"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionPolicySpec {
    /// The NodePools that it holds for; without a selector, all. Each has its name as the label karpenter.sh/nodepool.
    #[schemars(extend("properties" = schema::label_selector_fields("pool")))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_pool_selector: Option<LabelSelector>,
    /// Until then no node is consolidated, replaced or expired, and the drains of such nodes rest. Launches go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_until: Option<Time>,
    /// A reason that is named here starts only inside one of its windows.
    #[schemars(extend("maxItems" = 50))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<PolicyWindow>,
    /// Replaces drifted nodes in waves, and halts if a wave does harm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// Replaces nodes within the budgets before expireAfter ends them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiry: Option<Expiry>,
    /// Whether a Deployment's pod has a Ready successor before it is evicted. The default is Never.
    #[schemars(extend("enum" = ["Never", "WhenNeeded", "Always"]))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub surge: Option<String>,
    /// For this long after one of its pods was moved, a workload is not moved for savings.
    #[schemars(extend("pattern" = patterns::DURATION))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_cooldown: Option<String>,
    /// With Finish, no Job's pod is evicted for savings. The default is Evict.
    #[schemars(extend("enum" = ["Evict", "Finish"]))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<String>,
    /// What becomes of a node that has no room for a new or grown DaemonSet. The default is Report.
    #[schemars(extend("enum" = ["Report", "Replace"]))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undersized_nodes: Option<String>,
    /// What becomes of a spot node for which EC2 recommends a rebalance. The default is Report.
    #[schemars(extend("enum" = ["Report", "Replace"]))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spot_rebalance: Option<String>,
    #[schemars(skip)]
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// A recurring time in which nodes may be disrupted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyWindow {
    /// The reasons that it is for; without any, all.
    #[schemars(extend("items" = schema::one_of(&["Empty", "Underutilized", "Drifted", "Expired"])))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
    /// When it opens, as a cron schedule.
    #[schemars(extend("pattern" = patterns::SCHEDULE))]
    pub schedule: String,
    /// How long it stays open.
    #[schemars(extend("pattern" = patterns::DURATION))]
    pub duration: String,
    /// The schedule's IANA time zone, such as Europe/Berlin. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// The waves of a roll.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rollout {
    /// How many nodes go first, before a whole soak is waited for. The default is 1.
    #[schemars(extend("minimum" = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<i32>,
    /// How long a wave's workloads have to be Ready again. The default is 15m.
    #[schemars(extend("pattern" = patterns::DURATION))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<String>,
}

/// Expiry ahead of its deadline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Expiry {
    /// The time before expireAfter over which replacements are spread. At most half of a node's life is used.
    #[schemars(extend("pattern" = patterns::DURATION))]
    pub lead: String,
}

/// Whether the policy is in force, and for how many pools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionPolicyStatus {
    /// How many NodePools it selects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_pools: Option<i64>,
    /// The id of the last `headroom resume` that was carried out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handled_resume: Option<String>,
    /// Ready, Paused and, if it asks for surge, SurgeAllowed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
