//! Dynamic resource allocation: what pods claim, and the devices that an instance type's drivers would publish.

use std::collections::BTreeMap;

use super::{InstanceType, keys};
use crate::units::Quantity;

/// An entry of a pod's `resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceClaim {
    /// The ResourceClaim, once there is one.
    pub(crate) claim: Option<String>,
    /// Without one, other pods may name the same claim.
    pub(crate) template: Option<String>,
}

/// A driver whose devices are hardware that instance types list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Driver {
    Nvidia,
    Neuron,
    Efa,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Attribute {
    Text(String),
    Number(i64),
    Flag(bool),
    Version(String),
}

/// Names without a domain are in the driver's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Device {
    pub driver: String,
    pub attributes: BTreeMap<String, Attribute>,
    pub capacity: BTreeMap<String, Quantity>,
}

const EFA_DEVICE: &str = "Elastic Fabric Adapter (EFA)";

/// What NVIDIA's driver reports on each family: the product, its architecture, its compute capability and its MiB.
/// What differs by size or is not known is empty, and 0 MiB stands for the figure that EC2 lists.
const GPUS: [(&[&str], &str, &str, &str, i64); 20] = [
    (&["g2"], "GRID K520", "Kepler", "3.0.0", 0),
    (&["g3", "g3s"], "Tesla M60", "Maxwell", "5.2.0", 0),
    (&["g4dn"], "Tesla T4", "Turing", "7.5.0", 15_360),
    (&["g5"], "NVIDIA A10G", "Ampere", "8.6.0", 23_028),
    (&["g5g"], "NVIDIA T4G", "Turing", "7.5.0", 15_360),
    (&["g6", "gr6"], "NVIDIA L4", "Ada Lovelace", "8.9.0", 23_034),
    (&["g6e"], "NVIDIA L40S", "Ada Lovelace", "8.9.0", 46_068),
    (&["g6f", "gr6f"], "", "Ada Lovelace", "8.9.0", 0),
    (&["g7"], "NVIDIA RTX PRO 4500 Blackwell Server Edition", "Blackwell", "12.0.0", 32_623),
    (&["g7e"], "NVIDIA RTX PRO 6000 Blackwell Server Edition", "Blackwell", "12.0.0", 97_887),
    (&["p2"], "Tesla K80", "Kepler", "3.7.0", 0),
    (&["p3"], "Tesla V100-SXM2-16GB", "Volta", "7.0.0", 16_384),
    (&["p3dn"], "Tesla V100-SXM2-32GB", "Volta", "7.0.0", 32_768),
    (&["p4d"], "NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", 40_320),
    (&["p4de"], "NVIDIA A100-SXM4-80GB", "Ampere", "8.0.0", 81_920),
    (&["p5"], "NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", 81_152),
    (&["p5e", "p5en"], "NVIDIA H200", "Hopper", "9.0.0", 143_360),
    (&["p6-b200"], "NVIDIA B200", "Blackwell", "10.0.0", 182_784),
    (&["p6-b300"], "NVIDIA B300 SXM6 AC", "Blackwell", "10.3.0", 274_432),
    (&["p7-rubin"], "", "Rubin", "", 0),
];

impl Device {
    /// Whether it has an attribute or a capacity of this name, with or without its driver's domain.
    pub fn has(&self, name: &str) -> bool {
        let bare = name.strip_prefix(self.driver.as_str()).and_then(|rest| rest.strip_prefix('/')).unwrap_or(name);
        [name, bare].into_iter().any(|name| self.attributes.contains_key(name) || self.capacity.contains_key(name))
    }
}

impl Driver {
    pub const ALL: [Self; 3] = [Self::Nvidia, Self::Neuron, Self::Efa];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "gpu.nvidia.com",
            Self::Neuron => "neuron.aws.com",
            Self::Efa => "dra.net",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|driver| driver.name() == name)
    }

    /// The resource under which instance types and device plugins count the same hardware.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Nvidia => keys::NVIDIA_GPU,
            Self::Neuron => "aws.amazon.com/neuron",
            Self::Efa => "vpc.amazonaws.com/efa",
        }
    }

    /// Drivers also publish parts of that hardware, groups of it, and other network interfaces.
    pub fn is_hardware(self, device: &Device) -> bool {
        let (name, wanted) = self.mark();
        let stated = device.attributes.get(name).or_else(|| device.attributes.get(&format!("{}/{name}", self.name())));
        stated.map_or(self == Self::Neuron, |stated| matches!(stated, Attribute::Text(text) if text == wanted))
    }

    fn mark(self) -> (&'static str, &'static str) {
        match self {
            Self::Nvidia => ("type", "gpu"),
            Self::Neuron => ("resourceType", "neuron_device"),
            Self::Efa => ("pciDevice", EFA_DEVICE),
        }
    }

    /// One of the like devices that it would publish on this type.
    pub fn device_of(self, instance_type: &InstanceType) -> Option<Device> {
        if instance_type.capacity.get(self.resource()) <= Quantity::ZERO {
            return None;
        }
        let mut device = Device { driver: self.name().to_owned(), ..Device::default() };
        let mut texts = vec![self.mark()];
        match self {
            Self::Nvidia => {
                let family = instance_type.name.split('.').next().unwrap_or_default();
                let known = GPUS.iter().find(|(families, ..)| families.contains(&family));
                let listed = || instance_type.label(keys::GPU_MEMORY)?.parse::<i32>().ok().map(i64::from);
                let memory = known.map(|(.., mebibytes)| *mebibytes).filter(|mebibytes| *mebibytes > 0).or_else(listed);
                device.capacity.extend(memory.map(|mebibytes| ("memory".to_owned(), Quantity::whole(mebibytes << 20))));
                if let Some(&(_, product, architecture, capability, _)) = known {
                    let brand = if matches!(architecture, "Kepler" | "Maxwell" | "Volta") { "Tesla" } else { "Nvidia" };
                    texts.extend([("productName", product), ("architecture", architecture), ("brand", brand)]);
                    texts.retain(|(_, text)| !text.is_empty());
                    if !capability.is_empty() {
                        let capability = Attribute::Version(capability.to_owned());
                        device.attributes.insert("cudaComputeCapability".to_owned(), capability);
                    }
                }
            }
            Self::Neuron => texts.push(("instanceType", &instance_type.name)),
            Self::Efa => {
                texts.push(("pciVendor", "Amazon.com, Inc."));
                device.attributes.insert("rdma".to_owned(), Attribute::Flag(true));
            }
        }
        device
            .attributes
            .extend(texts.into_iter().map(|(name, text)| (name.to_owned(), Attribute::Text(text.to_owned()))));
        Some(device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::ec2::InstanceFacts;

    #[test]
    fn every_built_in_nvidia_family_has_one_row() {
        let with_gpus: Vec<_> = InstanceFacts::builtin().iter().filter(|facts| facts.gpu_count("NVIDIA") > 0).collect();
        assert!(!with_gpus.is_empty());
        for facts in with_gpus {
            let family = facts.name.split('.').next().unwrap();
            assert_eq!(GPUS.iter().filter(|(families, ..)| families.contains(&family)).count(), 1, "{family}");
        }
    }
}
