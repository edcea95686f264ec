//! A node's capacity and allocatable, from its instance type and its node class.

use std::collections::BTreeMap;

use super::{AmiFamily, Arch, Figures, InstanceFacts, Kubelet, family::DATA_DISK_GIB, labels::labels};
use crate::{
    api::{EC2NodeClassSpec, KubeletConfiguration},
    model::{InstanceType, Offering, keys},
    units::{Quantity, Resources},
};

/// The resource that pods request for an Elastic Fabric Adapter.
pub const EFA: &str = "vpc.amazonaws.com/efa";

const MIB: i64 = 1 << 20;
const WINDOWS_PODS: u32 = 110;
/// What the arm64 kernel sets aside for contiguous allocations.
const ARM64_CMA_MIB: u64 = 64;
/// For a type that is newer than the built-in figures: what small types with trunking have. A real node corrects it.
const ASSUMED_POD_ENIS: u32 = 4;
const MEMORY_SIGNAL: &str = "memory.available";
const DISK_SIGNAL: &str = "nodefs.available";
const DEFAULT_EVICTION: [(&str, &str); 3] =
    [(MEMORY_SIGNAL, "100Mi"), (DISK_SIGNAL, "10%"), ("nodefs.inodesFree", "5%")];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShapeSettings {
    /// The share of nominal memory that the node never sees, as a fraction despite the name: 0.075 is 7.5%.
    pub vm_memory_overhead_percent: f64,
    /// Network interfaces that hold no pod addresses, as with the VPC CNI's custom networking.
    pub reserved_enis: u32,
}

impl Default for ShapeSettings {
    fn default() -> Self {
        Self { vm_memory_overhead_percent: 0.075, reserved_enis: 0 }
    }
}

/// An instance type as one node class launches it. User data that carries the public fields makes the node agree.
#[derive(Clone, Debug)]
pub struct Shape<'a> {
    pub max_pods: u32,
    /// The defaults with the class's values laid over them.
    pub kube_reserved: BTreeMap<String, String>,
    /// Likewise.
    pub eviction_hard: BTreeMap<String, String>,
    pub(crate) system_reserved: BTreeMap<String, String>,
    family: AmiFamily,
    facts: &'a InstanceFacts,
    spec: &'a EC2NodeClassSpec,
    memory: Quantity,
    efas: u32,
    reserved_cpus: usize,
}

impl<'a> Shape<'a> {
    /// `None` if the type cannot run the class's images, have its network interfaces or reserved CPUs, or make sense of
    /// its expressions.
    pub fn new(facts: &'a InstanceFacts, spec: &'a EC2NodeClassSpec, settings: &ShapeSettings) -> Option<Self> {
        Self::with(facts, spec, &Kubelet::of(spec), settings)
    }

