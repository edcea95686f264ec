//! Finds what is invalid or unsupported in an object, whether or not an API server has seen it.

use std::{collections::BTreeSet, sync::LazyLock};

use k8s_openapi::api::core::v1::Taint;
use kube::{CustomResourceExt, core::object::HasSpec};
use serde::Serialize;
use serde_json::{Value, json};

pub use super::conformance::Fault;
use super::kubelet::further;
use super::{
    CapacityBuffer, CapacityLimit, Commitment, DisruptionPolicy, EC2NodeClass, NodeClaim, NodeOverlay, NodePool,
    NodeRequirement,
    conformance::{self, Findings},
    crds, patterns,
};
use crate::expression::Expression;
use crate::{model::keys, units::duration::parse_duration};

/// A kind that can be validated.
pub trait Validate: HasSpec<Spec: Serialize> {
    /// The schema of the kind's `spec`.
    fn schema() -> &'static Value;

    /// The faults that the schema lets through.
    fn runtime_faults(&self) -> Vec<Fault>;

    /// The fields in use that the schema lists but that are not implemented.
    fn unimplemented_fields(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Why an object cannot be acted on.
#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error(transparent)]
    Invalid(Fault),
}

impl Objection {
    /// That of the condition which reports it.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Unsupported(_) => "Unsupported",
            Self::Invalid(_) => "ValidationFailed",
        }
    }
}

/// The first unsupported field, else the first fault.
pub fn objection<K: Validate>(object: &K) -> Option<Objection> {
    unsupported(object)
        .map(Objection::Unsupported)
        .or_else(|| faults(object).into_iter().next().map(Objection::Invalid))
}

/// Everything that is wrong with an object: what the API server would refuse, then what would make it not Ready.
pub fn faults<K: Validate>(object: &K) -> Vec<Fault> {
    let mut faults = schema_faults(object);
    faults.extend(object.runtime_faults());
    faults
}

/// What the API server would refuse.
pub fn schema_faults<K: Validate>(object: &K) -> Vec<Fault> {
    check::<K>(&json!(object.spec())).faults
}

/// The names of the fields that the object uses and that are not implemented, or not known at all.
pub fn unsupported_fields<K: Validate>(object: &K) -> Vec<String> {
    let mut fields = object.unimplemented_fields();
    fields.extend(check::<K>(&json!(object.spec())).unknown);
    fields
}

/// The first of the [`unsupported_fields`].
pub fn unsupported<K: Validate>(object: &K) -> Option<String> {
    unsupported_fields(object).into_iter().next()
}

/// The first field of a `spec` of this kind that the schema does not list.
pub fn unknown_field<K: Validate>(spec: &Value) -> Option<String> {
    check::<K>(spec).unknown.into_iter().next()
}

/// Drops from a `spec` what the API server would. Returns each such field's path, and where one of its name belongs.
pub fn prune<K: Validate>(spec: &mut Value) -> Vec<(String, Option<String>)> {
    let mut pruned = Vec::new();
    conformance::prune("spec", spec, K::schema(), &mut pruned);
    let with_home = |path: String| {
        let home = path.rsplit('.').next().and_then(|name| conformance::home_of(name, "spec", K::schema()));
        (path, home)
    };
    pruned.into_iter().map(with_home).collect()
}

fn check<K: Validate>(spec: &Value) -> Findings {
    let mut findings = Findings::default();
    findings.check("spec", spec, K::schema());
    findings
}

fn spec_schema<K: CustomResourceExt>() -> Value {
    crds::definition::<K>()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone()
}

impl Validate for NodePool {
    fn schema() -> &'static Value {
        static SCHEMA: LazyLock<Value> = LazyLock::new(spec_schema::<NodePool>);
        &SCHEMA
    }

    fn runtime_faults(&self) -> Vec<Fault> {
        let template = &self.spec.template;
        let mut faults = label_key_faults("spec.template.metadata.labels", template.metadata.labels.keys());
        if template.metadata.labels.contains_key(keys::NODE_CLASS) {
            faults.push(Fault::new("spec.template.metadata.labels", format!("{} is restricted", keys::NODE_CLASS)));
        }
        for (index, requirement) in template.spec.requirements.iter().enumerate() {
            let path = format!("spec.template.spec.requirements[{index}]");
            faults.extend(requirement_fault(requirement).map(|cause| Fault::new(path, cause)));
        }
        faults.extend(repeated_taint("spec.template.spec", &template.spec.taints, &template.spec.startup_taints));
        faults
    }
}

