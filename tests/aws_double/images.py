"""EKS-optimised AMIs, release by release, and the SSM parameters that name them."""

import hashlib
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

from moto.ec2.models import ec2_backends
from moto.ec2.models.amis import Ami

from account import ACCOUNT_ID, REGION, moment
from wire import AwsError

AMAZON_ACCOUNT_ID = "602401143452"
WINDOWS_BUILDS = {"windows2019": "10.0.17763", "windows2022": "10.0.20348", "windows2025": "10.0.26100"}
VARIANTS = [
    *(
        (family, arch, variant)
        for family in ("al2023", "bottlerocket")
        for arch in ("x86_64", "arm64")
        for variant in ("standard", "nvidia")
    ),
    ("al2023", "x86_64", "neuron"),
    ("al2", "x86_64", "standard"),
    ("al2", "arm64", "standard"),
    ("al2", "x86_64", "gpu"),
    *((family, "x86_64", "standard") for family in WINDOWS_BUILDS),
]


@dataclass(frozen=True)
class Release:
    """Its day and its number go into names. They follow from the order of releases, so that tests can know them."""

    day: date
    number: int
    created: datetime


FIRST_RELEASES = (
    Release(date(2025, 12, 1), 49, datetime(2025, 12, 1, tzinfo=UTC)),
    Release(date(2026, 1, 1), 50, datetime(2026, 1, 1, tzinfo=UTC)),
)


@dataclass(frozen=True)
class Image:
    family: str
    arch: str
    variant: str
    kubernetes: str
    release: Release

    @property
    def windows_build(self):
        return WINDOWS_BUILDS.get(self.family)

    @property
    def platform(self):
        return "Windows" if self.windows_build else "Linux/UNIX"

    @property
    def root_device(self):
        return "/dev/sda1" if self.windows_build else "/dev/xvda"

    @property
    def version(self):
        """What its name calls the release and, except on Windows, what follows the `@` in an alias that pins it."""
        if self.family == "bottlerocket":
            return f"v1.{self.release.number}.0"
        return f"{self.release.day:%Y.%m.%d}" if self.windows_build else f"v{self.release.day:%Y%m%d}"

    @property
    def name(self):
        if self.family == "al2023":
            return f"amazon-eks-node-al2023-{self.arch}-{self.variant}-{self.kubernetes}-{self.version}"
        if self.family == "al2":
            return f"amazon-eks{self._flavour}-node-{self.kubernetes}-{self.version}"
        if self.windows_build:
            return f"{self._flavour}-{self.version}"
        commit = hashlib.sha256(self.version.encode()).hexdigest()[:8]
        return f"bottlerocket-{self._flavour}-{self.arch.replace('arm64', 'aarch64')}-{self.version}-{commit}"

    @cached_property
    def id(self):
        return "ami-" + hashlib.sha256(self.name.encode()).hexdigest()[:17]

    @property
    def _flavour(self):
        if self.family == "al2":
            return "-gpu" if self.variant == "gpu" else "-arm64" if self.arch == "arm64" else ""
        if self.windows_build:
            return f"Windows_Server-{self.family.removeprefix('windows')}-English-Core-EKS_Optimized-{self.kubernetes}"
        return f"aws-k8s-{self.kubernetes}" + ("-nvidia" if self.variant == "nvidia" else "")

    @property
    def parameters(self):
        """The one that follows the newest release, and the one that pins this release if there is such."""
        if self.windows_build:
            paths = [f"ami-windows-latest/{self._flavour}"]
        elif self.family == "bottlerocket":
            paths = [f"bottlerocket/{self._flavour}/{self.arch}/{release}" for release in ("latest", self.version[1:])]
        else:
            folder = f"2{self._flavour}" if self.family == "al2" else f"2023/{self.arch}/{self.variant}"
            folder = f"eks/optimized-ami/{self.kubernetes}/amazon-linux-{folder}"
            paths = [f"{folder}/{release}" for release in ("recommended", self.name)]
        return [f"/aws/service/{path}/image_id" for path in paths]


class Images:
    def __init__(self, kubernetes):
        self.by_id = {}
        self.parameters = {}
        self.releases = list(FIRST_RELEASES)
        self.kubernetes_versions = set()
        self._publish(kubernetes)

    def newest(self):
        return [image for image in self.by_id.values() if image.release == self.releases[-1]]

    def release(self, age_seconds=0):
        last = self.releases[-1]
        self.releases.append(Release(last.day + timedelta(days=1), last.number + 1, moment(time.time() - age_seconds)))
        for kubernetes in sorted(self.kubernetes_versions):
            self._publish(kubernetes)

    def recall(self):
        """Points the parameters that follow the newest release back at the one before. The images stay."""
        for image in self.by_id.values():
            if image.release == self.releases[-2]:
                self._point(image.parameters[0], image, moment(time.time()))

    def get_parameter(self, params):
        name = params.get("Name", "")
        # Images for another Kubernetes version come into being when it is first asked for.
        for word in name.replace("-", "/").split("/"):
            major, _, minor = word.partition(".")
            if major == "1" and minor.isdigit() and word not in self.kubernetes_versions:
                self._publish(word)
        if name not in self.parameters:
            raise AwsError("ParameterNotFound", f"Parameter {name} not found.")
        return {"Parameter": self.parameters[name]}

    def _publish(self, kubernetes):
        self.kubernetes_versions.add(kubernetes)
        for release in self.releases:
            for image in (Image(*variant, kubernetes, release) for variant in VARIANTS):
                if image.id not in self.by_id:
                    self._register(image)

    def _point(self, name, image, modified):
        self.parameters[name] = {
            "Name": name,
            "ARN": f"arn:aws:ssm:{REGION}::parameter{name}",
            "Type": "String",
            "DataType": "text",
            "Value": image.id,
            "Version": self.parameters.get(name, {}).get("Version", 0) + 1,
            "LastModifiedDate": modified,
        }

    def _register(self, image):
        self.by_id[image.id] = image
        for name in image.parameters:
            self._point(name, image, image.release.created)
        # moto's RegisterImage loses the architecture and cannot set an owner.
        backend = ec2_backends[ACCOUNT_ID][REGION]
        backend.amis[image.id] = Ami(
            backend,
            image.id,
            name=image.name,
            architecture=image.arch,
            platform="windows" if image.windows_build else None,
            creation_date=image.release.created.replace(tzinfo=None),
            owner_id=AMAZON_ACCOUNT_ID,
            owner_alias="amazon",
            public=True,
            virtualization_type="hvm",
            root_device_type="ebs",
            root_device_name=image.root_device,
        )
