"""Checks with boto3 that the double is as strict as its README says."""

import base64
import json
import os
import subprocess
import sys
import time
import unittest
import urllib.error
import urllib.request
import uuid
from collections import Counter
from datetime import datetime
from functools import cache
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError, SSLError

import user_data
from account import Cluster
from images import FIRST_RELEASES, Image
from instances import Instance, Spec
from node import node
from subnets import Subnet

OWNED = {"kubernetes.io/cluster/demo": "owned", "eks:eks-cluster-name": "demo", "karpenter.sh/nodepool": "general"}
AL2023 = "/aws/service/eks/optimized-ami/1.31/amazon-linux-2023/x86_64/standard/recommended/image_id"
A, B, C = ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
CALM = {
    "errors": [],
    "shortages": [],
    "failureRate": 0,
    "rateLimit": None,
    "visibilityDelaySeconds": 0,
    "disruptedZones": [],
    "silentZones": [],
    "replayError": None,
    "vagueErrors": False,
    "outages": [],
    "denied": [],
    "deniedTypes": [],
    "ec2Rates": False,
    "emptyReplays": False,
    "credentialSeconds": 3600,
}


def tagged(*kinds, tags=OWNED):
    return [{"ResourceType": kind, "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]} for kind in kinds]


def filters(wanted):
    return [{"Name": name, "Values": [value]} for name, value in wanted.items()]


def launched(reply):
    return [instance_id for group in reply.get("Instances", []) for instance_id in group["InstanceIds"]]


def codes(reply):
    return {error["ErrorCode"] for error in reply.get("Errors", [])}


def targeting(reservation, market=None):
    specification = {
        "CapacityReservationPreference": "capacity-reservations-only",
        "CapacityReservationTarget": {"CapacityReservationId": reservation["id"]},
    }
    options = {"InstanceMarketOptions": {"MarketType": market}} if market else {}
    return {"CapacityReservationSpecification": specification} | options


def fetch(url, data=None, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, data, headers)) as reply:
        return json.load(reply)


class Session:
    """A running double, and clients for it."""

    def __init__(self, *options, policy=""):
        command = [sys.executable, Path(__file__).with_name("main.py"), "--cluster", "demo", *options]
        environment = os.environ | {"DOUBLE_POLICY": policy}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self.ready = json.loads(self.process.stdout.readline())
        os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull)
        self.boto = boto3.Session("test", "test", region_name="us-east-1")
        keys = self.assume_role() if "roleArn" in self.ready else ()
        self.arc, self.ec2, self.eks, self.iam, self.pricing, self.sqs, self.ssm = (
            self.client(name, keys) for name in ("arc-zonal-shift", "ec2", "eks", "iam", "pricing", "sqs", "ssm")
        )
        discovery = [{"Name": "tag:karpenter.sh/discovery", "Values": ["demo"]}]
        self.subnets = self.ec2.describe_subnets(Filters=discovery)["Subnets"]
        self.group = self.ec2.describe_security_groups(Filters=discovery)["SecurityGroups"][0]["GroupId"]

    def close(self):
        self.process.communicate(timeout=30)

    def client(self, name, keys=(), **changes):
        settings = dict(zip(("aws_access_key_id", "aws_secret_access_key", "aws_session_token"), keys, strict=False))
        settings |= {"endpoint_url": self.ready["endpoint"], "verify": self.ready.get("caFile")} | changes
        return self.boto.client(name, config=Config(retries={"total_max_attempts": 1}, proxies={}), **settings)

    def assume_role(self, **changes):
        params = {"RoleArn": self.ready["roleArn"], "WebIdentityToken": self.ready["webIdentityToken"]} | changes
        issued = self.client("sts").assume_role_with_web_identity(RoleSessionName="test", **params)["Credentials"]
        return issued["AccessKeyId"], issued["SecretAccessKey"], issued["SessionToken"]

    def control(self, path, body=None):
        return fetch(f"{self.ready['control']}/_double/{path}", None if body is None else json.dumps(body).encode())

    def image(self, parameter=AL2023):
        return self.ssm.get_parameter(Name=parameter)["Parameter"]["Value"]

    def fleet(
        self, user_data="", types=("m5.large", "c5.large"), capacity_type="on-demand", count=1, zones=ZONES, **more
    ):
        """The parameters of a correct CreateFleet call, with a new launch template that also holds `more`."""
        name = f"karpenter.k8s.aws/{uuid.uuid4()}"
        spot = ["spot-instances-request"] if capacity_type == "spot" else []
        data = {
            "ImageId": self.image(),
            "UserData": base64.b64encode(user_data.encode()).decode(),
            "IamInstanceProfile": {"Name": "node-profile"},
            "NetworkInterfaces": [{"DeviceIndex": 0, "Groups": [self.group]}],
            "TagSpecifications": tagged("network-interface", *spot),
        }
        self.ec2.create_launch_template(
            LaunchTemplateName=name, LaunchTemplateData=data | more, TagSpecifications=tagged("launch-template")
        )
        overrides = [
            {"InstanceType": kind, "SubnetId": subnet["SubnetId"], "AvailabilityZone": subnet["AvailabilityZone"]}
            for kind in types
            for subnet in self.subnets
            if subnet["AvailabilityZone"] in zones
        ]
        template = {"LaunchTemplateName": name, "Version": "$Latest"}
        return {
            "Type": "instant",
            "ClientToken": str(uuid.uuid4()),
            "TargetCapacitySpecification": {"TotalTargetCapacity": count, "DefaultTargetCapacityType": capacity_type},
            "LaunchTemplateConfigs": [{"LaunchTemplateSpecification": template, "Overrides": overrides}],
            "TagSpecifications": tagged("fleet", "instance", "volume"),
        }


@cache
def session(options, policy):
    """A double takes seconds to start, so the tests that need the same options share one."""
    started = Session(*options, policy=policy)
    unittest.addModuleCleanup(started.close)
    return started


