"""Lifecycle hooks."""

import uuid
from collections import defaultdict
from dataclasses import dataclass

from ..template import Template
from ..web import Response
from .events import Event, Events
from .instance import Instance
from .protocol import AwsCall, AwsError, Markup, xml

# As in infra/cloudformation/drain-hook.yaml.
HEARTBEAT_TIMEOUT = 300


@dataclass
class Action:
    event: Event
    timeout: int
    # When it began, or had its last heartbeat.
    renewed: float
    # Until then, Auto Scaling's API does not know it.
    active_from: float
    heartbeats: int = 0
    # The result that a caller completed the action with. An action that times out has none.
    result: str | None = None

    def is_active(self, now: float) -> bool:
        return not self.result and self.active_from <= now < self.renewed + self.timeout


class AutoScaling:
    def __init__(self, events: Events) -> None:
        self.events = events
        self._actions: dict[str, Action] = {}
        self._is_group_deleted = False
        # The hooks that have been deployed, by their group's account, region and name.
        self.hooks: dict[tuple[str, str, str], list[dict[str, str]]] = defaultdict(list)

    def create_hooks(self, template: Template) -> None:
        for hook in template.resources("AWS::AutoScaling::LifecycleHook").values():
            self.hooks[template.account, template.region, hook["AutoScalingGroupName"]].append(hook)

    def add_launch_hook(self, beside: Instance, group: str, name: str, default_result: str) -> None:
        """For a group in that instance's account and region."""
        hook = {"LifecycleHookName": name, "LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"}
        self.hooks[beside.account, beside.region, group].append(hook | {"DefaultResult": default_result})

    def begin(
        self,
        instance: Instance,
        hook: str = "eks-steward-drain",
        destination: str = "EC2",
        token: str = "",
        timeout: int = HEARTBEAT_TIMEOUT,
        lag: int = 0,
    ) -> Action:
        """Holds an instance at a terminate hook, which the API knows after `lag` seconds. The event is not sent."""
        token, now = token or str(uuid.uuid4()), self.events.clock.now()
        detail = {"LifecycleActionToken": token, "LifecycleHookName": hook, "Destination": destination}
        event = self._event(instance, "EC2 Instance-terminate Lifecycle Action", detail)
        self._actions[token] = Action(event, timeout, renewed=now, active_from=now + lag)
        return self._actions[token]

    def delete_group(self) -> None:
        """As a forced delete does, whatever actions are waiting."""
        self._is_group_deleted = True

    def leave_warm_pool(self, instance: Instance) -> None:
        detail = {"Origin": "WarmPool", "Destination": "AutoScalingGroup"}
        self.events.put(self._event(instance, "EC2 Instance Launch Successful", detail))

    def _event(self, instance: Instance, kind: str, detail: dict[str, str]) -> Event:
        detail = {"AutoScalingGroupName": "workers", "EC2InstanceId": instance.id, **detail}
        return self.events.make(instance.account, instance.region, "aws.autoscaling", kind, detail)

    def handle(self, call: AwsCall) -> Response:
        if self._is_group_deleted:
            raise AwsError(400, "ValidationError", "AutoScalingGroup name not found - null")
        visible = {
            token: action
            for token, action in self._actions.items()
            if (action.event["account"], action.event["region"]) == (call.account, call.region)
        }
        if call.action == "DescribeLifecycleHooks" and "LifecycleHookNames.member.1" not in call.arguments:
            hooks = self.hooks[call.account, call.region, call.arguments["AutoScalingGroupName"]]
            return call.xml({"LifecycleHooks": Markup("".join(xml({"member": hook}) for hook in hooks))})
        if call.action == "DescribeLifecycleHooks":
            timeouts = {it.event["detail"]["LifecycleHookName"]: it.timeout for it in visible.values()}
            name = call.arguments["LifecycleHookNames.member.1"]
            found = {"member": {"HeartbeatTimeout": timeouts[name]}} if name in timeouts else {}
            return call.xml({"LifecycleHooks": found})

        action, now = visible.get(call.arguments["LifecycleActionToken"]), self.events.clock.now()
        if not action or not action.is_active(now):
            raise AwsError(400, "ValidationError", "No active Lifecycle Action found with this token")
        if call.action == "CompleteLifecycleAction":
            action.result = call.arguments["LifecycleActionResult"]
        else:
            action.heartbeats, action.renewed = action.heartbeats + 1, now
        return call.xml({})