impl Validate for NodeClaim {
    fn schema() -> &'static Value {
        static SCHEMA: LazyLock<Value> = LazyLock::new(spec_schema::<NodeClaim>);
        &SCHEMA
    }

    fn runtime_faults(&self) -> Vec<Fault> {
        repeated_taint("spec", &self.spec.taints, &self.spec.startup_taints).into_iter().collect()
    }
}

impl Validate for EC2NodeClass {
    fn schema() -> &'static Value {
        static SCHEMA: LazyLock<Value> = LazyLock::new(spec_schema::<EC2NodeClass>);
        &SCHEMA
    }

    fn runtime_faults(&self) -> Vec<Fault> {
        let Some(kubelet) = &self.spec.kubelet else { return Vec::new() };
        let fault = |field: &str, cause: String| Fault::new(format!("spec.kubelet.{}", field.escape_debug()), cause);
        let periods = kubelet.eviction_soft_grace_period.values().filter_map(|period| parse_duration(period).err());
        let periods = periods.map(|error| fault("evictionSoftGracePeriod", error.to_string()));
        let further =
            kubelet.further_fields().filter_map(|(name, value)| Some(fault(name, further::fault(name, value)?)));
        let expressions = kubelet.expressions().filter_map(|(field, text)| {
            let names = ["default_enis", "ips_per_eni", "max_pods", "memory_mib", "vcpus"];
            let sample = names.map(|name| (name, 16.into())).into_iter().chain([("instance_type", "m5.large".into())]);
            let cause = match Expression::parse(text).and_then(|expression| expression.evaluate(sample)) {
                Ok(crate::expression::Value::Int(_) | crate::expression::Value::Float(_)) => return None,
                Ok(_) => "is neither a quantity nor an expression that gives a number".to_owned(),
                Err(error) => format!("is no quantity, and {error}"),
            };
            Some(fault(&field, cause))
        });
        periods.chain(further).chain(expressions).collect()
    }

    /// Only AL2023 takes a whole configuration file. A custom image is told nothing.
    fn unimplemented_fields(&self) -> Vec<String> {
        let family = self.spec.family();
        let further = self.spec.kubelet.iter().flat_map(|kubelet| kubelet.further_fields());
        let lost = further.filter(|_| !["al2023", "custom"].contains(&family.to_ascii_lowercase().as_str()));
        lost.map(|(name, _)| format!("spec.kubelet.{} on {}", name.escape_debug(), family.escape_debug())).collect()
    }
}

impl Validate for NodeOverlay {
    fn schema() -> &'static Value {
        static SCHEMA: LazyLock<Value> = LazyLock::new(spec_schema::<NodeOverlay>);
        &SCHEMA
    }

    fn runtime_faults(&self) -> Vec<Fault> {
        let requirements = self.spec.requirements.iter().enumerate();
        requirements
            .filter_map(|(index, one)| Some(Fault::new(format!("spec.requirements[{index}]"), requirement_fault(one)?)))
            .collect()
    }
}

impl Validate for CapacityBuffer {
    fn schema() -> &'static Value {
        static SCHEMA: LazyLock<Value> = LazyLock::new(spec_schema::<CapacityBuffer>);
        &SCHEMA
    }

    fn runtime_faults(&self) -> Vec<Fault> {
        let names_none = self.spec.pod_template_ref.is_none() && self.spec.scalable_ref.is_none();
        names_none.then(|| Fault::new("spec", "needs podTemplateRef or scalableRef")).into_iter().collect()
    }

    fn unimplemented_fields(&self) -> Vec<String> {
        let other = self.spec.provisioning_strategy.iter().filter(|strategy| *strategy != Self::ACTIVE_CAPACITY);
        other.map(|strategy| format!("spec.provisioningStrategy ({})", strategy.escape_debug())).collect()
    }
}

impl Validate for CapacityLimit {
    fn schema() -> &'static Value {
        static SCHEMA: LazyLock<Value> = LazyLock::new(spec_schema::<CapacityLimit>);
        &SCHEMA
    }

    fn runtime_faults(&self) -> Vec<Fault> {
        let labels = self.spec.node_selector.iter().filter_map(|selector| selector.match_labels.as_ref());
        label_key_faults("spec.nodeSelector.matchLabels", labels.flat_map(|labels| labels.keys()))
    }
}

