//! A catalog small enough to work plans out by hand.

use std::sync::Arc;

use headroom::{
    model::{CapacityType, Catalog, InstanceType, Labels, Offering, keys},
    units::{Price, Quantity, Resources},
};

pub const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
pub const FAMILY: &str = "karpenter.k8s.aws/instance-family";
pub const CORES: &str = "karpenter.k8s.aws/instance-cpu";
pub const GPU_COUNT: &str = "karpenter.k8s.aws/instance-gpu-count";
pub const GPU: &str = "nvidia.com/gpu";

/// Family, cores, GiB, GPUs and cents an hour on demand. A type is named by its family and cores, as in `m4`.
const TYPES: [(&str, i64, i64, i64, u32); 9] = [
    ("a", 4, 16, 0, 16),
    ("c", 8, 16, 0, 34),
    ("g", 16, 64, 4, 240),
    ("g", 4, 16, 1, 70),
    ("m", 16, 64, 0, 80),
    ("m", 2, 8, 0, 10),
    ("m", 4, 16, 0, 20),
    ("m", 8, 32, 0, 40),
    ("r", 4, 32, 0, 26),
];
const SPOT_SHARE: f64 = 0.6;

/// Each type holds 30 pods, keeps 100m and 256Mi for itself, and is sold both ways in every zone. Family `a` is arm64.
pub fn catalog() -> Catalog {
    Catalog { instance_types: TYPES.map(instance_type).map(Arc::new).into(), ..Catalog::default() }
}

fn instance_type((family, cores, gib, gpus, cents): (&str, i64, i64, i64, u32)) -> InstanceType {
    let resources = |millis: i64, mib: i64| -> Resources {
        let counted = [(keys::MEMORY, mib << 20), (keys::PODS, 30), (GPU, gpus)].into_iter();
        let counted = counted.filter(|(_, amount)| *amount > 0).map(|(name, amount)| (name, Quantity::whole(amount)));
        counted.chain([(keys::CPU, Quantity::from_millis(millis))]).collect()
    };
    let arch = if family == "a" { "arm64" } else { "amd64" };
    let fixed = [(keys::ARCH, arch), (keys::OS, "linux"), (FAMILY, family)];
    let mut labels: Labels = fixed.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    labels.insert(CORES.to_owned(), cores.to_string());
    if gpus > 0 {
        labels.insert(GPU_COUNT.to_owned(), gpus.to_string());
    }
    let offerings = ZONES.into_iter().flat_map(|zone| {
        [(CapacityType::Spot, SPOT_SHARE), (CapacityType::OnDemand, 1.0)].map(|(capacity_type, share)| Offering {
            zone: zone.to_owned(),
            capacity_type,
            price: Price::from_dollars(f64::from(cents) * share / 100.0),
        })
    });
    InstanceType {
        name: format!("{family}{cores}"),
        labels,
        capacity: resources(cores * 1000, gib * 1024),
        allocatable: resources(cores * 1000 - 100, gib * 1024 - 256),
        offerings: offerings.collect(),
    }
}