class Case(unittest.TestCase):
    options, policy = (), ""

    @classmethod
    def setUpClass(cls):
        cls.aws = session(cls.options, cls.policy)
        cls.ec2 = cls.aws.ec2

    def tearDown(self):
        self.aws.control("faults", CALM)
        self.assertEqual(self.aws.control("state")["internalErrors"], [])

    def refuses(self, code, method, **params):
        with self.assertRaises(ClientError) as caught:
            method(**params)
        self.assertEqual(caught.exception.response["Error"]["Code"], code)
        return caught.exception.response

    def launch(self, request):
        return self.ec2.create_fleet(**request)["Instances"][0]["InstanceIds"][0]

    def run_fleet(self, **settings):
        return self.ec2.create_fleet(**self.aws.fleet(**settings))

    def described(self, instance_id):
        return self.ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]

    def state_of(self, instance_id):
        return next(one for one in self.aws.control("state")["instances"] if one["id"] == instance_id)

    def listing(self, method, key, **params):
        return self.ec2.get_paginator(method).paginate(**params).build_full_result()[key]


class BasicsTest(Case):
    def test_listings_are_paged(self):
        pages = list(self.ec2.get_paginator("describe_instance_types").paginate())
        self.assertEqual([len(page["InstanceTypes"]) for page in pages], [20, 17])
        offerings = self.ec2.get_paginator("describe_instance_type_offerings").paginate(
            LocationType="availability-zone"
        )
        self.assertEqual(len(offerings.build_full_result()["InstanceTypeOfferings"]), 37 * 3 - 1)
        spot = self.ec2.get_paginator("describe_spot_price_history").paginate(ProductDescriptions=["Linux/UNIX"])
        self.assertEqual(len(spot.build_full_result()["SpotPriceHistory"]), 36 * 3 - 1 + 3)
        self.refuses("InvalidParameterValue", self.ec2.describe_instance_types, MaxResults=1000)

    def test_prices_follow_the_filters(self):
        wanted = {"instanceType": "m5.large", "operatingSystem": "Windows"}
        terms = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
        (product,) = self.aws.pricing.get_products(ServiceCode="AmazonEC2", Filters=terms)["PriceList"]
        self.assertIn('"USD": "0.1920000000"', product)

    def test_a_release_moves_the_alias_and_keeps_the_older_ones(self):
        def age():
            return time.time() - self.aws.ssm.get_parameter(Name=AL2023)["Parameter"]["LastModifiedDate"].timestamp()

        old = self.aws.image()
        self.assertGreater(age(), 60 * 86400)
        self.aws.control("ami-release", {"ageSeconds": 7200})
        (image,) = self.ec2.describe_images(ImageIds=[self.aws.image()], IncludeDeprecated=True)["Images"]
        self.assertEqual((image["Architecture"], image["Name"][-9:]), ("x86_64", "v20260102"))
        self.assertAlmostEqual(datetime.fromisoformat(image["CreationDate"]).timestamp(), time.time() - 7200, delta=60)
        self.assertAlmostEqual(age(), 7200, delta=60)
        pinned = AL2023.replace("recommended", "amazon-eks-node-al2023-x86_64-standard-1.31-v20260101")
        self.assertEqual(self.aws.image(pinned), old)
        self.refuses("ParameterNotFound", self.aws.image, parameter=AL2023.replace("x86_64/standard", "arm64/neuron"))
        for name in ("amazon-eks-node-al2023-x86_64-standard-1.31-v*", "bottlerocket-aws-k8s-1.31-aarch64-v*"):
            found = self.listing("describe_images", "Images", Owners=["amazon"], Filters=filters({"name": name}))
            self.assertEqual(len({image["CreationDate"] for image in found}), 3)
        self.aws.control("ami-release", {})
        self.assertLess(age(), 60)
        recalled = self.aws.image()
        self.aws.control("ami-recall", {})
        self.assertEqual(self.aws.image(), image["ImageId"])
        self.assertLess(age(), 60)
        self.assertEqual(self.aws.image(pinned.replace("v20260101", "v20260103")), recalled)

    def test_an_instance_is_listed_with_what_its_template_gave_it(self):
        instance_id = self.launch(self.aws.fleet(capacity_type="spot"))
        ours = filters({"instance-id": instance_id, "tag-key": "karpenter.sh/*"})
        (instance,) = self.ec2.describe_instances(Filters=ours)["Reservations"][0]["Instances"]
        self.assertEqual(instance["SecurityGroups"][0]["GroupId"], self.aws.group)
        self.assertTrue(instance["IamInstanceProfile"]["Arn"].endswith("/node-profile"))
        self.assertEqual(instance["InstanceLifecycle"], "spot")
        absent = [{"Name": "tag-key", "Values": ["absent"]}, *ours]
        self.assertEqual(self.ec2.describe_instances(Filters=absent)["Reservations"], [])
        self.ec2.create_tags(Resources=[instance_id], Tags=[{"Key": "Name", "Value": "node"}])
        (change,) = self.ec2.terminate_instances(InstanceIds=[instance_id])["TerminatingInstances"]
        self.assertEqual(change["CurrentState"]["Name"], "terminated")

    def test_a_token_launches_once_even_if_the_reply_is_lost(self):
        request = self.aws.fleet()
        self.aws.control("faults", {"errors": [{"action": "CreateFleet", "loseReply": True, "count": 1}]})
        self.assertRaises(ConnectionClosedError, self.launch, request)
        instances = self.aws.control("state")["instances"]
        self.assertEqual(self.launch(request), instances[-1]["id"])
        self.assertEqual(self.aws.control("state")["instances"], instances)
        request["LaunchTemplateConfigs"][0]["Overrides"].pop()
        self.refuses("IdempotentParameterMismatch", self.ec2.create_fleet, **request)

    def test_shortages_and_quotas_come_inside_the_reply(self):
        self.aws.control("faults", {"shortages": [{"instanceType": "c5.large"}]})
        reply = self.ec2.create_fleet(**self.aws.fleet())
        self.assertEqual((reply["Instances"][0]["InstanceType"], len(reply["Errors"])), ("m5.large", 3))
        self.aws.control("faults", {"errors": [{"action": "*", "code": "VcpuLimitExceeded", "insideReply": True}]})
        reply = self.ec2.create_fleet(**self.aws.fleet())
        self.assertNotIn("Instances", reply)
        self.assertEqual({error["ErrorCode"] for error in reply["Errors"]}, {"VcpuLimitExceeded"})

    def test_the_policy_and_the_limits_hold(self):
        request = self.aws.fleet()
        self.refuses("DryRunOperation", self.ec2.create_fleet, **request, DryRun=True)
        untagged_volume = request | {"TagSpecifications": tagged("fleet", "instance")}
        self.refuses("UnauthorizedOperation", self.ec2.create_fleet, **untagged_volume)
        self.refuses("UnauthorizedOperation", self.ec2.describe_availability_zones)
        self.refuses(
            "UnauthorizedOperation", self.ec2.terminate_instances, InstanceIds=[self.aws.control("launch", {})["id"]]
        )
        self.refuses("AccessDenied", self.aws.iam.get_role, RoleName="node-role")
        self.refuses("InvalidFleetConfig", self.ec2.create_fleet, **self.aws.fleet(types=["m5.large"] * 2))
        self.refuses("InvalidParameterValue", self.ec2.create_fleet, **self.aws.fleet(types=["m6g.large"]))
        self.refuses("InvalidUserData.Malformed", self.aws.fleet, user_data="#" * 16385)
        self.assertGreaterEqual(len(self.aws.control("state")["policyViolations"]), 7)

    def test_new_instances_can_be_hidden_and_calls_throttled(self):
        self.aws.control("faults", {"visibilityDelaySeconds": 600})
        instance_id = self.launch(self.aws.fleet())
        self.refuses("InvalidInstanceID.NotFound", self.ec2.describe_instances, InstanceIds=[instance_id])
        self.aws.control("faults", {"rateLimit": {"burst": 1, "perSecond": 0}})
        self.ec2.describe_subnets()
        self.refuses("RequestLimitExceeded", self.ec2.describe_subnets)

    def test_instance_profiles(self):
        iam, name = self.aws.iam, {"InstanceProfileName": "demo_1"}
        tags = OWNED | {"topology.kubernetes.io/region": "us-east-1", "karpenter.k8s.aws/ec2nodeclass": "default"}
        self.refuses("NoSuchEntity", iam.get_instance_profile, **name)
        iam.create_instance_profile(**name, Path="/karpenter/a/", Tags=tagged("", tags=tags)[0]["Tags"])
        iam.add_role_to_instance_profile(**name, RoleName="node-role")
        (profile,) = iam.list_instance_profiles(PathPrefix="/karpenter/")["InstanceProfiles"]
        self.assertEqual(profile["Roles"][0]["RoleName"], "node-role")
        self.refuses("DeleteConflict", iam.delete_instance_profile, **name)
        iam.remove_role_from_instance_profile(**name, RoleName="node-role")
        iam.delete_instance_profile(**name)

    def test_only_the_operator_may_send_a_message(self):
        sqs = self.aws.sqs
        url = sqs.get_queue_url(QueueName="demo")["QueueUrl"]
        self.refuses("AccessDeniedException", sqs.send_message, QueueUrl=url, MessageBody="refused")
        self.aws.client("sqs", ("operator", "test")).send_message(QueueUrl=url, MessageBody="sent")
        (message,) = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)["Messages"]
        self.assertEqual(message["Body"], "sent")
        sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])

    def test_the_cluster_and_its_queue(self):
        cluster = self.aws.eks.describe_cluster(name="demo")["cluster"]
        self.assertEqual(cluster["kubernetesNetworkConfig"]["serviceIpv4Cidr"], "10.96.0.0/16")
        sqs = self.aws.sqs
        self.assertRaises(sqs.exceptions.QueueDoesNotExist, sqs.get_queue_url, QueueName="other")
        url = sqs.get_queue_url(QueueName="demo")["QueueUrl"]
        self.aws.control("message", {"body": "not JSON"})
        (message,) = sqs.receive_message(QueueUrl=url, WaitTimeSeconds=20)["Messages"]
        self.assertEqual(message["Body"], "not JSON")
        sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        self.assertEqual(self.aws.control("state")["queuedMessages"], 0)


