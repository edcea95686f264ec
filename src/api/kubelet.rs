//! The kubelet settings of an EC2NodeClass.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{UnknownFields, patterns, rules, schema};

/// Settings for the kubelet, under the names that its own configuration file uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::SOFT_EVICTION_PAIRS, rules::IMAGE_GC_ORDER]))]
pub struct KubeletConfiguration {
    /// The addresses of the cluster's DNS service.
    #[serde(rename = "clusterDNS", default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_dns: Vec<String>,
    /// The most pods on a node. Without it, the instance type's network interfaces decide.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_pods: Option<i32>,
    /// The most pods for each vCPU. 0 sets no such cap.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods_per_core: Option<i32>,
    /// Resources set aside for the operating system.
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = schema::matching(&patterns::QUANTITY)))]
    #[schemars(extend("x-kubernetes-validations" = [rules::RESERVED_KEYS]))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub system_reserved: BTreeMap<String, String>,
    /// Resources set aside for the kubelet and the container runtime.
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = schema::matching(&patterns::QUANTITY)))]
    #[schemars(extend("x-kubernetes-validations" = [rules::RESERVED_KEYS]))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kube_reserved: BTreeMap<String, String>,
    /// By signal, the amount or percentage below which pods are evicted at once.
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = schema::matching(&patterns::QUANTITY_OR_PERCENT)))]
    #[schemars(extend("x-kubernetes-validations" = [rules::EVICTION_SIGNALS]))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub eviction_hard: BTreeMap<String, String>,
    /// By signal, the amount or percentage below which pods are evicted after a grace period.
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = schema::matching(&patterns::QUANTITY_OR_PERCENT)))]
    #[schemars(extend("x-kubernetes-validations" = [rules::EVICTION_SIGNALS]))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub eviction_soft: BTreeMap<String, String>,
    /// By signal, how long a soft threshold may be crossed before pods are evicted.
    #[schemars(extend("maxProperties" = 16, "x-kubernetes-validations" = [rules::EVICTION_SIGNALS]))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub eviction_soft_grace_period: BTreeMap<String, String>,
    /// The most seconds that a pod gets to stop in a soft eviction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_max_pod_grace_period: Option<i32>,
    /// The disk usage at which unused images start to be removed.
    #[schemars(range(min = 0, max = 100))]
    #[serde(rename = "imageGCHighThresholdPercent", skip_serializing_if = "Option::is_none")]
    pub image_gc_high_threshold_percent: Option<i32>,
    /// The disk usage at which the removal of images stops.
    #[schemars(range(min = 0, max = 100))]
    #[serde(rename = "imageGCLowThresholdPercent", skip_serializing_if = "Option::is_none")]
    pub image_gc_low_threshold_percent: Option<i32>,
    /// Whether containers' CPU limits are enforced.
    #[serde(rename = "cpuCFSQuota", skip_serializing_if = "Option::is_none")]
    pub cpu_cfs_quota: Option<bool>,
    // Part of the schema, unlike other such maps, so that the API server stores these fields too.
    #[serde(flatten)]
    pub unknown: UnknownFields,
}
