"""The control API under /_double/, through which a test looks at the account and disturbs it."""

import json

import catalog
import state
from account import one_of
from faults import keywords
from instances import Spec


def set_faults(double, **settings):
    double.faults.update(settings)


def release_images(double, age_seconds=0):
    double.images.release(age_seconds)
    newest = double.images.newest()
    return {"versions": {image.family: image.version for image in newest}, "images": {i.name: i.id for i in newest}}


def send_message(double, body):
    text = body if isinstance(body, str) else json.dumps(body)
    double.account.call("sqs", "SendMessage", QueueUrl=double.account.queue_url, MessageBody=text)
    double.lock.notify_all()


def launch(double, tags=(), instance_type="m5.large", zone="us-east-1a", capacity_type="on-demand", age_seconds=0):
    architectures = catalog.TYPES[instance_type]["ProcessorInfo"]["SupportedArchitectures"]
    image = next(image for image in double.images.newest() if image.arch in architectures)
    spec = Spec(instance_type, double.subnets.first_in[zone], image, capacity_type, {}, dict(tags))
    if spec.subnet.free < spec.addresses:
        raise ValueError(f"{spec.subnet.id} has no free address")
    instance = double.instances.launch(spec, joins=False)
    instance.launched_at -= age_seconds
    instance.visible_at -= age_seconds
    double.reservations.settle()
    return state.of_instance(instance)


def terminate(double, id, age_seconds=0):
    instance = double.instances.by_id[id]
    double.instances.terminate(instance)
    instance.terminated_at -= age_seconds
    instance.gone_at -= age_seconds
    return state.of_instance(instance)


def withdraw_type(double, instance_type):
    one_of("instanceType", instance_type, catalog.TYPES)
    double.catalog.listed.pop(instance_type, None)


# Each takes the double, and the keys of the body as keyword arguments.
ROUTES = {
    ("GET", "state"): state.of_double,
    ("POST", "ami-recall"): lambda double: double.images.recall(),
    ("POST", "ami-release"): release_images,
    ("POST", "faults"): set_faults,
    ("POST", "launch"): launch,
    ("POST", "message"): send_message,
    ("POST", "placement-group"): lambda double, **body: {"id": double.placement_groups.put(**body).id},
    ("POST", "reservation"): lambda double, **body: state.of_reservation(double.reservations.put(**body)),
    ("POST", "status"): lambda double, **body: double.statuses.put(**body),
    ("POST", "subnet"): lambda double, **body: state.of_subnet(double.subnets.put(**body)),
    ("POST", "terminate"): terminate,
    ("POST", "withdraw-type"): withdraw_type,
    ("POST", "zonal-shift"): lambda double, **body: double.zonal_shift.put(**body),
}


def serve(double, method, path, body):
    """The status and the JSON text of the reply."""
    route = ROUTES.get((method, path.removeprefix("/_double/")))
    if route is None:
        return 404, json.dumps({"error": f"no route for {method} {path}"})
    try:
        with double.lock:
            double.reservations.settle()
            return 200, json.dumps(route(double, **keywords(json.loads(body or "{}"))) or {}, sort_keys=True)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return 400, json.dumps({"error": repr(error)})