    /// `own` is the class's, which is worked out once for all types.
    pub(crate) fn with(
        facts: &'a InstanceFacts,
        spec: &'a EC2NodeClassSpec,
        own: &Kubelet,
        settings: &ShapeSettings,
    ) -> Option<Self> {
        let family = Some(AmiFamily::of(spec)).filter(|family| family.runs_on(facts))?;
        let efa_only = || spec.network_interfaces.iter().filter(|interface| interface.interface_type == "efa-only");
        let efas = match u32::try_from(efa_only().count()).ok()? {
            0 => facts.efas,
            wanted if wanted <= facts.efas => wanted,
            _ => return None,
        };
        let enis = facts.enis.saturating_sub(efa_only().any(|interface| interface.network_card_index == 0).into());
        let default_kubelet = KubeletConfiguration::default();
        let kubelet = spec.kubelet.as_ref().unwrap_or(&default_kubelet);
        let (bottlerocket, windows) = (family == AmiFamily::Bottlerocket, family.windows_build().is_some());
        let count = |value: Option<i32>| value.and_then(|value| u32::try_from(value).ok());
        let per_core = count(kubelet.pods_per_core).filter(|pods| *pods > 0 && !bottlerocket);
        let capped = |most: u32| per_core.map_or(most, |pods| most.min(pods.saturating_mul(facts.vcpus)));
        let usual =
            capped(if windows { WINDOWS_PODS } else { eni_pods(facts, enis.saturating_sub(settings.reserved_enis)) });
        let max_pods = capped(match kubelet.max_pods_expression() {
            Some(text) => own.count(text, facts, usual)?,
            None => count(kubelet.max_pods).unwrap_or(usual),
        });

        // The Amazon Linux images reserve for as many pods as the interfaces allow, whatever maxPods says.
        let reserved_pods = if bottlerocket || windows { max_pods } else { eni_pods(facts, enis) };
        let mut kube_reserved = BTreeMap::from([
            (keys::CPU.to_owned(), format!("{}m", reserved_millicores(facts.vcpus))),
            (keys::MEMORY.to_owned(), format!("{}Mi", 255 + 11 * u64::from(reserved_pods))),
            (keys::EPHEMERAL_STORAGE.to_owned(), "1Gi".to_owned()),
        ]);
        kube_reserved.extend(own.resolve(&own.kube_reserved, facts, max_pods)?);
        let mut system_reserved = own.resolve(&own.system_reserved, facts, max_pods)?;
        let mut eviction_hard = BTreeMap::from(DEFAULT_EVICTION.map(|(key, value)| (key.to_owned(), value.to_owned())));
        eviction_hard.retain(|signal, _| !(windows && signal.ends_with("inodesFree")));
        eviction_hard.extend(own.eviction_hard.clone());
        for (table, flag) in [
            (&mut kube_reserved, &own.flags.kube_reserved),
            (&mut system_reserved, &own.flags.system_reserved),
            (&mut eviction_hard, &own.flags.eviction_hard),
        ] {
            if !flag.is_empty() {
                table.clone_from(flag);
            }
        }
        // The kubelet would not start.
        if own.reserved_cpus.iter().any(|range| *range.end() >= facts.vcpus) {
            return None;
        }
        let is_reserved = |cpu: &u32| own.reserved_cpus.iter().any(|range| range.contains(cpu));
        Some(Self {
            max_pods,
            kube_reserved,
            eviction_hard,
            system_reserved,
            family,
            facts,
            spec,
            memory: memory(facts, settings),
            efas,
            reserved_cpus: (0..facts.vcpus).filter(is_reserved).count(),
        })
    }

    pub fn instance_type(&self, region: &str, offerings: Vec<Offering>) -> InstanceType {
        let capacity = self.capacity();
        let allocatable = capacity.iter().map(|(name, amount)| (name, self.allocatable(name, amount))).collect();
        let name = self.facts.name.clone();
        InstanceType { name, labels: labels(self.facts, self.family, region), capacity, allocatable, offerings }
    }

    fn capacity(&self) -> Resources {
        let facts = self.facts;
        let trunking = facts.hypervisor != "xen" && !facts.burstable;
        let branches =
            Figures::of(&facts.name).branch_interfaces.unwrap_or(if trunking { ASSUMED_POD_ENIS } else { 0 });
        // A Windows node gives its pods the further addresses of its one interface.
        let (branches, addresses) = if self.family.windows_build().is_some() {
            (0, facts.ips_per_eni.saturating_sub(1))
        } else {
            (branches, 0)
        };
        let devices: [(&str, u32); 8] = [
            ("vpc.amazonaws.com/PrivateIPv4Address", addresses),
            ("amd.com/gpu", facts.gpu_count("AMD")),
            ("aws.amazon.com/neuron", facts.neuron_devices.iter().map(|chip| chip.count).sum()),
            ("aws.amazon.com/neuroncore", facts.neuron_devices.iter().map(|chip| chip.count * chip.cores).sum()),
            ("habana.ai/gaudi", facts.gpu_count("Habana")),
            ("nvidia.com/gpu", facts.gpu_count("NVIDIA")),
            (EFA, self.efas),
            (keys::POD_ENI, branches),
        ];
        devices
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .chain([(keys::CPU, facts.vcpus), (keys::PODS, self.max_pods)])
            .map(|(name, count)| (name, Quantity::whole(count.into())))
            .chain([(keys::MEMORY, self.memory), (keys::EPHEMERAL_STORAGE, self.disk())])
            .collect()
    }

