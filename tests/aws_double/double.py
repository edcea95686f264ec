"""The path of every AWS call: credentials, faults, client tokens, the policy, the limits, then its handler or moto."""

import random
import threading
import time
from collections import Counter

import limits
from account import Account
from catalog import Catalog
from credentials import Credentials
from faults import Faults, Throttled
from fleet import Fleets, check_spot_tags
from images import Images
from instances import Instances
from listing import PAGED, Pager
from placement import PlacementGroups
from policy import Policy
from reservations import Reservations
from status import Statuses
from subnets import Subnets
from templates import Templates
from wire import AwsError, Denial, Violation
from zonal_shift import ZonalShift


class Double:
    def __init__(self, cluster, seed, oldest_policy, needs_credentials):
        # moto is not safe for threads, so one lock serialises everything. Long polls wait on it for messages.
        self.lock = threading.Condition()
        self.rng = random.Random(seed)
        self.faults = Faults()
        self.account = Account(cluster)
        self.subnets = Subnets(self.account)
        self.catalog = Catalog(self.subnets.zone_ids)
        self.images = Images(cluster.version)
        self.instances = Instances(self.account, self.faults)
        self.reservations = Reservations(self.instances, self.subnets.zone_ids)
        self.placement_groups = PlacementGroups()
        self.statuses = Statuses(self.instances)
        self.zonal_shift = ZonalShift(cluster, self.subnets.zone_ids)
        self.templates = Templates(self.account, self.faults)
        self.policy = Policy(self.account, self.faults, self.instances, self.templates, oldest_policy)
        self.credentials = Credentials(self.faults, needs_credentials)
        self.pager = Pager(self.faults)
        self.replies_by_token = {}
        self.calls, self.failed_calls, self.throttled_calls = Counter(), Counter(), Counter()
        self.denied_calls, self.dry_runs = [], []
        self.violations, self.kubelet_errors, self.internal_errors = [], [], []
        self.handlers = {
            "AssumeRoleWithWebIdentity": self.credentials.assume_role_with_web_identity,
            "CreateFleet": Fleets(self, random.Random(seed)).create_fleet,
            "CreateLaunchTemplate": self.templates.create_launch_template,
            "CreateTags": self.instances.create_tags,
            "DeleteLaunchTemplate": self.templates.delete_launch_template,
            "DescribeCapacityReservations": self.reservations.describe_capacity_reservations,
            "DescribeCluster": self._describe_cluster,
            "DescribeInstanceStatus": self.statuses.describe_instance_status,
            "DescribeInstanceTypeOfferings": self.catalog.describe_instance_type_offerings,
            "DescribeInstanceTypes": self.catalog.describe_instance_types,
            "DescribeInstances": self.instances.describe_instances,
            "DescribeLaunchTemplates": self.templates.describe_launch_templates,
            "DescribePlacementGroups": self.placement_groups.describe_placement_groups,
            "DescribeSpotPriceHistory": self.catalog.describe_spot_price_history,
            "DescribeSubnets": self.subnets.describe_subnets,
            "GetCallerIdentity": self.credentials.get_caller_identity,
            "GetManagedResource": self.zonal_shift.get_managed_resource,
            "GetParameter": self.images.get_parameter,
            "GetProducts": self.catalog.get_products,
            "ListInstanceProfiles": self._list_instance_profiles,
            "ReceiveMessage": self._receive_message,
            "RunInstances": self._run_instances,
            "TerminateInstances": self.instances.terminate_instances,
        }

    def serve(self, call):
        with self.lock:
            self.reservations.settle()
            self.calls[call.action + ("(DryRun)" if call.dry_run else "")] += 1
            if call.dry_run:
                types, subnets = self.templates.named_by(call.params)
                self.dry_runs.append({"action": call.action, "instanceTypes": types, "subnets": subnets})
            self.credentials.check(call)
            replay = (call.action, call.params.get("ClientToken")) in self.replies_by_token
            failure, takes_effect = self.faults.failure(call, self.rng, replay)
            if failure is None:
                return self._execute_and_record(call)
            self.failed_calls[call.action] += 1
            if isinstance(failure, Throttled):
                self.throttled_calls[call.action] += 1
            try:
                if takes_effect:
                    self._execute_and_record(call)
            except AwsError:
                raise failure from None
            raise failure

    def record(self, action, error):
        entries = self.denied_calls if isinstance(error, Denial) else self.violations
        entries.append({"action": action, "code": error.code, "message": error.message})

    def _execute_and_record(self, call):
        try:
            return self._execute_once(call)
        except (Denial, Violation) as error:
            self.record(call.action, error)
            raise

    def _execute_once(self, call):
        """Any 200 reply uses up a client token, even one that launched nothing."""
        token = call.params.get("ClientToken")
        if token is None or call.dry_run:
            return self._execute(call)
        key = (call.action, token)
        if key not in self.replies_by_token:
            reply = self._execute(call)
            self.replies_by_token[key] = (call.params, reply)
            return reply
        params, reply = self.replies_by_token[key]
        if params != call.params:
            raise AwsError("IdempotentParameterMismatch", "The client token was used with different parameters.")
        if self.faults.replay_error and call.action == "CreateFleet":
            error = {"ErrorCode": self.faults.replay_error, "ErrorMessage": "Injected by the test double."}
            return {"FleetId": reply["FleetId"], "Errors": [error], "Instances": [{"Lifecycle": "on-demand"}]}
        return {"FleetId": reply["FleetId"]} if self.faults.empty_replays and call.action == "CreateFleet" else reply

    def _execute(self, call):
        self.policy.check(call)
        limits.check(call)
        if call.action == "RunInstances":
            self._check_market(call.params)
        if call.dry_run:
            raise AwsError("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)

        def forward(params):
            return self.account.call(call.service, call.action, **params)

        handler = self.handlers.get(call.action, forward)
        return self.pager.page(call, handler) if call.action in PAGED else handler(call.params)

    def _check_market(self, params):
        data = self.templates.find(params["LaunchTemplate"]).data if "LaunchTemplate" in params else {}
        check_spot_tags((data | params).get("InstanceMarketOptions", {}).get("MarketType"), data, params)

    def _describe_cluster(self, params):
        cluster = self.account.cluster
        reply = self.account.call("eks", "DescribeCluster", **params)
        certificate = {"data": cluster.encoded_certificate}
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
