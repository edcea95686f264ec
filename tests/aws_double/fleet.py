"""Instant fleets: which override launches, and which errors come back inside the 200 reply."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime

import catalog
from account import NODE_PROFILE, tags_for
from images import Image
from instances import profile_name, security_group_ids
from limits import need
from templates import Template
from wire import Call


@dataclass
class Choice:
    """One override, with the template that it overrides."""

    template: Template
    override: dict
    instance_type: str
    subnet: dict
    image: Image

    @property
    def zone(self):
        return self.subnet["AvailabilityZone"]

    def echo(self, capacity_type):
        specification = {"LaunchTemplateId": self.template.id, "Version": "1"}
        echoed = {"LaunchTemplateSpecification": specification, "Overrides": self.override}
        return {"LaunchTemplateAndOverrides": echoed, "Lifecycle": capacity_type}


class Fleets:
    def __init__(self, account, faults, images, instances, templates, rng):
        self.account, self.faults, self.images = account, faults, images
        self.instances, self.templates, self.rng = instances, templates, rng

    def create_fleet(self, params):
        target = params["TargetCapacitySpecification"]
        capacity_type = target["DefaultTargetCapacityType"]
        choices = self._choices(params, capacity_type)
        injected = self.faults.take_error(Call("ec2", "CreateFleet", params), inside_reply=True)
        profiles = {name: self._profile_error(name) for name in {profile_name(c.template.data) for c in choices}}
        errors, available = [], []
        for choice in choices:
            error = (injected.code, injected.message) if injected else profiles[profile_name(choice.template.data)]
            if error := error or self._capacity_error(choice, capacity_type):
                errors.append(choice.echo(capacity_type) | {"ErrorCode": error[0], "ErrorMessage": error[1]})
            else:
                available.append(choice)
        reply = {"FleetId": f"fleet-{uuid.uuid4()}", "Errors": errors or None}
        if available:
            choice = self._pick(available, choices[0], capacity_type)
            tags = tags_for("instance", choice.template.data, params) | {"aws:ec2:fleet-id": reply["FleetId"]}
            subnet_id, data = choice.subnet["SubnetId"], choice.template.data
            ids = [
                self.instances.launch(choice.instance_type, subnet_id, choice.image, capacity_type, tags, data).id
                for _ in range(target["TotalTargetCapacity"])
            ]
            reply["Instances"] = [
                choice.echo(capacity_type) | {"InstanceIds": ids, "InstanceType": choice.instance_type}
            ]
        return reply

    def _choices(self, params, capacity_type):
        choices = []
        for config in params["LaunchTemplateConfigs"]:
            template = self.templates.find(config["LaunchTemplateSpecification"])
            spot_tags = capacity_type != "spot" and tags_for("spot-instances-request", template.data)
            need(not spot_tags, "InvalidParameterValue", "An on-demand launch has no spot-instances-request to tag")
            choices += [self._choice(template, override) for override in config.get("Overrides", [{}])]
        pools = {(choice.instance_type, choice.zone) for choice in choices}
        need(len(pools) == len(choices), "InvalidFleetConfig", "The fleet configuration contains duplicate pools.")
        return choices

    def _choice(self, template, override):
        merged = template.data | override
        name, image_id, subnet_id = (merged.get(key) for key in ("InstanceType", "ImageId", "SubnetId"))
        need(name in catalog.TYPES, "InvalidFleetConfig", f"The instance type {name} does not exist")
        need(image_id in self.images.by_id, "InvalidAMIID.NotFound", f"The image id '[{image_id}]' does not exist")
        need(subnet_id in self.account.subnets, "InvalidSubnetID.NotFound", f"The subnet '{subnet_id}' does not exist")
        choice = Choice(template, override, name, self.account.subnets[subnet_id], self.images.by_id[image_id])
        same_zone = override.get("AvailabilityZone", choice.zone) == choice.zone
        need(same_zone, "InvalidParameterValue", f"The subnet {subnet_id} is in {choice.zone}")
        same_arch = choice.image.arch in catalog.TYPES[name]["ProcessorInfo"]["SupportedArchitectures"]
        need(same_arch, "InvalidParameterValue", f"The architecture of {name} does not match that of {image_id}")
        for group in security_group_ids(template.data):
            same_vpc = self.account.security_groups.get(group, {}).get("VpcId") == choice.subnet["VpcId"]
            need(same_vpc, "InvalidGroup.NotFound", f"The security group '{group}' is not in the subnet's VPC")
        return choice

    def _profile_error(self, name):
        if name in ("", NODE_PROFILE):
            return None
        profile = self.account.profile(name)
        if profile and (datetime.now(UTC) - profile["CreateDate"]).total_seconds() >= self.faults.profile_delay_seconds:
            return None
        message = f"Value ({name}) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name"
        return "InvalidParameterValue", message

    def _capacity_error(self, choice, capacity_type):
        if (choice.instance_type, choice.zone) in catalog.NOT_OFFERED:
            return "Unsupported", f"{choice.instance_type} is not supported in {choice.zone}."
        for shortage in self.faults.shortages:
            if shortage.covers(choice.instance_type, choice.zone, capacity_type):
                return shortage.code, f"There is no {capacity_type} {choice.instance_type} capacity in {choice.zone}."
        return None

    def _pick(self, available, first, capacity_type):
        if self.faults.pick == "notFirst":
            return self.rng.choice([choice for choice in available if choice is not first] or available)
        extreme = min if self.faults.pick == "cheapest" else max
        return extreme(available, key=lambda choice: catalog.price(choice.instance_type, choice.zone, capacity_type))
