"""Every instance ever launched. They are kept here and not in moto, which is too slow for a large fleet."""

import base64
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import catalog
import interfaces
from account import ACCOUNT_ID, NODE_ROLE, NODEPOOL_TAG, moment, new_id, tag_dict, tag_list
from images import Image
from listing import pick_by_id, select
from reservations import MARKETS, preference, target_id
from subnets import Subnet

STATE_CODES = {"running": 16, "shutting-down": 32, "terminated": 48}
# How long EC2 goes on describing a terminated instance.
REMEMBERED_SECONDS = 3600


@dataclass(eq=False)
class Spec:
    """What to launch: a template, with one override of a fleet applied."""

    type: str
    subnet: Subnet
    image: Image
    capacity_type: str
    template: dict
    tags: dict
    profile: dict | None = None

    @property
    def zone(self):
        return self.subnet.zone

    @property
    def placement(self):
        return self.template.get("Placement", {})

    @property
    def tenancy(self):
        return self.placement.get("Tenancy", "default")

    @cached_property
    def interfaces(self):
        return interfaces.of(self.template)

    @cached_property
    def addresses(self):
        return sum(nic.addresses for nic in self.interfaces)


@dataclass(eq=False)
class Instance:
    spec: Spec
    address: str
    tags: dict
    launched_at: float
    visible_at: float
    # None for an instance whose kubelet never starts.
    joins_at: float | None
    id: str = field(default_factory=lambda: new_id("i"))
    reservation: Any = None
    group: Any = None
    partition: int | None = None
    terminated_at: float | None = None
    gone_at: float | None = None
    node_name: str | None = None

    @property
    def type(self):
        return self.spec.type

    @property
    def zone(self):
        return self.spec.zone

    @property
    def image(self):
        return self.spec.image

    @property
    def template(self):
        return self.spec.template

    @property
    def provider_id(self):
        return f"aws:///{self.zone}/{self.id}"

    @property
    def dns_name(self):
        return f"ip-{self.address.replace('.', '-')}.ec2.internal"

    @property
    def has_node_role(self):
        return bool(self.spec.profile) and any(role["RoleName"] == NODE_ROLE for role in self.spec.profile["Roles"])

    @property
    def state(self):
        if self.terminated_at is None:
            return "running"
        return "shutting-down" if time.time() < self.gone_at else "terminated"

    @property
    def is_forgotten(self):
        return self.gone_at is not None and time.time() >= self.gone_at + REMEMBERED_SECONDS

    @property
    def state_field(self):
        return {"Name": self.state, "Code": STATE_CODES[self.state]}

    @property
    def user_data(self):
        return base64.b64decode(self.template.get("UserData", "")).decode(errors="replace")


def security_group_ids(template):
    nics = template.get("NetworkInterfaces", [])
    return sorted({*template.get("SecurityGroupIds", []), *(group for nic in nics for group in nic.get("Groups", []))})


def profile_name(template):
    profile = template.get("IamInstanceProfile", {})
    return profile.get("Name") or profile.get("Arn", "").rpartition("/")[2]


