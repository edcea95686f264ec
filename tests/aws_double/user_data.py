"""Reads user data as nodeadm and Bottlerocket would, and refuses what would keep a real node from joining."""

import base64
import email
import ipaddress
import re
import shlex
import tomllib
from dataclasses import dataclass

import yaml

# The labels under kubernetes.io and k8s.io that a kubelet may give itself.
KUBELET_LABEL_DOMAINS = ("kubelet.kubernetes.io", "node.kubernetes.io")
KUBELET_LABELS = {
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
}


@dataclass
class KubeletConfig:
    labels: dict
    taints: list
    max_pods: int | None
    pods_per_core: int | None
    kube_reserved: dict
    system_reserved: dict
    eviction_hard: dict
    raid0: bool


def parse(family, text, cluster):
    """Raises ValueError, or whatever a missing or mistyped field raises, for user data that would not work."""
    config = parse_al2023(text, cluster) if family == "al2023" else parse_bottlerocket(text, cluster)
    for key in config.labels:
        reserved = in_domains(key, ("kubernetes.io", "k8s.io"))
        if reserved and key not in KUBELET_LABELS and not in_domains(key, KUBELET_LABEL_DOMAINS):
            raise ValueError(f"a kubelet may not set the label {key}")
    for table in (config.kube_reserved, config.system_reserved, config.eviction_hard):
        if not all(isinstance(value, str) for value in table.values()):
            raise ValueError(f"the values of {table} must be strings")
    return config


def in_domains(key, domains):
    return f".{key.rpartition('/')[0]}".endswith(tuple(f".{domain}" for domain in domains))


def expect(what, found, wanted):
    if found != wanted:
        raise ValueError(f"{what} is {found!r}, not {wanted!r}")


def check_cluster(cluster, name, endpoint, certificate, dns):
    def certificates(pem):
        return {"".join(body.split()) for body in re.findall(r"-----BEGIN CERTIFICATE-----([^-]+)-----END", pem)}

    expect("the cluster name", name, cluster.name)
    expect("the endpoint", endpoint.rstrip("/"), cluster.endpoint.rstrip("/"))
    if certificates(base64.b64decode(certificate, validate=True).decode()) != certificates(cluster.certificate):
        raise ValueError("the certificate authority is not the cluster's, as PEM encoded once in base64")
    for address in [dns] if isinstance(dns, str) else dns:
        ipaddress.ip_address(address)


def parse_taint(text):
    pair, effect = text.rsplit(":", 1)
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


def merge(base, overlay):
    """Later NodeConfig parts win, except that kubelet flags add up."""
    for key, value in overlay.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merge(base[key], value)
        else:
            base[key] = base.get(key, []) + value if key == "flags" else value


def node_configs(text):
    if not text.startswith(("MIME-Version:", "Content-Type:")):
        return [text]
    message = email.message_from_string(text)
    if message.defects or not message.is_multipart():
        raise ValueError(f"the MIME document is malformed: {message.defects}")
    parts = (part for part in message.walk() if part.get_content_type() == "application/node.eks.aws")
    return [part.get_payload(decode=True) for part in parts]


def parse_al2023(text, cluster):
    spec = {}
    for document in map(yaml.safe_load, node_configs(text)):
        expect("the kind", (document["apiVersion"], document["kind"]), ("node.eks.aws/v1alpha1", "NodeConfig"))
        merge(spec, document.get("spec", {}))
    details, kubelet = spec["cluster"], spec.get("kubelet", {})
    config = kubelet.get("config", {})
    endpoint, certificate = details["apiServerEndpoint"], details["certificateAuthority"]
    check_cluster(cluster, details["name"], endpoint, certificate, config.get("clusterDNS", []))
    expect("the service CIDR", details["cidr"], cluster.service_cidr)
    labels, taints = {}, config.get("registerWithTaints", [])
    for flag in shlex.split(" ".join(kubelet.get("flags", []))):
        name, _, value = flag.partition("=")
        if name == "--node-labels":
            labels |= dict(pair.split("=", 1) for pair in value.split(",") if pair)
        elif name == "--register-with-taints":
            taints = [parse_taint(taint) for taint in value.split(",")]
    return KubeletConfig(
        labels=labels,
        taints=taints,
        max_pods=config.get("maxPods"),
        pods_per_core=config.get("podsPerCore"),
        kube_reserved=config.get("kubeReserved", {}),
        system_reserved=config.get("systemReserved", {}),
        eviction_hard=config.get("evictionHard", {}),
        raid0=spec.get("instance", {}).get("localStorage", {}).get("strategy") == "RAID0",
    )


def parse_bottlerocket(text, cluster):
    settings = tomllib.loads(text)["settings"]
    table = settings["kubernetes"]
    dns = table.get("cluster-dns-ip", [])
    check_cluster(cluster, table["cluster-name"], table["api-server"], table["cluster-certificate"], dns)
    taints = [
        parse_taint(f"{key}={entry}")
        for key, entries in table.get("node-taints", {}).items()
        for entry in ([entries] if isinstance(entries, str) else entries)
    ]
    commands = [command for step in settings.get("bootstrap-commands", {}).values() for command in step["commands"]]
    return KubeletConfig(
        labels=table.get("node-labels", {}),
        taints=taints,
        max_pods=table.get("max-pods"),
        pods_per_core=None,
        kube_reserved=table.get("kube-reserved", {}),
        system_reserved=table.get("system-reserved", {}),
        eviction_hard=table.get("eviction-hard", {}),
        raid0=any(command[:3] == ["apiclient", "ephemeral-storage", "bind"] for command in commands),
    )