class ReservationsTest(Case):
    def reserve(self, **settings):
        return self.aws.control("reservation", {"instanceType": "r5.large", "zone": A, "count": 2} | settings)

    def into(self, reservation, market=None, **settings):
        return self.aws.fleet(
            types=[reservation["instanceType"]], zones=[A], **targeting(reservation, market), **settings
        )

    def test_they_are_listed(self):
        ids = [self.reserve(tags={"use": "listing"}, state=state)["id"] for state in ("active", "active", "cancelled")]
        wanted = {"tag:use": "list*", "tag-key": "use", "state": "active", "instance-match-criteria": "targeted"}
        method, key = "describe_capacity_reservations", "CapacityReservations"
        found = self.listing(method, key, Filters=filters(wanted), PaginationConfig={"PageSize": 1})
        self.assertEqual([one["CapacityReservationId"] for one in found], ids[:2])
        self.assertEqual(self.listing(method, key, CapacityReservationIds=ids, Filters=filters({"owner-id": "1"})), [])
        self.refuses(
            "InvalidCapacityReservationId.NotFound", getattr(self.ec2, method), CapacityReservationIds=["cr-1"]
        )
        self.assertRaises(urllib.error.HTTPError, self.reserve, id=ids[0], state="gone")

    def test_one_fills_frees_a_slot_and_lets_go_when_cancelled(self):
        reservation = self.reserve()
        self.aws.control("faults", {"shortages": [{}]})
        reply = self.ec2.create_fleet(**self.into(reservation, count=3))
        first, second = launched(reply)
        self.assertEqual(codes(reply), {"ReservationCapacityExceeded"})
        self.assertEqual(self.described(first)["CapacityReservationId"], reservation["id"])
        self.ec2.terminate_instances(InstanceIds=[second])
        (listed,) = self.ec2.describe_capacity_reservations(CapacityReservationIds=[reservation["id"]])[
            "CapacityReservations"
        ]
        self.assertEqual(listed["AvailableInstanceCount"], 1)
        self.aws.control("reservation", {"id": reservation["id"], "state": "cancelled"})
        self.assertNotIn("CapacityReservationId", self.described(first))
        self.assertEqual(self.state_of(first)["state"], "running")
        self.assertEqual(codes(self.ec2.create_fleet(**self.into(reservation))), {"ReservationCapacityExceeded"})

    def test_an_open_one_is_used_unless_the_template_declines(self):
        def used(**settings):
            (instance_id,) = launched(self.run_fleet(types=["r5.xlarge"], zones=[A], **settings))
            return self.state_of(instance_id)["reservationId"]

        self.reserve(instanceType="r5.xlarge")
        self.assertIsNone(used())
        reservation = self.reserve(instanceType="r5.xlarge", matchCriteria="open")
        self.assertEqual(reservation["available"], 1, "it covers the instance that already runs")
        self.assertIsNone(used(CapacityReservationSpecification={"CapacityReservationPreference": "none"}))
        self.assertIsNone(used(capacity_type="spot"))
        self.assertEqual([used(), used()], [reservation["id"], None])
        only = {"CapacityReservationPreference": "capacity-reservations-only"}
        reply = self.run_fleet(types=["r5.xlarge"], CapacityReservationSpecification=only)
        self.assertEqual((launched(reply), codes(reply)), ([], {"ReservationCapacityExceeded"}))

    def test_a_block_needs_its_market_and_takes_its_instances_with_it(self):
        block = self.reserve(type="capacity-block", endsInSeconds=3600)
        self.assertEqual(launched(self.ec2.create_fleet(**self.into(block))), [])
        self.refuses("InvalidParameterCombination", self.ec2.create_fleet, **self.into(block, "capacity-block"))
        instance_id = self.launch(self.into(block, "capacity-block", capacity_type="capacity-block"))
        self.assertEqual(self.described(instance_id)["InstanceLifecycle"], "capacity-block")
        self.aws.control("reservation", {"id": block["id"], "endsInSeconds": 0.05})
        time.sleep(0.1)
        self.assertEqual(self.described(instance_id)["State"]["Name"], "terminated")
        self.assertEqual(self.aws.control("state")["reservations"][-1]["state"], "expired")

    def test_an_interruptible_one_needs_its_options(self):
        market = "interruptible-capacity-reservation"
        request = self.into(self.reserve(interruptible=True), market, capacity_type="reserved-capacity")
        self.refuses("InvalidParameterCombination", self.ec2.create_fleet, **request)
        instance_id = self.launch(request | {"ReservedCapacityOptions": {"ReservationTypes": [market]}})
        self.assertEqual(self.described(instance_id)["InstanceLifecycle"], market)


