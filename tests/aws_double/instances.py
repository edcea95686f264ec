"""Every instance ever launched. moto makes them; listings come from here, where its gaps are filled."""

import base64
import time
from collections import defaultdict
from dataclasses import dataclass

import catalog
from account import ACCOUNT_ID, NODE_ROLE, NODEPOOL_TAG, tag_dict, tag_list
from images import Image
from listing import select
from wire import AwsError

STATE_CODES = {"running": 16, "shutting-down": 32, "terminated": 48}


@dataclass
class Instance:
    description: dict
    template: dict
    image: Image
    tags: dict
    capacity_type: str
    has_node_role: bool
    launched_at: float
    visible_at: float
    # None for an instance whose kubelet never starts.
    joins_at: float | None
    terminated_at: float | None = None
    gone_at: float | None = None
    node_name: str | None = None

    @property
    def id(self):
        return self.description["InstanceId"]

    @property
    def type(self):
        return self.description["InstanceType"]

    @property
    def zone(self):
        return self.description["Placement"]["AvailabilityZone"]

    @property
    def provider_id(self):
        return f"aws:///{self.zone}/{self.id}"

    @property
    def state(self):
        if self.terminated_at is None:
            return "running"
        return "shutting-down" if time.time() < self.gone_at else "terminated"

    @property
    def state_field(self):
        return {"Name": self.state, "Code": STATE_CODES[self.state]}

    @property
    def user_data(self):
        return base64.b64decode(self.template.get("UserData", "")).decode(errors="replace")


def security_group_ids(template):
    interfaces = template.get("NetworkInterfaces", [])
    return sorted({*template.get("SecurityGroupIds", []), *(g for nic in interfaces for g in nic.get("Groups", []))})


def profile_name(template):
    profile = template.get("IamInstanceProfile", {})
    return profile.get("Name") or profile.get("Arn", "").rpartition("/")[2]


class Instances:
    def __init__(self, account, faults):
        self.account, self.faults = account, faults
        self.by_id = {}
        self.peaks = defaultdict(lambda: {"instances": 0, "vcpus": 0})

    def launch(self, instance_type, subnet_id, image, capacity_type, tags, template, joins=True):
        description = self.account.call(
            "ec2",
            "RunInstances",
            ImageId=image.id,
            InstanceType=instance_type,
            SubnetId=subnet_id,
            MinCount=1,
            MaxCount=1,
            TagSpecifications=[{"ResourceType": "instance", "Tags": tag_list(tags)}] if tags else [],
        )["Instances"][0]
        description["Architecture"] = image.arch
        description["Placement"]["AvailabilityZoneId"] = self.account.subnets[subnet_id]["AvailabilityZoneId"]
        description["MetadataOptions"] = template.get("MetadataOptions")
        groups = [self.account.security_groups[group] for group in security_group_ids(template)]
        description["SecurityGroups"] = groups
        for interface in description["NetworkInterfaces"]:
            interface["Groups"] = groups
        if capacity_type == "spot":
            description |= {"InstanceLifecycle": "spot", "SpotInstanceRequestId": f"sir-{len(self.by_id):08x}"}
        profile = self.account.profile(profile_name(template))
        if profile:
            description["IamInstanceProfile"] = {"Arn": profile["Arn"], "Id": profile["InstanceProfileId"]}
        now = time.time()
        instance = Instance(
            description,
            template,
            image,
            dict(tags),
            capacity_type,
            has_node_role=bool(profile) and any(role["RoleName"] == NODE_ROLE for role in profile["Roles"]),
            launched_at=now,
            visible_at=now + self.faults.visibility_delay_seconds,
            joins_at=now + self.faults.join_delay_seconds if joins and not self.faults.never_join else None,
        )
        self.by_id[instance.id] = instance
        self._record_peak(tags.get(NODEPOOL_TAG))
        return instance

    def terminate(self, instance):
        if instance.terminated_at is None:
            self.account.call("ec2", "TerminateInstances", InstanceIds=[instance.id])
            instance.terminated_at = time.time()
            instance.gone_at = instance.terminated_at + self.faults.shutdown_seconds

    def visible(self, ids=None):
        """One unknown id fails the whole call, as on EC2."""
        now = time.time()
        known = {instance.id: instance for instance in self.by_id.values() if instance.visible_at <= now}
        if missing := [instance_id for instance_id in ids or [] if instance_id not in known]:
            raise AwsError("InvalidInstanceID.NotFound", f"The instance IDs '{', '.join(missing)}' do not exist")
        return [known[instance_id] for instance_id in ids or known]

    def describe_instances(self, params):
        fields = {
            "availability-zone": lambda instance: [instance.zone],
            "instance-id": lambda instance: [instance.id],
            "instance-state-name": lambda instance: [instance.state],
            "instance-type": lambda instance: [instance.type],
        }
        found = select(self.visible(params.get("InstanceIds")), params, fields, tags=lambda instance: instance.tags)
        return {"Reservations": [self._reservation(instance) for instance in found]}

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
        return self.account.call("ec2", "CreateTags", **params)

    @staticmethod
    def _reservation(instance):
        description = instance.description | {"State": instance.state_field, "Tags": tag_list(instance.tags)}
        return {"ReservationId": "r" + instance.id[1:], "OwnerId": ACCOUNT_ID, "Instances": [description]}

    def _record_peak(self, pool):
        if pool is not None:
            live = [i for i in self.by_id.values() if i.terminated_at is None and i.tags.get(NODEPOOL_TAG) == pool]
            peak = self.peaks[pool]
            peak["instances"] = max(peak["instances"], len(live))
            peak["vcpus"] = max(peak["vcpus"], sum(catalog.vcpus(instance.type) for instance in live))
