//! What a class asks its kubelets to set aside, in its user data and in `spec.kubelet`, for any instance type.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::InstanceFacts;
use super::user_data::reserved::{self, Settings};
use crate::api::{EC2NodeClassSpec, KubeletConfiguration};
use crate::expression::{Expression, Value};
use crate::model::keys;
use crate::units::Quantity;

pub type Amounts = BTreeMap<String, String>;

#[derive(Debug, Default)]
pub struct Kubelet {
    pub kube_reserved: Amounts,
    pub system_reserved: Amounts,
    pub eviction_hard: Amounts,
    /// Each table that these have replaces the one above and its defaults.
    pub flags: KubeletConfiguration,
    /// The numbers of the CPUs that are reserved, in place of any amount of `cpu`.
    pub reserved_cpus: Vec<RangeInclusive<u32>>,
    /// By their text.
    expressions: BTreeMap<String, Expression>,
}

impl Kubelet {
    pub fn of(spec: &EC2NodeClassSpec) -> Self {
        let mut kubelet = Self::default();
        let settings = Settings::of(spec);
        for layer in settings.layers.iter().chain(&spec.kubelet) {
            kubelet.kube_reserved.extend(layer.kube_reserved.clone());
            kubelet.system_reserved.extend(layer.system_reserved.clone());
            kubelet.eviction_hard.extend(layer.eviction_hard.clone());
        }
        kubelet.reserved_cpus = settings.with(spec).filter_map(reserved::cpus).last().unwrap_or_default();
        kubelet.flags = settings.flags;
        let written = spec.kubelet.iter().flat_map(KubeletConfiguration::expressions);
        kubelet.expressions =
            written.filter_map(|(_, text)| Some((text.to_owned(), Expression::parse(text).ok()?))).collect();
        kubelet
    }

    /// `None` if the expression gives no count for this type.
    pub fn count(&self, text: &str, facts: &InstanceFacts, max_pods: u32) -> Option<u32> {
        let variables = [
            ("default_enis", Value::Int(facts.enis.into())),
            ("instance_type", facts.name.as_str().into()),
            ("ips_per_eni", Value::Int(facts.ips_per_eni.into())),
            ("max_pods", Value::Int(max_pods.into())),
            ("memory_mib", Value::Int(facts.memory_mib.try_into().ok()?)),
            ("vcpus", Value::Int(facts.vcpus.into())),
        ];
        let number = match self.expressions.get(text)?.evaluate(variables).ok()? {
            Value::Int(number) => number,
            Value::Float(number) if number.is_finite() => number as i64,
            _ => return None,
        };
        i32::try_from(number).ok()?.try_into().ok()
    }

    /// The amounts with their expressions worked out. They are rounded up, so that more types share a launch template.
    pub fn resolve(&self, amounts: &Amounts, facts: &InstanceFacts, max_pods: u32) -> Option<Amounts> {
        let resolved = amounts.iter().map(|(name, text)| {
            if !self.expressions.contains_key(text) || text.parse::<Quantity>().is_ok() {
                return Some((name.clone(), text.clone()));
            }
            let (step, unit) = match name.as_str() {
                keys::CPU => (10, "m"),
                keys::MEMORY => (16, "Mi"),
                keys::EPHEMERAL_STORAGE => (1, "Gi"),
                _ => (1, ""),
            };
            Some((name.clone(), format!("{}{unit}", self.count(text, facts, max_pods)?.next_multiple_of(step))))
        });
        resolved.collect()
    }
}