class PlacementTest(Case):
    def group(self, strategy, **settings):
        name = str(uuid.uuid4())
        return self.aws.control("placement-group", {"name": name, "strategy": strategy} | settings)["id"], name

    def test_groups_are_listed(self):
        group_id, name = self.group("partition", partitionCount=3)
        for query in ({"GroupIds": [group_id]}, {"GroupNames": [name]}, {"Filters": filters({"group-name": name})}):
            (group,) = self.ec2.describe_placement_groups(**query)["PlacementGroups"]
            self.assertEqual((group["GroupId"], group["State"], group["PartitionCount"]), (group_id, "available", 3))
        self.refuses("InvalidPlacementGroup.Unknown", self.ec2.describe_placement_groups, GroupNames=["absent"])
        self.assertEqual(codes(self.run_fleet(Placement={"GroupName": "absent"})), {"InvalidPlacementGroup.Unknown"})

    def test_a_cluster_group_stays_in_one_zone(self):
        placement = {"GroupId": self.group("cluster")[0]}
        reply = self.run_fleet(count=10, Placement=placement)
        (zone,) = {one["LaunchTemplateAndOverrides"]["Overrides"]["AvailabilityZone"] for one in reply["Instances"]}
        self.assertEqual(len(launched(reply)), 10)
        self.assertEqual(launched(self.run_fleet(zones=set(ZONES) - {zone}, Placement=placement)), [])
        self.assertEqual(
            codes(self.run_fleet(types=["t3.medium"], Placement=placement)), {"InvalidParameterCombination"}
        )

    def test_a_spread_group_holds_seven_in_a_zone(self):
        placement = {"GroupName": self.group("spread")[1]}
        reply = self.run_fleet(count=30, Placement=placement)
        self.assertEqual((len(launched(reply)), codes(reply)), (21, {"InsufficientInstanceCapacity"}))
        self.assertIn("limit of instances in this spread placement group", reply["Errors"][0]["ErrorMessage"])
        self.ec2.terminate_instances(InstanceIds=launched(reply)[:1])
        self.assertEqual(len(launched(self.run_fleet(count=2, Placement=placement))), 1)

    def test_partitions_are_chosen_or_filled_evenly(self):
        group_id, name = self.group("partition", partitionCount=3)
        instance_id = self.launch(self.aws.fleet(zones=[A], Placement={"GroupId": group_id, "PartitionNumber": 2}))
        wanted = {"GroupId": group_id, "GroupName": name, "PartitionNumber": 2, "Tenancy": "default"}
        self.assertLessEqual(wanted.items(), self.described(instance_id)["Placement"].items())
        others = launched(self.run_fleet(count=2, zones=[A], Placement={"GroupId": group_id}))
        self.assertEqual({self.state_of(one)["partition"] for one in others}, {1, 3})
        self.assertEqual(launched(self.run_fleet(Placement={"GroupId": group_id, "PartitionNumber": 4})), [])

    def test_dedicated_tenancy(self):
        dedicated = {"Tenancy": "dedicated"}
        self.assertEqual(self.state_of(self.launch(self.aws.fleet(Placement=dedicated)))["tenancy"], "dedicated")
        self.assertEqual(codes(self.run_fleet(types=["hpc6id.32xlarge"], Placement=dedicated)), {"Unsupported"})
        reply = self.run_fleet(types=["m5.large", "m5.24xlarge"], capacity_type="spot", Placement=dedicated)
        self.assertEqual((reply["Instances"][0]["InstanceType"], codes(reply)), ("m5.24xlarge", {"Unsupported"}))
        self.assertEqual(launched(self.run_fleet(Placement=dedicated | {"GroupId": self.group("spread")[0]})), [])


