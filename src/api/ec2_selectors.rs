//! The terms by which an EC2NodeClass selects AWS resources. All fields of one term must match.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{UnknownFields, patterns, rules};

/// Selects subnets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::SUBNET_TERM]))]
pub struct SubnetSelectorTerm {
    /// Tags that must all be present. The value `*` matches any.
    #[schemars(extend("maxProperties" = 20, "x-kubernetes-validations" = [rules::SELECTOR_TAGS]))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// The subnet's ID.
    #[schemars(extend("pattern" = patterns::SUBNET_ID))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// Selects security groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::GROUP_TERM]))]
pub struct SecurityGroupSelectorTerm {
    /// Tags that must all be present. The value `*` matches any.
    #[schemars(extend("maxProperties" = 20, "x-kubernetes-validations" = [rules::SELECTOR_TAGS]))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// The group's ID.
    #[schemars(extend("pattern" = patterns::GROUP_ID))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The group's name, as opposed to its Name tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// Selects images.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::AMI_TERM, rules::AMI_ID_ALONE, rules::ALIAS_ALONE]))]
pub struct AmiSelectorTerm {
    /// An EKS-optimised image as family@version, such as al2023@latest or bottlerocket@v1.40.0.
    #[schemars(length(max = 30), extend("pattern" = patterns::AMI_ALIAS))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// The image's ID.
    #[schemars(extend("pattern" = patterns::AMI_ID))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The image's name, in which `*` is a wildcard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The image's owner: an account ID, self, amazon or aws-marketplace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Tags that must all be present. The value `*` matches any.
    #[schemars(extend("maxProperties" = 20, "x-kubernetes-validations" = [rules::SELECTOR_TAGS]))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// The name or ARN of an SSM parameter that holds an image's ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssm_parameter: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: UnknownFields,
}

/// Selects capacity reservations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::RESERVATION_TERM]))]
pub struct CapacityReservationSelectorTerm {
    /// The reservation's ID.
    #[schemars(extend("pattern" = patterns::RESERVATION_ID))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Tags that must all be present. The value `*` matches any.
    #[schemars(extend("maxProperties" = 20, "x-kubernetes-validations" = [rules::SELECTOR_TAGS]))]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// The account that owns the reservation.
    #[schemars(extend("pattern" = patterns::ACCOUNT_ID))]
    #[serde(rename = "ownerID", skip_serializing_if = "Option::is_none")]
    pub owner_id: Option<String>,
    /// Whether the reservation takes any matching instance, or only those that name it.
    #[schemars(extend("enum" = ["open", "targeted"]))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_match_criteria: Option<String>,
}

/// Selects a placement group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::NAME_OR_ID]))]
pub struct PlacementGroupSelector {
    /// The group's name.
    #[schemars(length(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The group's ID.
    #[schemars(extend("pattern" = patterns::PLACEMENT_GROUP_ID))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}