class Instances:
    def __init__(self, account, faults):
        self.account, self.faults = account, faults
        self.by_id = {}
        self.peaks = defaultdict(lambda: {"instances": 0, "vcpus": 0})
        self.totals = defaultdict(lambda: {"instances": 0, "vcpus": 0})

    def launch(self, spec, joins=True):
        now = time.time()
        instance = Instance(
            spec,
            spec.subnet.take(spec.addresses),
            dict(spec.tags),
            launched_at=now,
            visible_at=now + self.faults.visibility_delay_seconds,
            joins_at=now + self.faults.join_delay_seconds if joins and not self.faults.never_join else None,
        )
        self.by_id[instance.id] = instance
        self._count(instance, 1)
        return instance

    def terminate(self, instance):
        if instance.terminated_at is None:
            instance.terminated_at = time.time()
            instance.gone_at = instance.terminated_at + self.faults.shutdown_seconds
            instance.spec.subnet.give_back(instance.address, instance.spec.addresses)
            for holder in filter(None, (instance.reservation, instance.group)):
                holder.instances.remove(instance)
            self._count(instance, -1)

    def running(self):
        return [instance for instance in self.by_id.values() if instance.terminated_at is None]

    def visible(self, ids=None, forgotten=False):
        now = time.time()
        seen = (one for one in self.by_id.values() if one.visible_at <= now and (forgotten or not one.is_forgotten))
        known = {instance.id: instance for instance in seen}
        return pick_by_id(known, ids, "InvalidInstanceID.NotFound", "instance ID")

    def listed(self, params):
        """In a disrupted zone, an instance is found only by its id. A forgotten one is left out without an error."""
        ids = params.get("InstanceIds")
        hidden = self.faults.silent_zones + ([] if ids else self.faults.disrupted_zones)
        return [one for one in self.visible(ids, forgotten=True) if not one.is_forgotten and one.zone not in hidden]

    def describe_instances(self, params):
        fields = {
            "availability-zone": lambda one: [one.zone],
            "capacity-reservation-id": lambda one: [one.reservation.id] if one.reservation else [],
            "instance-id": lambda one: [one.id],
            "instance-state-name": lambda one: [one.state],
            "instance-type": lambda one: [one.type],
            "placement-group-name": lambda one: [one.group.name] if one.group else [],
        }
        found = select(self.listed(params), params, fields, tags=lambda one: one.tags)
        rows = [
            {"ReservationId": "r" + one.id[1:], "OwnerId": ACCOUNT_ID, "Instances": [self._description(one)]}
            for one in found
        ]
        return {"Reservations": rows}

    def terminate_instances(self, params):
        changes = []
        for instance in self.visible(params["InstanceIds"]):
            before = instance.state_field
            self.terminate(instance)
            changes.append({"InstanceId": instance.id, "PreviousState": before, "CurrentState": instance.state_field})
        return {"TerminatingInstances": changes}

    def create_tags(self, params):
        for instance in self.visible(params["Resources"]):
            instance.tags |= tag_dict(params["Tags"])
        return {}

    def _description(self, instance):
        spec, group, profile = instance.spec, instance.group, instance.spec.profile
        spot, target = spec.capacity_type == "spot", target_id(spec.template)
        reservation = instance.state != "terminated" and instance.reservation
        network = {"SubnetId": spec.subnet.id, "VpcId": spec.subnet.vpc_id}
        groups = [
            {"GroupId": group_id, "GroupName": self.account.security_groups[group_id]["GroupName"]}
            for group_id in security_group_ids(spec.template)
        ]
        nics = [
            network
            | {
                "NetworkInterfaceId": f"eni-{instance.id[2:-2]}{index:02x}",
                "InterfaceType": nic.type,
                "Attachment": {"NetworkCardIndex": nic.card, "DeviceIndex": nic.device, "Status": "attached"},
                "Groups": groups,
            }
            for index, nic in enumerate(spec.interfaces)
        ]
        return network | {
            "InstanceId": instance.id,
            "InstanceType": spec.type,
            "ImageId": spec.image.id,
            "Architecture": spec.image.arch,
            "Platform": "windows" if spec.image.windows_build else None,
            "PlatformDetails": spec.image.platform,
            "State": instance.state_field,
            "LaunchTime": moment(instance.launched_at),
            "PrivateIpAddress": instance.address,
            "PrivateDnsName": instance.dns_name,
            "Placement": {
                "AvailabilityZone": spec.zone,
                "AvailabilityZoneId": spec.subnet.zone_id,
                "GroupId": group and group.id,
                "GroupName": group.name if group else "",
                "PartitionNumber": instance.partition,
                "Tenancy": spec.tenancy,
            },
            "InstanceLifecycle": "spot" if spot else MARKETS.get(spec.capacity_type),
            "SpotInstanceRequestId": f"sir-{instance.id[-8:]}" if spot else None,
            "CapacityReservationId": reservation.id if reservation else None,
            "CapacityReservationSpecification": {
                "CapacityReservationPreference": preference(spec.template),
                "CapacityReservationTarget": target and {"CapacityReservationId": target},
            },
            "IamInstanceProfile": profile and {"Arn": profile["Arn"], "Id": profile["InstanceProfileId"]},
            "MetadataOptions": spec.template.get("MetadataOptions"),
            "SecurityGroups": groups,
            "NetworkInterfaces": nics,
            "Tags": tag_list(instance.tags),
        }

    def _count(self, instance, change):
        if (pool := instance.spec.tags.get(NODEPOOL_TAG)) is not None:
            total, peak = self.totals[pool], self.peaks[pool]
            for key, amount in (("instances", 1), ("vcpus", catalog.vcpus(instance.type))):
                total[key] += change * amount
                peak[key] = max(peak[key], total[key])
