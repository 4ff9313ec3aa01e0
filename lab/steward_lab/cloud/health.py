"""Machines that hang, the status checks that are slow to report that, and the calls that stop or terminate them.

The default times are from one outside measurement of a hung kernel. For a dead host, nothing is known."""

import math
import threading
from collections.abc import Callable

from ..clock import Clock, rfc3339
from ..web import Response
from .instance import Instance
from .protocol import AwsCall, AwsError

IMPAIRED_AFTER, QUICK_STOP_SECONDS, SLOW_STOP_SECONDS = 255, 11, 250
MAX_STATUS_IDS = 100
CHECKS = ("instance", "system", "attachedEbs")
# For each way to hang, the status checks that fail. A dead host fails the instance check too.
FAILED_CHECKS: dict[str | None, set[str]] = {
    None: set(),
    "instance": {"instance"},
    "system": {"instance", "system"},
    "attachedEbs": {"attachedEbs"},
}
# For each action: the transitional state, the final state, and the protection that forbids it.
SHUTDOWN_ACTIONS = {
    "StopInstances": ("stopping", "stopped", "disableApiStop"),
    "TerminateInstances": ("shutting-down", "terminated", "disableApiTermination"),
}


class Health:
    def __init__(self, clock: Clock, enter: Callable[[Instance, str], None]) -> None:
        self._clock, self._enter = clock, enter
        self.impaired_after: float = IMPAIRED_AFTER
        # With SkipOsShutdown, and without. At infinity an instance stays in its transitional state.
        self.quick_stop_seconds: float = QUICK_STOP_SECONDS
        self.slow_stop_seconds: float = SLOW_STOP_SECONDS

    def hang(self, instance: Instance, failing_check: str | None = "instance", seconds_ago: float = 0) -> None:
        """With no failing check, only its kubelet has died."""
        instance.hung_at, instance.failing_check = self._clock.now() - seconds_ago, failing_check

    def stop_or_terminate(self, instance: Instance, action: str, skips_os_shutdown: bool) -> None:
        """`Force` makes no difference: EC2 still waits for a hung system to shut down."""
        going, gone, protection = SHUTDOWN_ACTIONS[action]
        if protection in instance.protections or instance.managed:
            raise AwsError(400, "OperationNotPermitted", f"The instance '{instance.id}' may not be {gone}.")
        if instance.is_spot and gone == "stopped":
            raise AwsError(400, "UnsupportedOperation", "You can't stop a one-time Spot Instance.")
        if instance.state != "running":
            return
        self._enter(instance, going)
        seconds = self.quick_stop_seconds if skips_os_shutdown else self.slow_stop_seconds
        if seconds < math.inf:
            timer = threading.Timer(seconds, self._enter, [instance, gone])
            timer.daemon = True
            timer.start()

    def handle(self, call: AwsCall, instances: list[Instance]) -> Response:
        if call.action == "DescribeInstanceStatus":
            if f"InstanceId.{MAX_STATUS_IDS + 1}" in call.arguments:
                raise AwsError(400, "InvalidRequest", f"{len(instances)} IDs are over the limit of {MAX_STATUS_IDS}")
            lists_all = call.arguments.get("IncludeAllInstances") == "true"
            shown = [instance for instance in instances if lists_all or instance.state == "running"]
            return call.xml({"instanceStatusSet": [self._status(instance) for instance in shown]})
        [instance] = instances
        if call.action == "DescribeInstanceAttribute":
            name = call.arguments["Attribute"]
            return call.xml({"instanceId": instance.id, name: {"value": str(name in instance.protections).lower()}})
        self.stop_or_terminate(instance, call.action, call.arguments.get("SkipOsShutdown") == "true")
        return call.xml({"instancesSet": [{"instanceId": instance.id, "currentState": {"name": instance.state}}]})

    def _status(self, instance: Instance) -> dict[str, object]:
        shows = instance.hung_at is not None and self._clock.now() >= instance.hung_at + self.impaired_after
        failed = FAILED_CHECKS[instance.failing_check if shows else None]
        if instance.has_stalled_volume:
            failed = failed | {"attachedEbs"}
        usual = "ok" if instance.state == "running" else "not-applicable"
        checks = {f"{it}Status": {"status": "impaired" if it in failed else usual} for it in CHECKS}
        events = [
            {"code": it.code, "description": it.description, "notBefore": rfc3339(it.not_before)}
            for it in instance.scheduled
        ]
        return {"instanceId": instance.id, "instanceState": {"name": instance.state}, "eventsSet": events, **checks}