class InstancesTest(Case):
    def test_status_checks_and_events(self):
        def matching(wanted):
            found = self.listing("describe_instance_status", "InstanceStatuses", Filters=filters(wanted))
            return [one["InstanceId"] for one in found]

        sick, doomed, *_ = ids = launched(self.run_fleet(count=25))
        self.aws.control("status", {"id": sick, "system": "impaired", "sinceSeconds": 300})
        self.aws.control("status", {"id": doomed, "event": "instance-retirement"})
        self.assertEqual(matching({"system-status.status": "impaired"}), [sick])
        self.assertEqual(matching({"event.code": "instance-retirement"}), [doomed])
        self.assertLessEqual(set(ids), set(matching({"instance-status.status": "ok"})))
        (status,) = self.ec2.describe_instance_status(InstanceIds=[sick])["InstanceStatuses"]
        since = status["SystemStatus"]["Details"][0]["ImpairedSince"]
        self.assertAlmostEqual(since.timestamp(), time.time() - 300, delta=60)
        self.aws.control("status", {"id": sick, "system": "ok"})
        self.ec2.terminate_instances(InstanceIds=[doomed])
        self.assertEqual(matching({"system-status.status": "impaired"}) + matching({"event.code": "*"}), [])
        self.refuses("InvalidParameterValue", self.ec2.describe_instance_status, InstanceIds=ids * 5)

    def test_a_zonal_shift_names_the_zones_id_until_it_expires(self):
        def shifted():
            shifts = self.aws.arc.get_managed_resource(resourceIdentifier=arn)["zonalShifts"]
            return [
                (one["awayFrom"], one["appliedStatus"], one["expiryTime"].timestamp() > time.time()) for one in shifts
            ]

        arn = self.aws.eks.describe_cluster(name="demo")["cluster"]["arn"]
        subnet = self.aws.subnets[0]
        for ending in ({"zone": None}, {"zone": A, "expiresInSeconds": 0}):
            self.aws.control("zonal-shift", {"zone": subnet["AvailabilityZone"]})
            self.assertEqual(shifted(), [(subnet["AvailabilityZoneId"], "APPLIED", True)])
            self.aws.control("zonal-shift", ending)
            self.assertEqual(shifted(), [])
        self.refuses("AccessDeniedException", self.aws.arc.get_managed_resource, resourceIdentifier=arn + "2")

    def test_lookups_by_id(self):
        instance_id, describe = self.launch(self.aws.fleet(zones=[B])), self.ec2.describe_instances
        refusal = self.refuses("InvalidInstanceID.NotFound", describe, InstanceIds=["i-1", instance_id, "i-2"])
        self.assertIn("'i-1, i-2'", refusal["Error"]["Message"])
        self.refuses("InvalidParameterCombination", describe, InstanceIds=[instance_id], MaxResults=10)
        self.aws.control("faults", {"disruptedZones": [B]})
        self.assertEqual(describe(Filters=filters({"instance-id": instance_id}))["Reservations"], [])
        self.assertEqual(self.described(instance_id)["InstanceId"], instance_id)
        self.aws.control("faults", {"silentZones": [B]})
        self.assertEqual(describe(InstanceIds=[instance_id])["Reservations"], [])
        self.ec2.terminate_instances(InstanceIds=[instance_id])
        self.assertEqual(self.state_of(instance_id)["state"], "terminated")

    def test_an_instance_is_forgotten_an_hour_after_its_end(self):
        recent, old = (self.launch(self.aws.fleet()) for _ in range(2))
        for instance_id, age in ((recent, 3000), (old, 3600)):
            self.aws.control("terminate", {"id": instance_id, "ageSeconds": age})
        found = self.ec2.describe_instances(InstanceIds=[recent, old])["Reservations"]
        self.assertEqual([one["Instances"][0]["InstanceId"] for one in found], [recent])
        self.refuses("InvalidInstanceID.NotFound", self.ec2.terminate_instances, InstanceIds=[old])

    def test_a_spot_template_runs_only_on_the_spot_market(self):
        (config,) = self.aws.fleet(capacity_type="spot")["LaunchTemplateConfigs"]
        run = {"DryRun": True, "MinCount": 1, "MaxCount": 1, "TagSpecifications": tagged("instance", "volume")}
        run["LaunchTemplate"] = config["LaunchTemplateSpecification"]
        self.refuses("InvalidParameterValue", self.ec2.run_instances, **run)
        self.refuses("DryRunOperation", self.ec2.run_instances, **run, InstanceMarketOptions={"MarketType": "spot"})

    def test_interfaces_must_fit_the_cards(self):
        def nics(layout):
            return [{"NetworkCardIndex": c, "DeviceIndex": d, "InterfaceType": kind} for c, d, kind in layout]

        def efas(count):
            return [(card, min(card, 1), "efa") for card in range(count)]

        b300 = [(0, 0, "interface"), *((card, 0, "efa-only") for card in range(1, 17))]
        for name, layout, refusal in [
            ("p5.48xlarge", efas(32), None),
            ("p6-b200.48xlarge", efas(9), "AttachmentLimitExceeded"),
            ("p6-b300.48xlarge", efas(16), "AttachmentLimitExceeded"),
            ("p7-rubin.48xlarge", [(0, 0, "efa"), (1, 0, "efa")], "AttachmentLimitExceeded"),
            ("i8ge.48xlarge", efas(2), "AttachmentLimitExceeded"),
            ("hpc6id.32xlarge", efas(2), "InvalidParameterValue"),
            ("trn1.32xlarge", [(0, 0, "efa-only")], "InvalidParameterValue"),
            ("m5.large", efas(1), "InvalidParameterValue"),
            ("p6-b300.48xlarge", b300, None),
        ]:
            image = self.aws.image(AL2023.replace("x86_64", "arm64") if name.startswith("i8g") else AL2023)
            reply = self.run_fleet(types=[name], zones=[A], NetworkInterfaces=nics(layout), ImageId=image)
            self.assertEqual(codes(reply), {refusal} - {None}, name)
        attached = self.state_of(launched(reply)[0])["interfaces"]
        self.assertEqual([(nic["card"], nic["device"], nic["type"]) for nic in attached], b300)
        self.assertIn("m5.large", self.aws.control("state")["policyViolations"][-1]["message"])
        template = {"InstanceType": "p6-b300.48xlarge", "NetworkInterfaces": nics(efas(1))}
        self.refuses("AttachmentLimitExceeded", self.aws.fleet, **template)

    def test_al2_and_windows_have_aliases(self):
        al2, windows = "eks/optimized-ami/1.34/amazon-linux-2", "Windows_Server-2025-English-Core-EKS_Optimized-1.34"
        for path, name, platform in [
            (f"{al2}/recommended", "amazon-eks-node-1.34-v2026", None),
            (f"{al2}-arm64/recommended", "amazon-eks-arm64-node-1.34-v2026", None),
            (f"{al2}-gpu/amazon-eks-gpu-node-1.34-v20251201", "amazon-eks-gpu-node-1.34-v20251201", None),
            (f"ami-windows-latest/{windows}", f"{windows}-2026.", "windows"),
        ]:
            (image,) = self.ec2.describe_images(ImageIds=[self.aws.image(f"/aws/service/{path}/image_id")])["Images"]
            self.assertEqual((image["Name"][: len(name)], image.get("Platform")), (name, platform))


