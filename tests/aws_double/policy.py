"""Karpenter's stock IAM policy for the controller, and the denials that a test adds. moto enforces neither."""

from account import CLUSTER_NAME_TAG, NODE_ROLE, NODECLASS_TAG, NODEPOOL_TAG, REGION, tag_dict, tags_for
from credentials import CALLER_ARN
from instances import profile_name
from reservations import target_id
from wire import Denial, Violation

EC2_READS = (
    "CapacityReservations",
    "Images",
    "InstanceStatus",
    "InstanceTypeOfferings",
    "InstanceTypes",
    "Instances",
    "LaunchTemplates",
    "PlacementGroups",
    "SecurityGroups",
    "SpotPriceHistory",
    "Subnets",
)
UNCONDITIONAL = {f"ec2:Describe{noun}" for noun in EC2_READS} | {
    "eks:DescribeCluster",
    "iam:GetInstanceProfile",
    "iam:ListInstanceProfiles",
    "pricing:GetProducts",
    "sqs:DeleteMessage",
    "sqs:GetQueueUrl",
    "sqs:ReceiveMessage",
    # These two need no permission.
    "sts:AssumeRoleWithWebIdentity",
    "sts:GetCallerIdentity",
}
# The actions that Karpenter 1.0's policy lacks.
ADDED_LATER = {
    "arc-zonal-shift:GetManagedResource",
    "ec2:DescribeCapacityReservations",
    "ec2:DescribeInstanceStatus",
    "ec2:DescribePlacementGroups",
    "iam:ListInstanceProfiles",
}
ERROR_CODES = {"ec2": "UnauthorizedOperation", "iam": "AccessDenied", "sts": "AccessDenied"}
TAGS_AFTER_LAUNCH = {"Name", "karpenter.sh/nodeclaim", CLUSTER_NAME_TAG}
# The access key id of a person at a terminal, whom the controller's policy does not bind.
OPERATOR_KEY = "operator"
ANY = object()


class Denied(Exception):
    pass


def require(tags, wanted, subject):
    for key, value in wanted.items():
        if key not in tags or value not in (ANY, tags[key]):
            raise Denied(f"{subject} lacks the tag {key}" + ("" if value is ANY else f"={value}"))


def refusal(kind, call, why):
    message = f"User: {CALLER_ARN} is not authorized to perform: {call.service}:{call.action} {why}"
    return kind(ERROR_CODES.get(call.service, "AccessDeniedException"), message, 403)


