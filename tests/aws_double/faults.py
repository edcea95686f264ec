"""The faults that a test has asked for, and their effect on each call."""

import random
import re
from dataclasses import dataclass, field

import catalog
from account import ZONES, one_of
from rates import Ec2Rates, RateLimit
from wire import PROTOCOLS, AwsError

THROTTLES = {"ec2": ("RequestLimitExceeded", 503), "iam": ("Throttling", 400)}
STATUSES = {
    "AccessDenied": 403,
    "AuthFailure": 401,
    "InternalError": 500,
    "RequestLimitExceeded": 503,
    "ServiceUnavailable": 503,
    "UnauthorizedOperation": 403,
    "Unavailable": 503,
}
PICKS = ("notFirst", "cheapest", "dearest")


def keywords(body):
    """Keyword arguments from a JSON object's camelCase keys. A misspelt key fails the test instead of doing nothing."""
    return {re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), key): value for key, value in body.items()}


def build(kind, body):
    return kind(**keywords(body))


@dataclass
class Shortage:
    instance_type: str | None = None
    zone: str | None = None
    capacity_type: str | None = None
    code: str = "InsufficientInstanceCapacity"
    remaining: int = 0

    def covers(self, *offering):
        wanted = (self.instance_type, self.zone, self.capacity_type)
        return all(want in (None, have) for want, have in zip(wanted, offering, strict=True))


@dataclass
class InjectedError:
    action: str
    code: str
    message: str = "Injected by the test double."
    status: int | None = None
    inside_reply: bool = False
    lose_reply: bool = False
    capacity_type: str | None = None
    dry_runs: bool = False
    count: int | None = None

    def applies_to(self, call):
        capacity_type = call.params.get("TargetCapacitySpecification", {}).get("DefaultTargetCapacityType")
        return (
            self.action in ("*", call.action)
            and self.capacity_type in (None, capacity_type)
            and (self.dry_runs or not call.dry_run)
            and self.count != 0
        )


class Throttled(AwsError):
    """A bucket was empty."""


class LostReply(Exception):
    """The call took effect, and the connection closes without a word."""


@dataclass
class Faults:
    shortages: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    failure_rate: float = 0
    rate_limit: RateLimit | None = None
    ec2_rates: Ec2Rates | None = None
    outages: list = field(default_factory=list)
    denied: list = field(default_factory=list)
    denied_types: list = field(default_factory=list)
    empty_replays: bool = False
    replay_error: str | None = None
    vague_errors: bool = False
    credential_seconds: float = 3600
    visibility_delay_seconds: float = 0
    template_delay_seconds: float = 0
    profile_delay_seconds: float = 0
    shutdown_seconds: float = 0
    disrupted_zones: list = field(default_factory=list)
    silent_zones: list = field(default_factory=list)
    page_size: int = 20
    empty_first_page: bool = False
    pick: str = "notFirst"
    never_join: bool = False
    join_delay_seconds: float = 0
    memory_overhead_percent: float = 7.5

    def update(self, settings):
        """Replaces the settings that are named and keeps the others."""
        given = Faults(**settings)
        given.shortages = [build(Shortage, entry) for entry in given.shortages]
        given.errors = [build(InjectedError, {"code": "InternalError"} | entry) for entry in given.errors]
        given.rate_limit = given.rate_limit and build(RateLimit, given.rate_limit)
        given.ec2_rates = Ec2Rates() if given.ec2_rates else None
        if given.pick not in PICKS or given.page_size < 1:
            raise ValueError(f"pick must be one of {PICKS}, and pageSize at least 1")
        for zone in given.disrupted_zones + given.silent_zones:
            one_of("a disrupted zone", zone, ZONES)
        for service in given.outages:
            one_of("an outage", service, PROTOCOLS)
        for name in given.denied_types:
            one_of("a denied type", name, catalog.TYPES)
        if not isinstance(given.denied, list):
            raise TypeError("denied must be a list")
        for name in settings:
            setattr(self, name, getattr(given, name))

    def take_error(self, call, inside_reply):
        """The first injected error that applies to this call, counted as used."""
        rule = next((rule for rule in self.errors if rule.inside_reply == inside_reply and rule.applies_to(call)), None)
        if rule and rule.count:
            rule.count -= 1
        return rule

    def failure(self, call, rng: random.Random, replay):
        """The exception that this call ends in, if any, and whether the call takes effect first."""
        code, status = THROTTLES.get(call.service, ("ThrottlingException", 400))
        throttled = AwsError(code, "Request limit exceeded.", status)
        if call.service in self.outages:
            suffix = "Exception" if call.service in ("arc-zonal-shift", "eks", "pricing") else ""
            return AwsError(f"ServiceUnavailable{suffix}", "The service is unavailable.", 503), False
        over_own = self.rate_limit and not self.rate_limit.admits(call)
        if over_own or (self.ec2_rates and not self.ec2_rates.admits(call, replay)):
            return Throttled(code, throttled.message, status), False
        if rule := self.take_error(call, inside_reply=False):
            if rule.lose_reply:
                return LostReply(), True
            return AwsError(rule.code, rule.message, rule.status or STATUSES.get(rule.code, 400)), False
        if rng.random() < self.failure_rate:
            internal = AwsError("InternalError", "An internal error has occurred.", 500)
            return rng.choice([(throttled, False), (internal, False), (internal, True), (LostReply(), True)])
        return None, False