class WithdrawalTest(Case):
    """What is withdrawn stays so, which the tests under the current policy must not see."""

    policy = "oldest"

    def test_a_withdrawn_type_is_neither_listed_nor_launched(self):
        self.aws.control("withdraw-type", {"instanceType": "c5.large"})
        for method, key in [
            ("describe_instance_types", "InstanceTypes"),
            ("describe_instance_type_offerings", "InstanceTypeOfferings"),
        ]:
            self.assertEqual(self.listing(method, key, Filters=filters({"instance-type": "c5.large"})), [])
        self.assertEqual(codes(self.run_fleet(types=["c5.large"])), {"Unsupported"})


class KubeletTest(unittest.TestCase):
    """The Node that user data leads to. An m5.large has 7577 MiB."""

    cluster = Cluster("demo")
    flags = '--node-labels="a=b,c=d" --register-with-taints="t=v:NoSchedule" --max-pods=20'

    def node(self, family, text, instance_type="m5.large", variant="standard"):
        names = dict.fromkeys(("SubnetId", "VpcId", "AvailabilityZone", "AvailabilityZoneId"), "any")
        subnet = Subnet(names | {"AvailableIpAddressCount": 1, "CidrBlock": "10.0.0.0/20"})
        spec = Spec(instance_type, subnet, Image(family, "x86_64", variant, "1.34", FIRST_RELEASES[0]), "spot", {}, {})
        return node(Instance(spec, "10.0.0.4", {}, 0, 0, 0), user_data.parse(family, text, self.cluster), 7.5)

    def assert_allocatable(self, found, millicores, mebibytes, pods):
        wanted = {"cpu": f"{millicores}m", "memory": f"{mebibytes * 1024}Ki", "pods": str(pods)}
        self.assertEqual({name: found["status"]["allocatable"][name] for name in wanted}, wanted)

    @staticmethod
    def mime(content_type, *bodies):
        parts = "".join(f"--//\nContent-Type: {content_type}\n\n{body}\n" for body in bodies)
        return f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="//"\n\n{parts}--//--\n'

    def node_configs(self, *kubelets):
        details = {
            "name": "demo",
            "apiServerEndpoint": self.cluster.endpoint,
            "certificateAuthority": self.cluster.encoded_certificate,
            "cidr": self.cluster.service_cidr,
        }
        specs = [{"cluster": details}, *({"cluster": {"name": ""}, "kubelet": kubelet} for kubelet in kubelets)]
        head = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig"}
        return self.mime("application/node.eks.aws", *(json.dumps(head | {"spec": spec}) for spec in specs))

    def test_node_configs_merge_key_by_key(self):
        first = {"kubeReserved": {"cpu": "200m", "memory": "1Gi"}, "evictionHard": {"memory.available": "77Mi"}}
        second = {"kubeReserved": {"memory": "400Mi"}, "systemReserved": {"memory": "100Mi"}}
        text = self.node_configs(
            {"config": first, "flags": ["--node-labels=a=1,b=1"]}, {"config": second, "flags": ["--node-labels=b=2"]}
        )
        found = self.node("al2023", text)
        self.assert_allocatable(found, 1800, 7000, 29)
        self.assertLessEqual({("a", "1"), ("b", "2")}, found["metadata"]["labels"].items())

    def test_a_fraction_of_a_gpu_is_one_device_and_pods_follow_the_first_card(self):
        fraction = self.node("al2023", self.node_configs(), "g6f.large", "nvidia")["status"]["allocatable"]
        self.assertEqual(fraction["nvidia.com/gpu"], "1")
        self.assertEqual(self.node("al2023", self.node_configs(), "p5.48xlarge")["status"]["capacity"]["pods"], "100")

    def test_bottlerocket(self):
        text = f"""[settings.kubernetes]
            cluster-name = "demo"
            api-server = "{self.cluster.endpoint}"
            cluster-certificate = "{self.cluster.encoded_certificate}"
            kube-reserved.memory = "377Mi"
            system-reserved.cpu = "30m"
            eviction-hard."memory.available" = "200Mi"
            """
        self.assert_allocatable(self.node("bottlerocket", text), 1900, 7000, 29)

    def test_al2(self):
        def script(arguments):
            return self.mime(
                "text/x-shellscript", "#!/bin/sh\necho it's", f"#!/bin/bash\n/etc/eks/bootstrap.sh {arguments}"
            )

        cluster = (
            f"'demo' --apiserver-endpoint '{self.cluster.endpoint}' --b64-cluster-ca {self.cluster.encoded_certificate}"
        )
        tables = '--kube-reserved="memory=500Mi" --eviction-hard="memory.available<77Mi"'
        found = self.node(
            "al2", script(f"{cluster} \\\n--use-max-pods false --kubelet-extra-args '{self.flags} {tables}'")
        )
        self.assert_allocatable(found, 2000, 7000, 20)
        self.assertEqual(found["spec"]["taints"], [{"key": "t", "value": "v", "effect": "NoSchedule"}])
        self.assert_allocatable(self.node("al2", script("demo")), 1930, 6903, 29)
        for wrong in (
            "other",
            "demo --use-max-pods=false",
            "demo --kubelet-extra-args '--v=2",
            f"demo --kubelet-extra-args {self.flags}",
        ):
            self.assertRaises(ValueError, self.node, "al2", script(wrong))

    def test_windows(self):
        def script(arguments):
            path = '[string]$Script = "$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1"'
            return f"<powershell>\n& other.exe\n{path}\n& $Script {arguments}\n</powershell>"

        flags = f'{self.flags} --system-reserved="memory=2Mi"'
        found = self.node("windows2022", script(f"-EKSClusterName 'demo' `\n -KubeletExtraArgs '{flags}' 3>&1"))
        wanted = {"kubernetes.io/os": "windows", "node.kubernetes.io/windows-build": "10.0.20348", "c": "d"}
        self.assertLessEqual(wanted.items(), found["metadata"]["labels"].items())
        self.assert_allocatable(found, 1930, 7000, 20)
        self.assertEqual(found["status"]["allocatable"]["vpc.amazonaws.com/PrivateIPv4Address"], "9")
        good = script('-EKSClusterName "demo"')
        self.assertEqual(self.node("windows2019", good)["status"]["capacity"]["pods"], "110")
        for wrong in (script("-EKSClusterName other"), script("-Cluster demo"), f"<powershell>{good}</powershell>"):
            self.assertRaises(ValueError, self.node, "windows2025", wrong)


