"""Instant fleets: which overrides launch, and which errors come back inside the 200 reply."""

import time
import uuid
from collections import defaultdict
from dataclasses import dataclass

import catalog
import interfaces
from account import NODE_PROFILE, tags_for
from instances import Spec, profile_name, security_group_ids
from limits import need
from placement import tenancy_error
from reservations import MARKETS, target_id
from templates import Template
from wire import Call, Violation


@dataclass(eq=False)
class Choice:
    """One override, with the template that it overrides."""

    template: Template
    override: dict
    spec: Spec

    @property
    def echo(self):
        specification = {"LaunchTemplateId": self.template.id, "Version": "1"}
        return {
            "LaunchTemplateAndOverrides": {"LaunchTemplateSpecification": specification, "Overrides": self.override},
            "Lifecycle": MARKETS.get(self.spec.capacity_type, self.spec.capacity_type),
        }

    def failure(self, code, message):
        return self.echo | {"ErrorCode": code, "ErrorMessage": message}

    def success(self, ids):
        platform = "windows" if self.spec.image.windows_build else None
        return self.echo | {"InstanceIds": ids, "InstanceType": self.spec.type, "Platform": platform}


def check_spot_tags(market, *holders):
    spot_tags = market != "spot" and tags_for("spot-instances-request", *holders)
    need(not spot_tags, "InvalidParameterValue", "An on-demand launch has no spot-instances-request to tag")


def blur(errors):
    """Only the first entry with a code keeps it, unless it is a shortage."""
    seen = set()
    for error in errors:
        if error["ErrorCode"] in seen - {"InsufficientInstanceCapacity"}:
            error |= {"ErrorCode": "UnfulfillableCapacity", "ErrorMessage": "Unable to fulfill capacity."}
        seen.add(error["ErrorCode"])


def check_market(template, capacity_type):
    check_spot_tags(capacity_type, template)
    market = template.get("InstanceMarketOptions", {}).get("MarketType")
    agree = market == MARKETS[capacity_type] if capacity_type in MARKETS else market in (None, capacity_type)
    need(agree, "InvalidParameterCombination", f"The market type {market} cannot go with a {capacity_type} fleet")
    if target_id(template):
        need(capacity_type != "spot", "InvalidParameterCombination", "A Spot Instance cannot use a reservation")
    else:
        need(capacity_type not in MARKETS, "MissingParameter", f"A {capacity_type} fleet must target a reservation")


