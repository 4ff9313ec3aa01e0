"""Instances that pass through every state, send events, and can be forgotten; and an API that lags and throttles."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ..clock import Clock, rfc3339
from ..token_bucket import TokenBucket
from ..web import Response
from .ec2_reply import bulk
from .events import Event, Events
from .health import Health
from .instance import Instance
from .protocol import AwsCall, AwsError, Markup, xml

MAX_FILTER_VALUES = 200
PAGE_SIZE = 150
# What EC2 allows an account in a region, for each action that only reads.
CALLS_A_SECOND, BURST = 20, 100
# Each filter, and the attribute of an Instance that it matches.
FILTERS = {"instance-id": "id", "private-ip-address": "private_ip", "tag:Name": "name_tag"}


class Ec2:
    def __init__(self, clock: Clock, events: Events) -> None:
        self.clock, self.events = clock, events
        self.instances: dict[str, Instance] = {}
        # How many seconds the API is behind the events.
        self.lag = 0.0
        # Each is called before an instance enters a state.
        self.before_each_state: list[Callable[[Instance, str], None]] = []
        self.health = Health(clock, self.enter)
        self.disrupted_zones: set[str] = set()
        self._limits: dict[object, TokenBucket] = defaultdict(lambda: TokenBucket(clock, CALLS_A_SECOND, BURST))

    def launch(self, account: str, region: str, **fields: Any) -> Instance:
        instance = Instance(account, region, self.clock.now() - 3600, **fields)
        self.instances[instance.id] = instance
        return instance

    def event(self, instance: Instance, state: str) -> Event:
        """Builds a state-change event, true or not, without sending it."""
        kind, detail = "EC2 Instance State-change Notification", {"instance-id": instance.id, "state": state}
        return self.events.make(instance.account, instance.region, "aws.ec2", kind, detail)

    def enter(self, instance: Instance, *states: str) -> None:
        instance.stale = (self._shown_state(instance), self.clock.now() + self.lag)
        for state in states:
            for listener in self.before_each_state:
                listener(instance, state)
            instance.state = state
            if state == "pending":
                instance.launched, instance.hung_at = self.clock.now(), None
            self.events.put(self.event(instance, state))

    def spot_warning(self, instance: Instance) -> Event:
        kind = "EC2 Spot Instance Interruption Warning"
        detail = {"instance-id": instance.id, "instance-action": "terminate"}
        return self.events.make(instance.account, instance.region, "aws.ec2", kind, detail)

    def rebalance_recommendation(self, instance: Instance) -> Event:
        kind, detail = "EC2 Instance Rebalance Recommendation", {"instance-id": instance.id}
        return self.events.make(instance.account, instance.region, "aws.ec2", kind, detail)

    def handle(self, call: AwsCall) -> Response:
        if not self._limits[call.account, call.region, call.action].take():
            raise AwsError(503, "RequestLimitExceeded", "Request limit exceeded.")
        if call.arguments.get("Filter.1.Name") == "event.code":
            codes, known = (
                _values(call, "Filter.1.Value."),
                [it for it in self.instances.values() if self._is_known(it, call)],
            )
            return self.health.handle(call, [it for it in known if codes & {event.code for event in it.scheduled}])
        if call.action != "DescribeInstances":
            return self.health.handle(call, self._by_id(call))
        shown = self._by_id(call) if "InstanceId.1" in call.arguments else self._by_filter(call)
        start = int(call.arguments.get("NextToken", 0))
        page = [{"instancesSet": [self._describe(instance)]} for instance in shown[start : start + PAGE_SIZE]]
        more = {"nextToken": start + PAGE_SIZE} if start + PAGE_SIZE < len(shown) else {}
        return call.xml({"reservationSet": page, **more})

    def _by_id(self, call: AwsCall) -> list[Instance]:
        ids = _values(call, "InstanceId")
        found = {each: self.instances[each] for each in ids if self._is_known(self.instances.get(each), call)}
        if any(instance.zone in self.disrupted_zones for instance in found.values()):
            raise AwsError(500, "InternalError", "An internal error has occurred")
        if unknown := ", ".join(sorted(ids - found.keys())):
            raise AwsError(400, "InvalidInstanceID.NotFound", f"The instance IDs '{unknown}' do not exist")
        return [found[each] for each in sorted(found)]

    def _by_filter(self, call: AwsCall) -> list[Instance]:
        values, attribute = _values(call, "Filter.1.Value."), FILTERS.get(call.arguments.get("Filter.1.Name", ""))
        if not attribute or not 0 < len(values) <= MAX_FILTER_VALUES:
            raise AwsError(400, "InvalidParameterValue", f"the lab takes one of {list(FILTERS)}, with 1 to 200 values")
        # AWS doesn't say whether a filter on IDs counts as naming them, so here it doesn't.
        if any(zone.startswith(call.region) for zone in self.disrupted_zones):
            raise AwsError(500, "InternalError", "An internal error has occurred")
        candidates = map(self.instances.get, sorted(values)) if attribute == "id" else list(self.instances.values())
        return [
            instance
            for instance in candidates
            if instance
            and getattr(instance, attribute) in values
            and self._is_known(instance, call)
            and (not instance.managed or call.arguments.get("IncludeManagedResources") == "true")
        ]

    def _is_known(self, instance: Instance | None, call: AwsCall) -> bool:
        return bool(instance and instance.known and (instance.account, instance.region) == (call.account, call.region))

    def _shown_state(self, instance: Instance) -> str:
        state, until = instance.stale
        return state if self.clock.now() < until else instance.state

    def _describe(self, instance: Instance) -> Markup:
        fields = {
            "instanceId": instance.id,
            "instanceState": {"name": self._shown_state(instance)},
            "launchTime": rfc3339(instance.launched),
            "hibernationOptions": {"configured": str(instance.can_hibernate).lower()},
            "maintenanceOptions": {"autoRecovery": instance.auto_recovery},
            "placement": {"availabilityZone": instance.zone},
            "instanceType": instance.instance_type,
            "rootDeviceType": "ebs",
            "operator": {"managed": str(instance.managed).lower()},
            "tagSet": [{"key": key, "value": value} for key, value in instance.tags.items()],
            **({"privateIpAddress": instance.private_ip} if instance.private_ip else {}),
            **({"instanceLifecycle": "spot"} if instance.is_spot else {}),
        }
        return Markup(xml(fields) + bulk())


def _values(call: AwsCall, prefix: str) -> set[str]:
    return {value for key, value in call.arguments.items() if key.startswith(prefix)}
