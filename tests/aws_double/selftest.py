"""Checks with boto3 that the double is as strict as its README says."""

import base64
import json
import os
import subprocess
import sys
import unittest
import urllib.request
import uuid
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError

OWNED = {"kubernetes.io/cluster/demo": "owned", "eks:eks-cluster-name": "demo", "karpenter.sh/nodepool": "general"}
AL2023 = "/aws/service/eks/optimized-ami/1.31/amazon-linux-2023/x86_64/standard/recommended/image_id"
CALM = {"errors": [], "shortages": [], "failureRate": 0, "rateLimit": None, "visibilityDelaySeconds": 0}


def tagged(*kinds, tags=OWNED):
    return [{"ResourceType": kind, "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]} for kind in kinds]


class Session:
    """A running double, and clients for it."""

    def __init__(self, *options):
        command = [sys.executable, Path(__file__).with_name("main.py"), "--cluster", "demo", *options]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.endpoint = json.loads(self.process.stdout.readline())["endpoint"]
        os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull)
        aws = boto3.Session("test", "test", region_name="us-east-1")
        config = Config(retries={"total_max_attempts": 1}, proxies={})
        self.ec2, self.eks, self.iam, self.pricing, self.sqs, self.ssm = (
            aws.client(name, endpoint_url=self.endpoint, config=config)
            for name in ("ec2", "eks", "iam", "pricing", "sqs", "ssm")
        )
        discovery = [{"Name": "tag:karpenter.sh/discovery", "Values": ["demo"]}]
        self.subnets = self.ec2.describe_subnets(Filters=discovery)["Subnets"]
        self.group = self.ec2.describe_security_groups(Filters=discovery)["SecurityGroups"][0]["GroupId"]

    def close(self):
        self.process.communicate(timeout=30)

    def control(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.endpoint}/_double/{path}", data) as reply:
            return json.load(reply)

    def image(self, parameter=AL2023):
        return self.ssm.get_parameter(Name=parameter)["Parameter"]["Value"]

    def fleet(self, user_data="", parameter=AL2023, types=("m5.large", "c5.large"), capacity_type="on-demand"):
        """The parameters of a correct CreateFleet call, with a new launch template."""
        name = f"karpenter.k8s.aws/{uuid.uuid4()}"
        spot = ["spot-instances-request"] if capacity_type == "spot" else []
        data = {
            "ImageId": self.image(parameter),
            "UserData": base64.b64encode(user_data.encode()).decode(),
            "IamInstanceProfile": {"Name": "node-profile"},
            "NetworkInterfaces": [{"DeviceIndex": 0, "Groups": [self.group]}],
            "TagSpecifications": tagged("network-interface", *spot),
        }
        self.ec2.create_launch_template(
            LaunchTemplateName=name, LaunchTemplateData=data, TagSpecifications=tagged("launch-template")
        )
        overrides = [
            {"InstanceType": kind, "SubnetId": subnet["SubnetId"], "AvailabilityZone": subnet["AvailabilityZone"]}
            for kind in types
            for subnet in self.subnets
        ]
        template = {"LaunchTemplateName": name, "Version": "$Latest"}
        return {
            "Type": "instant",
            "ClientToken": str(uuid.uuid4()),
            "TargetCapacitySpecification": {"TotalTargetCapacity": 1, "DefaultTargetCapacityType": capacity_type},
            "LaunchTemplateConfigs": [{"LaunchTemplateSpecification": template, "Overrides": overrides}],
            "TagSpecifications": tagged("fleet", "instance", "volume"),
        }


class DoubleTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.aws = Session()
        cls.addClassCleanup(cls.aws.close)
        cls.ec2 = cls.aws.ec2

    def tearDown(self):
        self.aws.control("faults", CALM)
        self.assertEqual(self.aws.control("state")["internalErrors"], [])

    def refuses(self, code, method, **params):
        with self.assertRaises(ClientError) as caught:
            method(**params)
        self.assertEqual(caught.exception.response["Error"]["Code"], code)

    def launch(self, request):
        return self.ec2.create_fleet(**request)["Instances"][0]["InstanceIds"][0]

    def test_listings_are_paged(self):
        pages = list(self.ec2.get_paginator("describe_instance_types").paginate())
        self.assertEqual([len(page["InstanceTypes"]) for page in pages], [20, 9])
        offerings = self.ec2.get_paginator("describe_instance_type_offerings").paginate(
            LocationType="availability-zone"
        )
        self.assertEqual(len(offerings.build_full_result()["InstanceTypeOfferings"]), 29 * 3 - 1)
        spot = self.ec2.get_paginator("describe_spot_price_history").paginate(ProductDescriptions=["Linux/UNIX"])
        self.assertEqual(len(spot.build_full_result()["SpotPriceHistory"]), 29 * 3 - 1 + 3)
        self.refuses("InvalidParameterValue", self.ec2.describe_instance_types, MaxResults=1000)

    def test_prices_follow_the_filters(self):
        wanted = {"instanceType": "m5.large", "operatingSystem": "Windows"}
        filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
        (product,) = self.aws.pricing.get_products(ServiceCode="AmazonEC2", Filters=filters)["PriceList"]
        self.assertIn('"USD": "0.1920000000"', product)

    def test_a_release_moves_the_alias(self):
        old = self.aws.image()
        self.aws.control("ami-release", {})
        (image,) = self.ec2.describe_images(ImageIds=[self.aws.image()], IncludeDeprecated=True)["Images"]
        self.assertEqual((image["Architecture"], image["Name"][-9:]), ("x86_64", "v20260102"))
        pinned = AL2023.replace("recommended", "amazon-eks-node-al2023-x86_64-standard-1.31-v20260101")
        self.assertEqual(self.aws.image(pinned), old)
        self.refuses("ParameterNotFound", self.aws.image, parameter=AL2023.replace("x86_64/standard", "arm64/neuron"))

    def test_an_instance_is_listed_with_what_its_template_gave_it(self):
        instance_id = self.launch(self.aws.fleet(capacity_type="spot"))
        filters = [{"Name": "instance-id", "Values": [instance_id]}, {"Name": "tag-key", "Values": ["karpenter.sh/*"]}]
        (instance,) = self.ec2.describe_instances(Filters=filters)["Reservations"][0]["Instances"]
        self.assertEqual(instance["SecurityGroups"][0]["GroupId"], self.aws.group)
        self.assertTrue(instance["IamInstanceProfile"]["Arn"].endswith("/node-profile"))
        self.assertEqual(instance["InstanceLifecycle"], "spot")
        absent = [{"Name": "tag-key", "Values": ["absent"]}, *filters]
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


if __name__ == "__main__":
    unittest.main()
