"""The control API under /_double/, through which a test looks at the account and disturbs it."""

import json
from dataclasses import dataclass, field
from datetime import timedelta

import catalog
from account import tag_dict
from faults import build
from instances import profile_name, security_group_ids


@dataclass
class Launch:
    tags: dict = field(default_factory=dict)
    instance_type: str = "m5.large"
    zone: str = "us-east-1a"
    capacity_type: str = "on-demand"
    age_seconds: float = 0


def instance_state(instance):
    return {
        "id": instance.id,
        "providerId": instance.provider_id,
        "instanceType": instance.type,
        "vcpus": catalog.vcpus(instance.type),
        "zone": instance.zone,
        "subnetId": instance.description["SubnetId"],
        "capacityType": instance.capacity_type,
        "imageId": instance.image.id,
        "imageName": instance.image.name,
        "securityGroups": security_group_ids(instance.template),
        "instanceProfile": profile_name(instance.template),
        "tags": instance.tags,
        "state": instance.state,
        "launchedAt": instance.launched_at,
        "terminatedAt": instance.terminated_at,
        "userData": instance.user_data,
        "nodeName": instance.node_name,
    }


def profile_state(profile):
    return {
        "name": profile["InstanceProfileName"],
        "path": profile["Path"],
        "roles": [role["RoleName"] for role in profile["Roles"]],
        "tags": tag_dict(profile.get("Tags")),
    }


def state(double, _):
    account = double.account
    counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    queue = account.call("sqs", "GetQueueAttributes", QueueUrl=account.queue_url, AttributeNames=counts)
    templates = double.templates.by_name.values()
    return {
        "instances": [instance_state(instance) for instance in double.instances.by_id.values()],
        "launchTemplates": [{"id": t.id, "name": t.name, "tags": t.tags, "data": t.data} for t in templates],
        "instanceProfiles": [profile_state(p) for p in account.call("iam", "ListInstanceProfiles")["InstanceProfiles"]],
        "queuedMessages": sum(int(count) for count in queue["Attributes"].values()),
        "calls": double.calls,
        "failedCalls": double.failed_calls,
        "policyViolations": double.violations,
        "kubeletErrors": double.kubelet_errors,
        "internalErrors": double.internal_errors,
        "peaks": double.instances.peaks,
    }


def set_faults(double, body):
    double.faults.update(body)
    return {}


def release_images(double, _):
    double.images.release()
    newest = [image for image in double.images.by_id.values() if image.release == double.images.releases - 1]
    return {"versions": {image.family: image.version for image in newest}, "images": {i.name: i.id for i in newest}}


def send_message(double, body):
    text = body["body"] if isinstance(body["body"], str) else json.dumps(body["body"])
    double.account.call("sqs", "SendMessage", QueueUrl=double.account.queue_url, MessageBody=text)
    double.lock.notify_all()
    return {}


def launch(double, body):
    spec = build(Launch, body)
    architectures = catalog.TYPES[spec.instance_type]["ProcessorInfo"]["SupportedArchitectures"]
    image = next(image for image in double.images.by_id.values() if image.arch in architectures)
    subnet = double.account.cluster_subnets[spec.zone]
    instance = double.instances.launch(
        spec.instance_type, subnet, image, spec.capacity_type, spec.tags, {}, joins=False
    )
    instance.launched_at -= spec.age_seconds
    instance.visible_at -= spec.age_seconds
    instance.description["LaunchTime"] -= timedelta(seconds=spec.age_seconds)
    return instance_state(instance)


def terminate(double, body):
    instance = double.instances.by_id[body["id"]]
    double.instances.terminate(instance)
    return instance_state(instance)


ROUTES = {
    ("GET", "/_double/state"): state,
    ("POST", "/_double/faults"): set_faults,
    ("POST", "/_double/ami-release"): release_images,
    ("POST", "/_double/message"): send_message,
    ("POST", "/_double/launch"): launch,
    ("POST", "/_double/terminate"): terminate,
}


def serve(double, method, path, body):
    """The status and the JSON text of the reply."""
    if (method, path) not in ROUTES:
        return 404, json.dumps({"error": f"no route for {method} {path}"})
    try:
        with double.lock:
            return 200, json.dumps(ROUTES[method, path](double, json.loads(body or "{}")), sort_keys=True)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return 400, json.dumps({"error": repr(error)})
