"""The path of every AWS call: faults, client tokens, the policy, the limits, then its handler or moto."""

import base64
import random
import threading
import time
from collections import Counter

import catalog
import limits
from account import Account
from faults import Faults
from fleet import Fleets
from images import Images
from instances import Instances
from listing import PAGED, Pager
from policy import Policy
from templates import Templates
from wire import AwsError, Violation


class Double:
    def __init__(self, cluster, seed):
        # moto is not safe for threads, so one lock serialises everything. Long polls wait on it for messages.
        self.lock = threading.Condition()
        self.rng = random.Random(seed)
        self.faults = Faults()
        self.account = Account(cluster)
        self.images = Images(cluster.version)
        self.instances = Instances(self.account, self.faults)
        self.templates = Templates(self.account, self.faults)
        self.policy = Policy(self.account, self.instances, self.templates)
        self.pager = Pager(self.faults)
        self.replies_by_token = {}
        self.calls, self.failed_calls = Counter(), Counter()
        self.violations, self.kubelet_errors, self.internal_errors = [], [], []
        fleets = Fleets(self.account, self.faults, self.images, self.instances, self.templates, random.Random(seed))
        zone_ids = {
            subnet["AvailabilityZone"]: subnet["AvailabilityZoneId"] for subnet in self.account.subnets.values()
        }
        self.handlers = {
            "CreateFleet": fleets.create_fleet,
            "CreateLaunchTemplate": self.templates.create_launch_template,
            "CreateTags": self.instances.create_tags,
            "DeleteLaunchTemplate": self.templates.delete_launch_template,
            "DescribeCapacityReservations": lambda _: {"CapacityReservations": []},
            "DescribeCluster": self._describe_cluster,
            "DescribeInstanceStatus": lambda _: {"InstanceStatuses": []},
            "DescribeInstanceTypeOfferings": lambda params: catalog.describe_instance_type_offerings(params, zone_ids),
            "DescribeInstanceTypes": catalog.describe_instance_types,
            "DescribeInstances": self.instances.describe_instances,
            "DescribeLaunchTemplates": self.templates.describe_launch_templates,
            "DescribePlacementGroups": lambda _: {"PlacementGroups": []},
            "DescribeSpotPriceHistory": catalog.describe_spot_price_history,
            "GetParameter": self.images.get_parameter,
            "GetProducts": catalog.get_products,
            "ListInstanceProfiles": self._list_instance_profiles,
            "ReceiveMessage": self._receive_message,
            "RunInstances": self._run_instances,
            "TerminateInstances": self.instances.terminate_instances,
        }

    def serve(self, call):
        with self.lock:
            self.calls[call.action + ("(DryRun)" if call.dry_run else "")] += 1
            failure, takes_effect = self.faults.failure(call, self.rng)
            if failure is None:
                return self._execute_and_record(call)
            self.failed_calls[call.action] += 1
            try:
                if takes_effect:
                    self._execute_and_record(call)
            except AwsError:
                raise failure from None
            raise failure

    def _execute_and_record(self, call):
        try:
            return self._execute_once(call)
        except Violation as violation:
            self.violations.append({"action": call.action, "code": violation.code, "message": violation.message})
            raise

    def _execute_once(self, call):
        """Any 200 reply uses up a client token, even one that launched nothing."""
        token = call.params.get("ClientToken")
        if token is None or call.dry_run:
            return self._execute(call)
        key = (call.action, token)
        if key not in self.replies_by_token:
            self.replies_by_token[key] = (call.params, self._execute(call))
        params, reply = self.replies_by_token[key]
        if params != call.params:
            raise AwsError("IdempotentParameterMismatch", "The client token was used with different parameters.")
        return reply

    def _execute(self, call):
        self.policy.check(call)
        limits.check(call)
        if call.dry_run:
            raise AwsError("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)

        def forward(params):
            return self.account.call(call.service, call.action, **params)

        handler = self.handlers.get(call.action, forward)
        return self.pager.page(call, handler) if call.action in PAGED else handler(call.params)

    def _describe_cluster(self, params):
        cluster = self.account.cluster
        reply = self.account.call("eks", "DescribeCluster", **params)
        certificate = {"data": base64.b64encode(cluster.certificate.encode()).decode()}
        return {"cluster": reply["cluster"] | {"endpoint": cluster.endpoint, "certificateAuthority": certificate}}

    def _list_instance_profiles(self, params):
        """moto ignores PathPrefix, and AWS leaves the tags out of this listing."""
        profiles = self.account.call("iam", "ListInstanceProfiles")["InstanceProfiles"]
        found = [p | {"Tags": None} for p in profiles if p["Path"].startswith(params.get("PathPrefix", "/"))]
        return {"InstanceProfiles": found, "IsTruncated": False}

    def _receive_message(self, params):
        deadline = time.monotonic() + params.get("WaitTimeSeconds", 0)
        while True:
            reply = self.account.call("sqs", "ReceiveMessage", **params | {"WaitTimeSeconds": 0})
            remaining = deadline - time.monotonic()
            if reply.get("Messages") or remaining <= 0:
                return reply
            # Nothing announces a message whose visibility timeout has run out, so look again each second.
            self.lock.wait(min(remaining, 1))

    @staticmethod
    def _run_instances(_):
        raise Violation("UnsupportedOperation", "The double launches through CreateFleet only.")