impl Validate for Commitment {
    fn schema() -> &'static Value {
        static SCHEMA: LazyLock<Value> = LazyLock::new(spec_schema::<Commitment>);
        &SCHEMA
    }

    fn runtime_faults(&self) -> Vec<Fault> {
        let labels = self.spec.node_selector.iter().filter_map(|selector| selector.match_labels.as_ref());
        let mut faults = label_key_faults("spec.nodeSelector.matchLabels", labels.flat_map(|labels| labels.keys()));
        if !self.spec.hourly_spend.0.parse().is_ok_and(|dollars: f64| (0.0..=1e6).contains(&dollars)) {
            faults.push(Fault::new("spec.hourlySpend", "must be a number of dollars from 0 to 1000000"));
        }
        faults
    }
}

impl Validate for DisruptionPolicy {
    fn schema() -> &'static Value {
        static SCHEMA: LazyLock<Value> = LazyLock::new(spec_schema::<DisruptionPolicy>);
        &SCHEMA
    }

    fn runtime_faults(&self) -> Vec<Fault> {
        let labels = self.spec.node_pool_selector.iter().filter_map(|selector| selector.match_labels.as_ref());
        label_key_faults("spec.nodePoolSelector.matchLabels", labels.flat_map(|labels| labels.keys()))
    }
}

fn label_key_faults<'a>(path: &str, label_keys: impl Iterator<Item = &'a String>) -> Vec<Fault> {
    let pattern = patterns::LABEL_KEY;
    label_keys
        .filter(|key| !(pattern.matches)(key))
        .map(|key| Fault::new(path, format!("{key:?} is not {}", pattern.expected)))
        .collect()
}

fn requirement_fault(requirement: &NodeRequirement) -> Option<String> {
    let known: &[&str] = match requirement.key.as_str() {
        keys::NODE_CLASS => return Some(format!("{} is restricted", keys::NODE_CLASS)),
        keys::CAPACITY_TYPE => &["on-demand", "spot", "reserved"],
        keys::TENANCY => &["default", "dedicated"],
        _ => return None,
    };
    let matches_nothing =
        requirement.operator == "In" && !requirement.values.iter().any(|value| known.contains(&value.as_str()));
    matches_nothing.then(|| format!("{} needs one of {}", requirement.key, known.join(", ")))
}