    fn allocatable(&self, resource: &str, capacity: Quantity) -> Quantity {
        if resource == keys::CPU && self.reserved_cpus > 0 {
            return capacity - Quantity::whole(self.reserved_cpus as i64);
        }
        let system_reserved = self.system_reserved.get(resource);
        let signal = match resource {
            keys::MEMORY => self.eviction_hard.get(MEMORY_SIGNAL),
            keys::EPHEMERAL_STORAGE => self.eviction_hard.get(DISK_SIGNAL),
            _ => None,
        };
        [self.kube_reserved.get(resource), system_reserved, signal]
            .into_iter()
            .flatten()
            .fold(capacity, |left, withheld| left - amount_of(capacity, withheld))
            .max(Quantity::ZERO)
    }

    fn disk(&self) -> Quantity {
        if self.spec.joins_local_disks() && self.facts.disk_gb > 0 && self.family.windows_build().is_none() {
            return Quantity::whole(self.facts.disk_gb as i64 * 1_000_000_000);
        }
        let mappings = &self.spec.block_device_mappings;
        let marked = mappings.iter().find(|mapping| mapping.root_volume == Some(true));
        let usual = match self.family.data_device() {
            Some(device) => mappings.iter().find(|mapping| mapping.device_name.as_deref() == Some(device)),
            None => mappings.last(),
        };
        let size = marked.or(usual).and_then(|mapping| mapping.ebs.as_ref()?.volume_size.as_ref());
        size.and_then(|size| size.0.parse().ok()).unwrap_or_else(|| {
            Quantity::whole(i64::from(self.family.default_disks().last().map_or(DATA_DISK_GIB, |(_, gib)| *gib)) << 30)
        })
    }
}

/// Each interface keeps one address for itself, and two pods on the host's network need none.
fn eni_pods(facts: &InstanceFacts, enis: u32) -> u32 {
    if enis == 0 { 0 } else { enis * facts.ips_per_eni.saturating_sub(1) + 2 }
}

fn reserved_millicores(vcpus: u32) -> u32 {
    let first_four: u32 = [60_u32, 10, 5, 5].into_iter().take(vcpus as usize).sum();
    first_four + vcpus.saturating_sub(4) * 5 / 2
}

fn memory(facts: &InstanceFacts, settings: &ShapeSettings) -> Quantity {
    let mib = facts.memory_mib.saturating_sub(if facts.arch == Arch::Arm64 { ARM64_CMA_MIB } else { 0 }) as f64;
    let overhead = (mib * settings.vm_memory_overhead_percent.clamp(0.0, 1.0)).ceil();
    Quantity::whole((mib - overhead) as i64 * MIB)
}

