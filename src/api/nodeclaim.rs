//! NodeClaim: the request for one node, and the record of the machine that answers it.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, ResourceList, UnknownFields, patterns, rules, schema};

pub(super) fn default_expire_after() -> String {
    "720h".to_owned()
}

/// The node that is wanted. It cannot be changed.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "karpenter.sh",
    version = "v1",
    kind = "NodeClaim",
    doc = "A NodeClaim asks for one node and follows its machine from launch to termination.",
    category = "karpenter",
    status = "NodeClaimStatus",
    derive = "Default",
    derive = "PartialEq",
    printcolumn(name = "Type", type_ = "string", json_path = r".metadata.labels.node\.kubernetes\.io/instance-type"),
    printcolumn(name = "Capacity", type_ = "string", json_path = r".metadata.labels.karpenter\.sh/capacity-type"),
    printcolumn(name = "Zone", type_ = "string", json_path = r".metadata.labels.topology\.kubernetes\.io/zone"),
    printcolumn(name = "Node", type_ = "string", json_path = ".status.nodeName"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "ImageID", type_ = "string", json_path = ".status.imageID", priority = 1),
    printcolumn(name = "ID", type_ = "string", json_path = ".status.providerID", priority = 1),
    printcolumn(
        name = "NodePool",
        type_ = "string",
        json_path = r".metadata.labels.karpenter\.sh/nodepool",
        priority = 1
    ),
    printcolumn(name = "NodeClass", type_ = "string", json_path = ".spec.nodeClassRef.name", priority = 1),
    printcolumn(
        name = "Drifted",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Drifted")].status"#,
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::SPEC_FIXED]))]
pub struct NodeClaimSpec {
    /// The node class that holds the cloud's settings for this node.
    pub node_class_ref: NodeClassReference,
    /// Conditions on the node's labels, all of which must hold.
    #[schemars(length(max = 100))]
    pub requirements: Vec<NodeRequirement>,
    /// The room that the node must have.
    #[serde(default, skip_serializing_if = "NodeClaimResources::is_empty")]
    pub resources: NodeClaimResources,
    /// Taints that the node keeps.
    #[schemars(extend("items" = schema::taint()))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// Taints that the node starts with and that something else removes.
    #[schemars(extend("items" = schema::taint()))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<Taint>,
    /// The age at which the node is drained and removed, or Never.
    #[serde(default = "default_expire_after")]
    #[schemars(extend("pattern" = patterns::DURATION_OR_NEVER))]
    pub expire_after: String,
    /// The longest that a drain may take before the remaining pods are deleted. Without it, a drain waits for ever.
    #[schemars(extend("pattern" = patterns::DURATION))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub termination_grace_period: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

impl Default for NodeClaimSpec {
    fn default() -> Self {
        Self {
            node_class_ref: NodeClassReference::default(),
            requirements: Vec::new(),
            resources: NodeClaimResources::default(),
            taints: Vec::new(),
            startup_taints: Vec::new(),
            expire_after: default_expire_after(),
            termination_grace_period: None,
            unknown: UnknownFields::new(),
        }
    }
}

/// Names a node class.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClassReference {
    /// The class's API group: karpenter.k8s.aws.
    #[schemars(length(min = 1), extend("pattern" = patterns::API_GROUP))]
    pub group: String,
    /// The class's kind: EC2NodeClass.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The class's name.
    #[schemars(length(min = 1))]
    pub name: String,
}

impl NodeClassReference {
    const EC2_GROUP: &str = "karpenter.k8s.aws";
    const EC2_KIND: &str = "EC2NodeClass";

    /// A reference to the EC2NodeClass of this name.
    pub fn ec2(name: &str) -> Self {
        Self { group: Self::EC2_GROUP.to_owned(), kind: Self::EC2_KIND.to_owned(), name: name.to_owned() }
    }

    /// Whether this names an EC2NodeClass. Pools and claims of other kinds belong to another controller.
    pub fn is_ec2(&self) -> bool {
        self.group == Self::EC2_GROUP && self.kind == Self::EC2_KIND
    }
}

/// A condition on one node label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rules::IN_HAS_VALUES, rules::COMPARISON_HAS_NUMBER, rules::MIN_VALUES_REACHABLE
]))]
pub struct NodeRequirement {
    /// The label.
    #[schemars(length(max = 316))]
    #[schemars(extend("pattern" = patterns::LABEL_KEY, "x-kubernetes-validations" = [rules::REQUIREMENT_KEY]))]
    pub key: String,
    /// How the label's value relates to `values`.
    #[schemars(extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]))]
    pub operator: String,
    /// The values for In and NotIn, or one whole number for a comparison.
    #[schemars(extend("items" = schema::label_value()))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    /// The fewest different values of the label that a launch must leave the cloud to choose from.
    #[schemars(range(min = 1, max = 50))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_values: Option<i32>,
}

/// The room that a node must have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClaimResources {
    /// The sum of the requests of the pods that the node is for, DaemonSets included.
    #[schemars(extend("additionalProperties" = schema::quantity()))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: ResourceList,
}

impl NodeClaimResources {
    fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }
}

/// The machine behind a claim, and how far it has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClaimStatus {
    /// The machine's identity in the cloud, as its Node gives it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// The Node's name, once it has registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// The image that the machine was launched from.
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// The node's capacity, as estimated at launch.
    #[schemars(extend("additionalProperties" = schema::quantity()))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: ResourceList,
    /// The room for pods, as estimated at launch.
    #[schemars(extend("additionalProperties" = schema::quantity()))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub allocatable: ResourceList,
    /// When a pod last came to the node or left it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_pod_event_time: Option<Time>,
    /// Ready with its inputs, and the progress of disruption and termination.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