fn repeated_taint(spec_path: &str, taints: &[Taint], startup_taints: &[Taint]) -> Option<Fault> {
    let mut seen = BTreeSet::new();
    let repeated = taints.iter().chain(startup_taints).find(|&taint| !seen.insert((&taint.key, &taint.effect)))?;
    let name = format!("{}:{}", repeated.key, repeated.effect);
    Some(Fault::new(format!("{spec_path}.taints"), format!("{name:?} appears twice in taints and startupTaints")))
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::api::rules;

    fn object<K: DeserializeOwned>(mut spec: Value, overrides: &str) -> K {
        let overrides: serde_json::Map<String, Value> = serde_yaml::from_str(overrides).unwrap();
        for (path, value) in overrides {
            *path.split('.').fold(&mut spec, |parent, field| &mut parent[field]) = value;
        }
        serde_json::from_value(json!({ "metadata": { "name": "a" }, "spec": spec })).unwrap()
    }

    fn pool(overrides: &str) -> NodePool {
        let class = json!({ "group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default" });
        object(json!({ "template": { "spec": { "nodeClassRef": class, "requirements": [] } } }), overrides)
    }

    fn class(overrides: &str) -> EC2NodeClass {
        let spec = json!({
            "role": "node",
            "amiSelectorTerms": [{ "alias": "al2023@latest" }],
            "subnetSelectorTerms": [{ "tags": { "cluster": "a" } }],
            "securityGroupSelectorTerms": [{ "id": "sg-1" }],
        });
        object(spec, overrides)
    }

    fn assert_one_fault(object: &impl Validate, expected: &str) {
        let faults = faults(object);
        assert!(matches!(faults.as_slice(), [fault] if fault.to_string().contains(expected)), "{expected}: {faults:?}");
    }

    #[test]
    fn minimal_objects_are_valid_and_get_their_defaults() {
        let (pool, class) = (pool("{}"), class("{}"));
        assert_eq!((faults(&pool), unsupported(&pool)), (vec![], None));
        assert_eq!((faults(&class), unsupported(&class)), (vec![], None));
        assert_eq!(pool.spec.template.spec.expire_after, "720h");
        assert_eq!(pool.spec.disruption.budgets[0].nodes, "10%");
        assert_eq!(class.spec.metadata_options.http_tokens, "required");
    }

    #[test]
    fn a_pools_faults_name_the_field_and_the_cause() {
        for (overrides, expected) in [
            ("weight: 0", "spec.weight: must be at least 1, not 0"),
            ("limits.cpu: lots", r#"spec.limits.cpu: "lots" is not a quantity"#),
            ("template.spec.expireAfter: 30d", "spec.template.spec.expireAfter: \"30d\" is not Never or a duration"),
            ("template.spec.requirements: [{key: a, operator: Is}]", "requirements[0].operator: \"Is\" is not one of"),
            ("template.spec.requirements: [{key: a, operator: In}]", "requirements[0]: operator In needs"),
            ("template.spec.requirements: [{key: a, operator: Gt, values: [x]}]", "a whole number"),
            ("template.spec.requirements: [{key: a, operator: In, values: [x], minValues: 2}]", "minValues"),
            ("template.spec.requirements: [{key: karpenter.sh/x, operator: Exists}]", "restricted"),
            ("template.spec.requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [x]}]", "spot"),
            ("template.metadata.labels: {karpenter.sh/nodepool: a}", "restricted"),
            ("template.metadata.labels: {'a b': c}", "is not a label key"),
            ("template.spec.taints: [{key: a, effect: NoExecute}, {key: a, effect: NoExecute}]", "twice"),
            ("disruption.budgets: [{schedule: '@daily'}]", "budgets[0]: schedule and duration"),
        ] {
            assert_one_fault(&pool(overrides), expected);
        }
    }

    #[test]
    fn a_classs_faults_name_the_field_and_the_cause() {
        for (overrides, expected) in [
            ("instanceProfile: p", "spec: needs exactly one of role and instanceProfile"),
            ("amiFamily: Bottlerocket", "the alias's family"),
            ("amiSelectorTerms: [{id: ami-1}]", "amiFamily is required"),
            ("subnetSelectorTerms: []", "spec.subnetSelectorTerms: must not be empty"),
            ("tags: {kubernetes.io/cluster/a: owned}", "restricted"),
            ("blockDeviceMappings: [{ebs: {volumeSize: 20}}]", "blockDeviceMappings[0].ebs.volumeSize"),
            ("kubelet.evictionSoft: {memory.available: 5%}", "the same signals"),
            ("kubelet.reservedSystemCPUs: 500m", "spec.kubelet.reservedSystemCPUs: must be a list of CPUs"),
            ("kubelet.reservedSystemCPUs: 3-1", "spec.kubelet.reservedSystemCPUs: must be a list of CPUs"),
            ("networkInterfaces: [{networkCardIndex: 0, deviceIndex: 1, interfaceType: interface}]", "device 0"),
        ] {
            assert_one_fault(&class(overrides), expected);
        }
    }

    #[test]
    fn what_is_not_implemented_is_named() {
        assert_eq!(unsupported(&pool("replicas: 3")), None);
        assert_eq!(unsupported(&pool("template.spec.novel: 1")).unwrap(), "spec.template.spec.novel");
        for (overrides, expected) in [
            ("amiSelectorTerms: [{alias: al2@latest}]", None),
            ("amiFamily: Windows2022", None),
            ("placementGroupSelector.name: a", None),
            ("kubelet.cpuManagerPolicy: static", None),
            ("novel: 1", Some("spec.novel")),
            ("{context: a, ipPrefixCount: 1, cpuOptions.nestedVirtualization: enabled}", None),
        ] {
            assert_eq!(unsupported(&class(overrides)).as_deref(), expected);
        }
    }

    #[test]
    fn a_capacity_limit_takes_a_bare_decimal() {
        let limit: CapacityLimit = object(json!({}), "limits.hourly-cost: 0.5");
        assert_eq!(faults(&limit), vec![]);
        assert_eq!(limit.spec.limits["hourly-cost"].0, "0.5");
    }

    #[test]
    fn each_rule_is_found_by_a_message_of_its_own() {
        let messages: BTreeSet<_> = rules::ALL.iter().map(|rule| rule.message).collect();
        assert_eq!(messages.len(), rules::ALL.len());
    }

    #[test]
    fn a_pool_may_ask_for_dedicated_tenancy() {
        let pool = pool(&format!(
            "template.spec.requirements: [{{key: {}, operator: In, values: [dedicated]}}]",
            keys::TENANCY
        ));
        assert_eq!(objection(&pool).map(|objection| objection.to_string()), None);
    }
}
