"""The Node that a kubelet would register for an instance, given its configuration."""

import math
import re
from fractions import Fraction

import catalog
from account import REGION

MIB, GIB = 2**20, 2**30
SUFFIXES = {"": 1, "m": Fraction(1, 1000), "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": MIB, "Gi": GIB}
# Millicores that the AMIs reserve for the first four cores; each further one takes 2.5.
RESERVED_MILLICORES = (60, 10, 5, 5)


def quantity(text):
    number, suffix = re.fullmatch(r"([\d.]+)(\D*)", text).groups()
    return Fraction(number) * SUFFIXES[suffix]


def threshold(text, capacity):
    if text.endswith("%"):
        return 0 if text == "100%" else math.ceil(capacity * Fraction(text[:-1]) / 100)
    return quantity(text)


def disk_bytes(instance, info, config):
    if config.raid0 and "InstanceStorageInfo" in info:
        return info["InstanceStorageInfo"]["TotalSizeInGB"] * 10**9
    device = "/dev/xvdb" if instance.image.family == "bottlerocket" else "/dev/xvda"
    mappings = {mapping["DeviceName"]: mapping for mapping in instance.template.get("BlockDeviceMappings", [])}
    return mappings.get(device, {}).get("Ebs", {}).get("VolumeSize", 20) * GIB


def devices(instance, info):
    """A device shows only if the AMI has its driver."""
    image, found = instance.image, {}
    if image.variant == "nvidia":
        found["nvidia.com/gpu"] = sum(gpu["Count"] for gpu in info.get("GpuInfo", {}).get("Gpus", []))
    if image.variant == "neuron" or (image.family, image.variant) == ("bottlerocket", "standard"):
        chips = info.get("NeuronInfo", {}).get("NeuronDevices", [])
        found["aws.amazon.com/neuron"] = sum(chip["Count"] for chip in chips)
        found["aws.amazon.com/neuroncore"] = sum(chip["Count"] * chip["CoreInfo"]["Count"] for chip in chips)
    interfaces = instance.template.get("NetworkInterfaces", [])
    found["vpc.amazonaws.com/efa"] = sum(nic.get("InterfaceType", "").startswith("efa") for nic in interfaces)
    return {name: str(count) for name, count in found.items() if count}


def resources(instance, config, memory_overhead_percent):
    """Capacity and allocatable."""
    info, cores = catalog.TYPES[instance.type], catalog.vcpus(instance.type)
    network = info["NetworkInfo"]
    eni_pods = network["MaximumNetworkInterfaces"] * (network["Ipv4AddressesPerInterface"] - 1) + 2
    pods = min(config.max_pods or eni_pods, (config.pods_per_core or math.inf) * cores)
    nominal = info["MemoryInfo"]["SizeInMiB"] - (64 if instance.image.arch == "arm64" else 0)
    memory = (nominal - math.ceil(nominal * memory_overhead_percent / 100)) * MIB
    disk = disk_bytes(instance, info, config)
    kube_reserved = {
        "cpu": f"{sum(RESERVED_MILLICORES[:cores]) + max(cores - 4, 0) * 5 // 2}m",
        "memory": f"{255 + 11 * (pods if instance.image.family == 'bottlerocket' else eni_pods)}Mi",
        "ephemeral-storage": "1Gi",
    } | config.kube_reserved
    eviction = {"memory.available": "100Mi", "nodefs.available": "10%"} | config.eviction_hard

    def left(name, total, evicted=0):
        return max(total - quantity(kube_reserved[name]) - quantity(config.system_reserved.get(name, "0")) - evicted, 0)

    def listed(cpu, memory, disk):
        amounts = {"cpu": f"{int(cpu * 1000)}m", "memory": f"{memory // 1024}Ki", "ephemeral-storage": str(int(disk))}
        return amounts | {"pods": str(pods)} | devices(instance, info)

    return listed(cores, memory, disk), listed(
        left("cpu", cores),
        left("memory", memory, threshold(eviction["memory.available"], memory)),
        left("ephemeral-storage", disk, threshold(eviction["nodefs.available"], disk)),
    )


def node(instance, config, memory_overhead_percent):
    """It already has the labels that the cloud controller manager would add."""
    name = instance.description["PrivateDnsName"]
    labels = config.labels | {
        "kubernetes.io/arch": "arm64" if instance.image.arch == "arm64" else "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": instance.type,
        "topology.k8s.aws/zone-id": instance.description["Placement"]["AvailabilityZoneId"],
        "topology.kubernetes.io/region": REGION,
        "topology.kubernetes.io/zone": instance.zone,
    }
    capacity, allocatable = resources(instance, config, memory_overhead_percent)
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": instance.provider_id, "taints": config.taints},
        "status": {"capacity": capacity, "allocatable": allocatable},
    }