class LargeFleetsTest(Case):
    def test_five_hundred_instances(self):
        request, started = self.aws.fleet(count=500), time.monotonic()
        reply = self.ec2.create_fleet(**request)
        ids = launched(reply)
        self.assertEqual((len(set(ids)), len(reply["Instances"])), (500, 5))
        self.ec2.create_tags(Resources=ids, Tags=[{"Key": "Name", "Value": "node"}])
        ours = filters({"tag:aws:ec2:fleet-id": reply["FleetId"], "tag:Name": "node"})
        found = [one["Instances"][0] for one in self.listing("describe_instances", "Reservations", Filters=ours)]
        grouped = {one: group["InstanceType"] for group in reply["Instances"] for one in group["InstanceIds"]}
        self.assertEqual({one["InstanceId"]: one["InstanceType"] for one in found}, grouped)
        self.assertEqual(len({one["PrivateDnsName"] for one in found}), 500)
        self.assertEqual(len(self.ec2.describe_instances(InstanceIds=ids)["Reservations"]), 500)
        self.assertEqual(len(self.ec2.terminate_instances(InstanceIds=ids)["TerminatingInstances"]), 500)
        self.assertLess(time.monotonic() - started, 30, "about a second, on an idle machine")
        self.refuses("InvalidParameterValue", self.ec2.create_fleet, **self.aws.fleet(count=1001))

    def test_a_shortage_fills_a_fleet_in_part(self):
        shortages = [{"instanceType": "m5.large", "remaining": 3}, {"instanceType": "c5.large", "remaining": 2}]
        self.aws.control("faults", {"shortages": shortages})
        reply = self.run_fleet(count=9)
        types = Counter(group["InstanceType"] for group in reply["Instances"] for _ in group["InstanceIds"])
        self.assertEqual((types, len(reply["Errors"])), ({"m5.large": 3, "c5.large": 2}, 6))
        self.assertEqual(launched(self.run_fleet()), [])

    def test_a_subnet_runs_out_of_addresses(self):
        def free():
            return self.ec2.describe_subnets(SubnetIds=[subnet["id"]])["Subnets"][0]["AvailableIpAddressCount"]

        subnet = self.aws.control("subnet", {"zone": C, "freeAddresses": 3})
        self.assertEqual(
            len(self.listing("describe_subnets", "Subnets", Filters=filters({"tag-key": "karpenter*"}))), 4
        )
        request = self.aws.fleet(types=["m5.large"], zones=[C], count=5)
        request["LaunchTemplateConfigs"][0]["Overrides"][0]["SubnetId"] = subnet["id"]
        reply = self.ec2.create_fleet(**request)
        self.assertEqual((len(launched(reply)), codes(reply), free()), (3, {"InsufficientFreeAddressesInSubnet"}, 0))
        self.ec2.terminate_instances(InstanceIds=launched(reply)[:2])
        self.assertEqual(free(), 2)
        self.aws.control("subnet", {"id": subnet["id"], "freeAddresses": 40})
        self.assertEqual(free(), 40)


class FaultsTest(Case):
    def test_ec2s_buckets_for_requests(self):
        def admitted(method, **params):
            """How many calls in a row get through, and how long that took."""
            started = time.monotonic()
            for count in range(400):
                try:
                    method(**params)
                except ClientError as error:
                    if error.response["Error"]["Code"] == "RequestLimitExceeded":
                        return count, time.monotonic() - started
            return 400, time.monotonic() - started

        request = self.aws.fleet(types=["m5.large"], zones=[A])
        self.aws.control("faults", {"ec2Rates": True})
        for method, params, burst, refill in [
            (self.ec2.create_fleet, request, 50, 5),
            (self.ec2.describe_instance_status, {"DryRun": True}, 50, 10),
            (self.ec2.describe_instance_status, {"DryRun": True, "MaxResults": 5}, 100, 20),
            (self.ec2.terminate_instances, {"InstanceIds": ["i-1"]}, 100, 5),
        ]:
            count, seconds = admitted(method, **params)
            self.assertTrue(burst <= count <= burst + refill * seconds, (method.__name__, count, seconds))
        self.assertIn("CreateFleet", self.aws.control("state")["throttledCalls"])

    def test_ec2s_buckets_for_instances(self):
        self.aws.control("faults", {"ec2Rates": True, "shortages": [{"capacityType": "spot"}]})
        self.assertEqual(launched(self.run_fleet(count=1000, capacity_type="spot")), [])
        request = self.aws.fleet(count=900)
        ids = launched(self.ec2.create_fleet(**request))
        self.assertEqual(launched(self.ec2.create_fleet(**request)), ids, "a replay takes no instances")
        self.refuses("RequestLimitExceeded", self.run_fleet, count=900)
        self.ec2.terminate_instances(InstanceIds=ids)
        self.refuses("RequestLimitExceeded", self.ec2.terminate_instances, InstanceIds=ids)

    def test_a_replay_can_come_back_empty(self):
        self.aws.control("faults", {"emptyReplays": True})
        request = self.aws.fleet()
        first, second = self.ec2.create_fleet(**request), self.ec2.create_fleet(**request)
        self.assertEqual(self.state_of(launched(first)[0])["tags"]["aws:ec2:fleet-id"], second["FleetId"])
        self.assertEqual(second.keys(), {"FleetId", "ResponseMetadata"})
        self.aws.control("faults", {"replayError": "InternalError"})
        third = self.ec2.create_fleet(**request)
        self.assertEqual((codes(third), third["Instances"]), ({"InternalError"}, [{"Lifecycle": "on-demand"}]))

    def test_a_cause_can_hide_among_vague_errors(self):
        self.aws.control("faults", {"vagueErrors": True, "shortages": [{"code": "VcpuLimitExceeded"}]})
        found = Counter(error["ErrorCode"] for error in self.run_fleet()["Errors"])
        self.assertEqual(found, {"VcpuLimitExceeded": 1, "UnfulfillableCapacity": 5})

    def test_outages(self):
        aws = self.aws
        for service, code, method, params in [
            ("iam", "ServiceUnavailable", aws.iam.list_instance_profiles, {}),
            ("ssm", "ServiceUnavailable", aws.image, {}),
            ("sqs", "ServiceUnavailable", aws.sqs.get_queue_url, {"QueueName": "demo"}),
            ("eks", "ServiceUnavailableException", aws.eks.describe_cluster, {"name": "demo"}),
            ("pricing", "ServiceUnavailableException", aws.pricing.get_products, {"ServiceCode": "AmazonEC2"}),
        ]:
            method(**params)
            aws.control("faults", {"outages": [service]})
            self.assertEqual(self.refuses(code, method, **params)["ResponseMetadata"]["HTTPStatusCode"], 503)

    def test_denied_actions_and_types_are_no_violations(self):
        before, request = self.aws.control("state"), self.aws.fleet(zones=[A])
        config = request["LaunchTemplateConfigs"][0]
        subnet = config["Overrides"][0]["SubnetId"]
        one = {
            "DryRun": True,
            "MinCount": 1,
            "MaxCount": 1,
            "LaunchTemplate": config["LaunchTemplateSpecification"],
            "NetworkInterfaces": [{"DeviceIndex": 0, "SubnetId": subnet}],
            "TagSpecifications": tagged("instance", "volume"),
        }
        self.aws.control(
            "faults", {"denied": ["DescribeSubnets", "iam:ListInstanceProfiles"], "deniedTypes": ["m5.large"]}
        )
        self.refuses("UnauthorizedOperation", self.ec2.describe_subnets)
        self.refuses("AccessDenied", self.aws.iam.list_instance_profiles)
        refusal = self.refuses("UnauthorizedOperation", self.ec2.create_fleet, **request)
        self.assertIn("with an explicit deny in a service control policy", refusal["Error"]["Message"])
        self.refuses("UnauthorizedOperation", self.ec2.create_fleet, **request, DryRun=True)
        self.refuses("UnauthorizedOperation", self.ec2.run_instances, **one, InstanceType="m5.large")
        self.refuses("DryRunOperation", self.ec2.run_instances, **one, InstanceType="c5.large")
        after = self.aws.control("state")
        self.assertEqual(after["policyViolations"], before["policyViolations"])
        self.assertEqual(len(after["deniedCalls"]), len(before["deniedCalls"]) + 5)
        dry_runs = [
            ("CreateFleet", ["c5.large", "m5.large"]),
            ("RunInstances", ["m5.large"]),
            ("RunInstances", ["c5.large"]),
        ]
        wanted = [{"action": action, "instanceTypes": types, "subnets": [subnet]} for action, types in dry_runs]
        self.assertEqual(after["dryRuns"][-3:], wanted)