class Fleets:
    def __init__(self, double, rng):
        self.double, self.faults, self.rng = double, double.faults, rng

    def create_fleet(self, params):
        fleet_id = f"fleet-{uuid.uuid4()}"
        choices = self._choices(params, fleet_id)
        injected = self.faults.take_error(Call("ec2", "CreateFleet", params), inside_reply=True)
        errors, available = [], []
        for choice in choices:
            error = (injected.code, injected.message) if injected else self._standing_error(choice.spec)
            if error := error or self._capacity_error(choice.spec):
                errors.append(choice.failure(*error))
            else:
                available.append(choice)
        launched, wanted = defaultdict(list), params["TargetCapacitySpecification"]["TotalTargetCapacity"]
        while wanted and available:
            choice = self._pick(available, choices[0])
            if error := self._capacity_error(choice.spec):
                errors.append(choice.failure(*error))
                available.remove(choice)
            else:
                launched[choice].append(self._launch(choice.spec).id)
                wanted -= 1
        if self.faults.ec2_rates:
            self.faults.ec2_rates.launched.take(sum(map(len, launched.values())))
        if self.faults.vague_errors and not launched:
            blur(errors)
        instances = [choice.success(ids) for choice, ids in launched.items()]
        return {"FleetId": fleet_id, "Errors": errors or None, "Instances": instances or None}

    def _choices(self, params, fleet_id):
        capacity_type = params["TargetCapacitySpecification"]["DefaultTargetCapacityType"]
        choices = []
        for config in params["LaunchTemplateConfigs"]:
            template = self.double.templates.find(config["LaunchTemplateSpecification"])
            check_market(template.data, capacity_type)
            tags = tags_for("instance", template.data, params) | {"aws:ec2:fleet-id": fleet_id}
            profile = self.double.account.profile(profile_name(template.data))
            for override in config.get("Overrides", [{}]):
                spec = self._spec(template.data, override, capacity_type, tags, profile)
                choices.append(Choice(template, override, spec))
        pools = {(choice.spec.type, choice.spec.zone) for choice in choices}
        need(len(pools) == len(choices), "InvalidFleetConfig", "The fleet configuration contains duplicate pools.")
        blocks = {target_id(choice.template.data) for choice in choices if capacity_type == "capacity-block"}
        need(len(blocks) <= 1, "InvalidFleetConfig", "A fleet can target only one Capacity Block.")
        return choices

    def _spec(self, data, override, capacity_type, tags, profile):
        images, subnets = self.double.images.by_id, self.double.subnets.by_id
        name, image_id, subnet_id = ((data | override).get(key) for key in ("InstanceType", "ImageId", "SubnetId"))
        need(name in catalog.TYPES, "InvalidFleetConfig", f"The instance type {name} does not exist")
        need(image_id in images, "InvalidAMIID.NotFound", f"The image id '[{image_id}]' does not exist")
        need(subnet_id in subnets, "InvalidSubnetID.NotFound", f"The subnet '{subnet_id}' does not exist")
        if "Placement" in override:
            data = data | {"Placement": data.get("Placement", {}) | override["Placement"]}
        spec = Spec(name, subnets[subnet_id], images[image_id], capacity_type, data, tags, profile)
        same_zone = override.get("AvailabilityZone", spec.zone) == spec.zone
        need(same_zone, "InvalidParameterValue", f"The subnet {subnet_id} is in {spec.zone}")
        same_arch = spec.image.arch in catalog.TYPES[name]["ProcessorInfo"]["SupportedArchitectures"]
        need(same_arch, "InvalidParameterValue", f"The architecture of {name} does not match that of {image_id}")
        for group in security_group_ids(data):
            same_vpc = self.double.account.security_groups.get(group, {}).get("VpcId") == spec.subnet.vpc_id
            need(same_vpc, "InvalidGroup.NotFound", f"The security group '{group}' is not in the subnet's VPC")
        return spec

    def _standing_error(self, spec):
        """What keeps an override from launching however few instances there are."""
        name = profile_name(spec.template)
        created = spec.profile and spec.profile["CreateDate"].timestamp()
        if name not in ("", NODE_PROFILE) and not (
            created and time.time() - created >= self.faults.profile_delay_seconds
        ):
            message = f"Value ({name}) for parameter iamInstanceProfile.name is invalid."
            return "InvalidParameterValue", f"{message} Invalid IAM Instance Profile name"
        if misfit := interfaces.misfit(spec.interfaces, spec.type):
            # Another override may launch in its place, which would hide the mistake from a test.
            self.double.record("CreateFleet", Violation(*misfit))
            return misfit
        if not self.double.catalog.offers(spec.type, spec.zone, spec.capacity_type):
            return "Unsupported", f"{spec.type} is not supported in {spec.zone}."
        return tenancy_error(spec)

    def _capacity_error(self, spec):
        """What keeps one more instance from launching."""
        reservation, error = self.double.reservations.find(spec)
        if error := error or self.double.placement_groups.find(spec)[1]:
            return error
        for shortage in [] if reservation else self._shortages(spec):
            if shortage.remaining <= 0:
                return shortage.code, f"There is no {spec.capacity_type} {spec.type} capacity in {spec.zone}."
        if spec.subnet.free < spec.addresses:
            message = f"There are not enough free addresses in subnet '{spec.subnet.id}'"
            return "InsufficientFreeAddressesInSubnet", f"{message} to satisfy the requested number of instances."
        return None

    def _shortages(self, spec):
        return [one for one in self.faults.shortages if one.covers(spec.type, spec.zone, spec.capacity_type)]

    def _launch(self, spec):
        reservation, group = self.double.reservations.find(spec)[0], self.double.placement_groups.find(spec)[0]
        instance = self.double.instances.launch(spec)
        for holder in filter(None, (reservation, group)):
            holder.admit(instance)
        for shortage in [] if reservation else self._shortages(spec):
            shortage.remaining -= 1
        return instance

    def _pick(self, available, first):
        if self.faults.pick == "notFirst":
            return self.rng.choice([choice for choice in available if choice is not first] or available)
        extreme = min if self.faults.pick == "cheapest" else max
        return extreme(available, key=lambda one: catalog.price(one.spec.type, one.spec.zone, one.spec.capacity_type))