/// A quantity or a percentage of `capacity`, as validation has checked. To the kubelet, 100% turns a threshold off.
fn amount_of(capacity: Quantity, text: &str) -> Quantity {
    match text.strip_suffix('%').map(str::parse::<f64>) {
        Some(Ok(percent)) if percent < 100.0 => {
            Quantity::whole((capacity.units() as f64 * percent / 100.0).ceil() as i64)
        }
        Some(_) => Quantity::ZERO,
        None => text.parse().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTTLEROCKET: &str = "amiSelectorTerms: [{alias: bottlerocket@latest}]";
    const AL2023: &str = "amiSelectorTerms: [{alias: al2023@latest}]";

    fn launched(name: &str, fields: &str, settings: &ShapeSettings) -> Option<InstanceType> {
        let yaml = format!("{{subnetSelectorTerms: [], securityGroupSelectorTerms: [], {fields}}}");
        let spec: EC2NodeClassSpec = serde_yaml::from_str(&yaml).unwrap();
        let shape = Shape::new(InstanceFacts::named(name), &spec, settings)?;
        Some(shape.instance_type("us-east-1", Vec::new()))
    }

    fn allocatable(name: &str, fields: &str, resource: &str) -> String {
        launched(name, fields, &ShapeSettings::default()).unwrap().allocatable.get(resource).display_as(resource)
    }

    #[test]
    fn default_shapes_match_the_worked_examples() {
        for (name, pods, capacity, cpu, memory, pod_enis, gpus, bottlerocket_memory) in [
            ("m5.large", 29, 7577, 1930, 6903, 9, 0, 6012),
            ("c6g.xlarge", 58, 7518, 3920, 6525, 18, 0, 5953),
            ("m5dn.16xlarge", 737, 242_483, 63_770, 234_021, 107, 0, 240_918),
            ("g5.xlarge", 58, 15_155, 3920, 14_162, 4, 1, 13_590),
            ("t3.medium", 17, 3788, 1930, 3246, 0, 0, 2223),
        ] {
            let node = launched(name, AL2023, &ShapeSettings::default()).unwrap();
            assert_eq!(node.capacity.get(keys::MEMORY).units(), capacity * MIB, "{name}");
            assert_eq!(node.allocatable.get(keys::PODS).units(), pods, "{name}");
            assert_eq!(node.allocatable.get(keys::CPU).millis(), cpu, "{name}");
            assert_eq!(node.allocatable.get(keys::MEMORY).units(), memory * MIB, "{name}");
            assert_eq!(node.allocatable.get(keys::EPHEMERAL_STORAGE).units(), 17 << 30, "{name}");
            assert_eq!(node.allocatable.get("nvidia.com/gpu").units(), gpus, "{name}");
            assert!(!node.capacity.contains(EFA), "{name}");
            assert_eq!(node.allocatable.get(keys::POD_ENI).units(), pod_enis, "{name}");

            let fields = format!("{BOTTLEROCKET}, kubelet: {{maxPods: 110}}");
            assert_eq!(allocatable(name, &fields, keys::MEMORY), format!("{bottlerocket_memory}Mi"), "{name}");
        }
    }

    #[test]
    fn kubelet_settings_replace_the_defaults_key_by_key() {
        for (kubelet, resource, left) in [
            ("maxPods: 110", keys::PODS, "110"),
            ("maxPods: 110", keys::MEMORY, "6903Mi"),
            ("podsPerCore: 5", keys::PODS, "10"),
            ("podsPerCore: 0", keys::PODS, "29"),
            ("kubeReserved: {cpu: 500m}", keys::CPU, "1500m"),
            ("kubeReserved: {cpu: 500m}", keys::MEMORY, "6903Mi"),
            ("systemReserved: {memory: 903Mi}", keys::MEMORY, "6000Mi"),
            ("systemReserved: {memory: 1Ti}", keys::MEMORY, "0"),
            ("evictionHard: {memory.available: 100%}", keys::MEMORY, "7003Mi"),
            ("evictionHard: {nodefs.available: 25%}", keys::EPHEMERAL_STORAGE, "14Gi"),
            ("evictionSoft: {memory.available: 1Gi}", keys::MEMORY, "6903Mi"),
        ] {
            assert_eq!(
                allocatable("m5.large", &format!("{AL2023}, kubelet: {{{kubelet}}}"), resource),
                left,
                "{kubelet}"
            );
        }
        let fields = format!("{BOTTLEROCKET}, kubelet: {{podsPerCore: 5}}");
        assert_eq!(allocatable("m5.large", &fields, keys::PODS), "29");
    }

    #[test]
    fn reserved_cpus_replace_the_amounts_of_cpu() {
        let reserving =
            |cpus: &str| format!("{AL2023}, kubelet: {{reservedSystemCPUs: '{cpus}', systemReserved: {{cpu: 200m}}}}");
        for (cpus, left) in [("0", "7"), ("0-1,4", "5"), ("0-2,1", "5"), ("", "7710m")] {
            assert_eq!(allocatable("m5.2xlarge", &reserving(cpus), keys::CPU), left, "{cpus}");
        }
        assert!(launched("m5.large", &reserving("2"), &ShapeSettings::default()).is_none());
    }

    #[test]
    fn a_flag_in_a_node_config_replaces_its_whole_table() {
        for (flags, resource, left) in [
            (vec!["--kube-reserved=cpu=1500m"], keys::CPU, "500m"),
            (vec!["--kube-reserved=cpu=1500m"], keys::MEMORY, "7477Mi"),
            (vec!["--kube-reserved=cpu=1", "--kube-reserved=memory=477Mi"], keys::MEMORY, "7000Mi"),
            (vec!["--system-reserved", "cpu=100m,memory=903Mi"], keys::MEMORY, "6000Mi"),
            (vec!["--v=2 --eviction-hard='memory.available<1003Mi'"], keys::MEMORY, "6000Mi"),
            (vec!["--eviction-hard=memory.available<5%"], keys::EPHEMERAL_STORAGE, "19Gi"),
            (vec!["--reserved-cpus=0"], keys::CPU, "1"),
            (vec!["--kube-reserved-cgroup=/runtime"], keys::CPU, "1700m"),
            (vec!["--kube-reserved=cpu=$CPU"], keys::CPU, "1700m"),
        ] {
            let config = serde_json::json!({"kind": "NodeConfig", "spec": {"kubelet": {"flags": flags}}}).to_string();
            let fields = format!("{AL2023}, kubelet: {{kubeReserved: {{cpu: 300m}}}}, userData: {config:?}");
            assert_eq!(allocatable("m5.large", &fields, resource), left, "{config}");
        }
    }

    #[test]
    fn ephemeral_storage_is_the_disk_that_the_kubelet_uses() {
        let disks = |second: &str| {
            format!(
                "blockDeviceMappings: [{{deviceName: /dev/xvda, ebs: {{volumeSize: 30Gi}}}}, \
                 {{deviceName: /dev/xvdb, ebs: {{volumeSize: 100Gi}}, {second}}}]"
            )
        };
        for (name, fields, bytes) in [
            ("m5.large", format!("{AL2023}, {}", disks("rootVolume: false")), 30_i64 << 30),
            ("m5.large", format!("{AL2023}, {}", disks("rootVolume: true")), 100 << 30),
            ("m5.large", format!("{BOTTLEROCKET}, {}", disks("rootVolume: false")), 100 << 30),
            ("m5.large", format!("{AL2023}, amiFamily: Custom, {}", disks("rootVolume: false")), 100 << 30),
            ("m5.large", format!("{AL2023}, instanceStorePolicy: RAID0"), 20 << 30),
            ("m5d.large", format!("{AL2023}, instanceStorePolicy: RAID0"), 75_000_000_000),
        ] {
            let node = launched(name, &fields, &ShapeSettings::default()).unwrap();
            assert_eq!(node.capacity.get(keys::EPHEMERAL_STORAGE).units(), bytes, "{name} {fields}");
        }
    }

    #[test]
    fn only_interfaces_that_hold_addresses_count_for_pods() {
        assert_eq!(allocatable("p5.48xlarge", AL2023, keys::PODS), "100");
        assert_eq!(allocatable("p5.48xlarge", AL2023, EFA), "32");
        let efa =
            format!("{AL2023}, networkInterfaces: [{{networkCardIndex: 0, deviceIndex: 1, interfaceType: efa-only}}]");
        assert_eq!(allocatable("p5.48xlarge", &efa, keys::PODS), "51");
        assert_eq!(allocatable("p5.48xlarge", &efa, EFA), "1");
        assert!(launched("m5.large", &efa, &ShapeSettings::default()).is_none());

        for (reserved_enis, pods) in [(1, 20), (3, 0), (9, 0)] {
            let node = launched("m5.large", AL2023, &ShapeSettings { reserved_enis, ..Default::default() }).unwrap();
            assert_eq!(node.allocatable.get(keys::PODS).units(), pods);
            assert_eq!(node.allocatable.get(keys::MEMORY).units(), 6903 * MIB);
        }
    }

    #[test]
    fn devices_are_counted_by_maker() {
        assert_eq!(allocatable("inf2.xlarge", AL2023, "aws.amazon.com/neuroncore"), "2");
        assert_eq!(allocatable("trn3.48xlarge", AL2023, "nvidia.com/gpu"), "0");
        assert_eq!(allocatable("g6f.large", AL2023, "nvidia.com/gpu"), "1");
    }
}
