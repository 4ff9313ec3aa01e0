"""The EBS CSI driver's controller, simulated. It only keeps the VolumeAttachments' status."""

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from ..clock import rfc3339
from ..cloud.instance import Instance
from . import objects
from .client import Kube, KubeError, Object
from .control_loop import ControlLoop


class EbsSeconds(NamedTuple):
    attach: float = 0
    # From a machine that is off, and from one that is running.
    detach: float = 0
    live_detach: float = 0


# Others' measurements and an estimate: see docs/unconfirmed.md.
REAL_EBS = EbsSeconds(attach=5, detach=1, live_detach=5)


class Attacher:
    def __init__(self, kube: Kube, instances: Mapping[str, Instance]) -> None:
        """`instances` are by Node name."""
        self._kube, self._instances = kube, instances
        self.seconds = EbsSeconds()
        # By volume: when each of its attaches ended, and when Kubernetes asked for each detach.
        self.attached_at: dict[str, list[float]] = defaultdict(list)
        self.released_at: dict[str, dict[str, float]] = defaultdict(dict)
        # By the attachment's UID. A Node's name may pass to another instance.
        self._attached_to: dict[str, Instance] = {}
        self._blocked_by: list[Instance] = []
        self._loop = ControlLoop(kube, ["volumeattachments"], self._step, self._is_unblocked)
        self._loop.start()

    def close(self) -> None:
        self._loop.close()

    def _is_unblocked(self) -> bool:
        return any(instance.state != "shutting-down" for instance in self._blocked_by)

    def _step(self) -> None:
        self._blocked_by = []
        for attachment in self._kube.all("volumeattachments"):
            metadata, spec, status = attachment["metadata"], attachment["spec"], attachment["status"]
            volume = spec["source"]["persistentVolumeName"]
            with suppress(KubeError):
                if "deletionTimestamp" in metadata:
                    self._detach(metadata, volume)
                elif not status["attached"] and "attachError" not in status and spec["nodeName"] in self._instances:
                    self._attach(metadata, volume, self._instances[spec["nodeName"]])

    def _attach(self, metadata: Object, volume: str, instance: Instance) -> None:
        name, uid = metadata["name"], metadata["uid"]
        if uid not in self._attached_to:
            marks = {"annotations": {objects.NODE_ID: instance.id}, "finalizers": [objects.ATTACHER_FINALIZER]}
            self._kube.patch("volumeattachments", name, metadata=marks)
            self._attached_to[uid] = instance
        if not self._loop.has_waited(f"attach {uid}", self.seconds.attach):
            return
        if self._attached_to[uid].state in ("shutting-down", "terminated"):
            error = {"message": "IncorrectState: the instance is not running", "time": rfc3339(time.time())}
            self._kube.patch("volumeattachments", name, status={"attachError": error})
        else:
            self._kube.patch("volumeattachments", name, status={"attached": True})
            self.attached_at[volume].append(time.monotonic())

    def _detach(self, metadata: Object, volume: str) -> None:
        instance = self._attached_to.get(metadata["uid"])
        self.released_at[volume].setdefault(metadata["uid"], time.monotonic())
        if instance and instance.state == "shutting-down":
            self._blocked_by.append(instance)
            return
        is_off = not instance or instance.state in ("stopped", "terminated")
        seconds = self.seconds.detach if is_off else self.seconds.live_detach
        if self._loop.has_waited(f"detach {metadata['uid']}", seconds):
            self._kube.strip_finalizers("volumeattachments", metadata["name"])
