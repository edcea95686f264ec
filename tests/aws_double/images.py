"""EKS-optimised AMIs, release by release, and the SSM parameters that name them."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from moto.ec2.models import ec2_backends
from moto.ec2.models.amis import Ami

from account import ACCOUNT_ID, REGION
from wire import AwsError

AMAZON_ACCOUNT_ID = "602401143452"
VARIANTS = [
    (family, arch, variant)
    for family in ("al2023", "bottlerocket")
    for arch in ("x86_64", "arm64")
    for variant in ("standard", "nvidia")
] + [("al2023", "x86_64", "neuron")]


@dataclass(frozen=True)
class Image:
    family: str
    arch: str
    variant: str
    kubernetes: str
    release: int

    @property
    def created(self):
        return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=self.release)

    @property
    def version(self):
        """What follows the `@` in an alias that pins this release."""
        return f"v{self.created:%Y%m%d}" if self.family == "al2023" else f"v1.{50 + self.release}.0"

    @property
    def name(self):
        if self.family == "al2023":
            return f"amazon-eks-node-al2023-{self.arch}-{self.variant}-{self.kubernetes}-{self.version}"
        return f"bottlerocket-{self._flavour}-{self.arch}-{self.version}"

    @property
    def id(self):
        return "ami-" + hashlib.sha256(self.name.encode()).hexdigest()[:17]

    @property
    def _flavour(self):
        return f"aws-k8s-{self.kubernetes}" + ("-nvidia" if self.variant == "nvidia" else "")

    def parameter(self, newest):
        if self.family == "al2023":
            folder = f"eks/optimized-ami/{self.kubernetes}/amazon-linux-2023/{self.arch}/{self.variant}"
            return f"/aws/service/{folder}/{'recommended' if newest else self.name}/image_id"
        release = "latest" if newest else self.version.removeprefix("v")
        return f"/aws/service/bottlerocket/{self._flavour}/{self.arch}/{release}/image_id"


class Images:
    def __init__(self, kubernetes):
        self.by_id = {}
        self.parameters = {}
        self.releases = 1
        self.kubernetes_versions = set()
        self._publish(kubernetes)

    def release(self):
        self.releases += 1
        for kubernetes in sorted(self.kubernetes_versions):
            self._publish(kubernetes)

    def get_parameter(self, params):
        name = params.get("Name", "")
        # Images for another Kubernetes version come into being when it is first asked for.
        for word in name.replace("-", "/").split("/"):
            major, _, minor = word.partition(".")
            if major == "1" and minor.isdigit() and word not in self.kubernetes_versions:
                self._publish(word)
        if name not in self.parameters:
            raise AwsError("ParameterNotFound", f"Parameter {name} not found.")
        return {"Parameter": {"Name": name, "Type": "String", "Value": self.parameters[name], "Version": 1}}

    def _publish(self, kubernetes):
        self.kubernetes_versions.add(kubernetes)
        backend = ec2_backends[ACCOUNT_ID][REGION]
        for release in range(self.releases):
            for image in (Image(*variant, kubernetes, release) for variant in VARIANTS):
                self.parameters[image.parameter(newest=False)] = self.parameters[image.parameter(newest=True)] = (
                    image.id
                )
                if image.id in self.by_id:
                    continue
                self.by_id[image.id] = image
                # moto's RegisterImage loses the architecture and cannot set an owner.
                backend.amis[image.id] = Ami(
                    backend,
                    image.id,
                    name=image.name,
                    architecture=image.arch,
                    creation_date=image.created.replace(tzinfo=None),
                    owner_id=AMAZON_ACCOUNT_ID,
                    owner_alias="amazon",
                    public=True,
                    virtualization_type="hvm",
                    root_device_type="ebs",
                    root_device_name="/dev/xvda",
                )