class Policy:
    def __init__(self, account, faults, instances, templates, oldest):
        self.faults, self.oldest = faults, oldest
        self.account, self.instances, self.templates = account, instances, templates
        cluster = account.cluster
        self.owned = {cluster.ownership_tag: "owned", NODEPOOL_TAG: ANY}
        self.new_resource = self.owned | {CLUSTER_NAME_TAG: cluster.name}
        self.owned_profile = {
            cluster.ownership_tag: "owned",
            "topology.kubernetes.io/region": REGION,
            NODECLASS_TAG: ANY,
        }
        self.new_profile = self.owned_profile | {CLUSTER_NAME_TAG: cluster.name}
        self.conditions = {
            "arc-zonal-shift:GetManagedResource": self._get_managed_resource,
            "ec2:CreateFleet": self._create_fleet,
            "ec2:CreateLaunchTemplate": self._create_launch_template,
            "ec2:CreateTags": self._create_tags,
            "ec2:DeleteLaunchTemplate": self._delete_launch_template,
            "ec2:RunInstances": self._run_instances,
            "ec2:TerminateInstances": lambda params: self._owns(params.get("InstanceIds", [])),
            "iam:AddRoleToInstanceProfile": self._add_role,
            "iam:CreateInstanceProfile": self._tag_profile,
            "iam:DeleteInstanceProfile": self._owns_profile,
            "iam:RemoveRoleFromInstanceProfile": self._owns_profile,
            "iam:TagInstanceProfile": self._tag_profile,
            "ssm:GetParameter": self._get_parameter,
        }

    def check(self, call):
        if call.signer[0] == OPERATOR_KEY:
            return
        action = f"{call.service}:{call.action}"
        if call.action in self.faults.denied or action in self.faults.denied:
            raise refusal(Denial, call, "because no identity-based policy allows the action")
        try:
            if action not in UNCONDITIONAL | self.conditions.keys() or (self.oldest and action in ADDED_LATER):
                raise Denied("no identity-based policy allows the action")
            if action in self.conditions:
                self.conditions[action](call.params)
        except Denied as why:
            raise refusal(Denial if self.oldest and call.is_read else Violation, call, f"because {why}") from why
        launches = self.faults.denied_types and call.action in ("CreateFleet", "RunInstances")
        if launches and set(self.templates.named_by(call.params)[0]) & set(self.faults.denied_types):
            raise refusal(Denial, call, "with an explicit deny in a service control policy")

    def _get_managed_resource(self, params):
        if params["resourceIdentifier"] != self.account.cluster.arn:
            raise Denied(f"only {self.account.cluster.arn} may be read")

    def _create_launch_template(self, params):
        require(tags_for("launch-template", params), self.new_resource, "the launch template")

    def _delete_launch_template(self, params):
        require(self.templates.find(params).tags, self.owned, "the launch template")

    def _create_fleet(self, params):
        require(tags_for("fleet", params), self.new_resource, "the fleet")
        spot = params.get("TargetCapacitySpecification", {}).get("DefaultTargetCapacityType") == "spot"
        for config in params.get("LaunchTemplateConfigs", []):
            self._launch(params, config.get("LaunchTemplateSpecification", {}), spot)

    def _run_instances(self, params):
        self._launch(
            params,
            params.get("LaunchTemplate"),
            spot=params.get("InstanceMarketOptions", {}).get("MarketType") == "spot",
        )

    def _launch(self, params, reference, spot):
        data = {}
        if reference is not None:
            template = self.templates.find(reference)
            require(template.tags, self.owned, "the launch template")
            data = template.data
        if self.oldest and target_id(data | params):
            raise Denied("no statement covers capacity reservations")
        if self.oldest and (data | params).get("Placement", {}).keys() & {"GroupId", "GroupName"}:
            raise Denied("no statement covers placement groups")
        for kind in ("instance", "volume", "network-interface", *(["spot-instances-request"] if spot else [])):
            require(tags_for(kind, data, params), self.new_resource, f"the {kind}")
        profile = self.account.profile(profile_name(data | params))
        for role in profile["Roles"] if profile else []:
            self._pass_role(role["RoleName"])

    def _create_tags(self, params):
        tags = tag_dict(params.get("Tags"))
        if others := sorted(tags.keys() - TAGS_AFTER_LAUNCH):
            raise Denied(f"these tags may be set only at launch: {', '.join(others)}")
        if tags.get(CLUSTER_NAME_TAG, self.account.cluster.name) != self.account.cluster.name:
            raise Denied(f"{CLUSTER_NAME_TAG} names another cluster")
        if not all(resource.startswith("i-") for resource in params.get("Resources", [])):
            raise Denied("only instances may be tagged after their creation")
        self._owns(params.get("Resources", []))

    def _owns(self, instance_ids):
        for instance_id in instance_ids:
            if instance := self.instances.by_id.get(instance_id):
                require(instance.tags, self.owned, instance_id)

    def _tag_profile(self, params):
        require(tag_dict(params.get("Tags")), self.new_profile, "the request")

    def _owns_profile(self, params):
        if profile := self.account.profile(params.get("InstanceProfileName", "")):
            require(tag_dict(profile.get("Tags")), self.owned_profile, "the instance profile")

    def _add_role(self, params):
        self._owns_profile(params)
        self._pass_role(params.get("RoleName"))

    @staticmethod
    def _pass_role(name):
        if name != NODE_ROLE:
            raise Denied(f"iam:PassRole covers {NODE_ROLE} only, not {name}")

    @staticmethod
    def _get_parameter(params):
        if not params.get("Name", "").startswith("/aws/service/"):
            raise Denied("only parameters under /aws/service/ may be read")