class OldestPolicyTest(Case):
    policy = "oldest"

    def test_later_reads_are_denied_and_later_launches_are_violations(self):
        self.launch(self.aws.fleet())
        self.refuses("AccessDenied", self.aws.iam.list_instance_profiles)
        for noun in ("capacity_reservations", "instance_status", "placement_groups"):
            self.refuses("UnauthorizedOperation", getattr(self.ec2, f"describe_{noun}"))
        self.refuses("AccessDeniedException", self.aws.arc.get_managed_resource, resourceIdentifier=Cluster("demo").arn)
        state = self.aws.control("state")
        self.assertEqual((len(state["deniedCalls"]), state["policyViolations"]), (5, []))
        self.refuses("UnauthorizedOperation", self.run_fleet, Placement={"GroupName": "any"})
        self.refuses("UnauthorizedOperation", self.run_fleet, **targeting({"id": "cr-1"}))
        self.assertEqual(len(self.aws.control("state")["policyViolations"]), 2)


class CredentialsTest(Case):
    options = ("--tls", "--credentials", "--credential-seconds", "900")

    def test_aws_is_served_only_over_tls_from_the_doubles_ca(self):
        ready, keys = self.aws.ready, self.aws.assume_role()
        self.aws.client(
            "ec2", keys, endpoint_url=ready["endpoint"].replace("127.0.0.1", "localhost")
        ).describe_subnets()
        self.assertRaises(SSLError, self.aws.client("ec2", keys, verify=True).describe_subnets)
        self.refuses(
            "UnsupportedProtocol", self.aws.client("ec2", keys, endpoint_url=ready["control"]).describe_subnets
        )

    def test_only_issued_credentials_work(self):
        self.refuses("InvalidIdentityToken", self.aws.assume_role, WebIdentityToken="wrong")
        self.refuses("AccessDenied", self.aws.assume_role, RoleArn=self.aws.ready["roleArn"] + "2")
        self.refuses("AuthFailure", self.aws.client("ec2").describe_subnets)
        without_token = self.aws.client("iam", self.aws.assume_role()[:2])
        self.refuses("InvalidClientTokenId", without_token.list_instance_profiles)

    def test_pod_identity(self):
        uri, token = self.aws.ready["podIdentityUri"], self.aws.ready["podIdentityToken"]
        self.assertRaises(urllib.error.HTTPError, fetch, uri, Authorization="wrong")
        self.aws.control("faults", {"credentialSeconds": 600})
        issued = fetch(uri, Authorization=token)
        self.assertAlmostEqual(datetime.fromisoformat(issued["Expiration"]).timestamp(), time.time() + 600, delta=60)
        sts = self.aws.client("sts", (issued["AccessKeyId"], issued["SecretAccessKey"], issued["Token"]))
        self.assertEqual(sts.get_caller_identity()["Account"], issued["AccountId"])
        self.assertEqual(self.aws.control("state")["credentialsIssued"]["podIdentity"], 1)

    def test_they_expire(self):
        self.aws.control("faults", {"credentialSeconds": 0})
        keys = self.aws.assume_role()
        self.refuses("RequestExpired", self.aws.client("ec2", keys).describe_subnets)
        self.refuses("ExpiredToken", self.aws.client("iam", keys).list_instance_profiles)
        self.refuses("ExpiredTokenException", self.aws.client("ssm", keys).get_parameter, Name=AL2023)
        expired = self.aws.control("state")["expiredCalls"]
        self.assertEqual(expired, {"DescribeSubnets": 1, "GetParameter": 1, "ListInstanceProfiles": 1})


if __name__ == "__main__":
    unittest.main()
