"""Simulated kubelets. Nothing runs: they only report the status that real ones would."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ..clock import rfc3339
from ..cloud.instance import Instance
from ..processes import wait_for
from . import objects
from .attacher import Attacher
from .client import Kube, KubeError, Object
from .control_loop import ControlLoop

LEASE_EVERY = 2
FINISHED = ("Succeeded", "Failed")
# The exit codes of a container that was sent SIGTERM, and of one that the runtime finds dead after a boot.
TERMINATED, REBOOTED = 143, 255
TERMINATED_BY_KUBELET = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}


class Start(NamedTuple):
    node: str
    at: float


class Container(NamedTuple):
    boot_id: str
    started: float


def system_uuid(instance: Instance) -> str:
    """Nitro's begin with "ec2". An instance keeps its own across stops and reboots."""
    return "ec2" + str(uuid.uuid5(uuid.NAMESPACE_OID, instance.id))[3:]


def _healthy_conditions() -> list[Object]:
    absent = objects.ready_condition("False", time.time())
    pressures = [absent | {"type": f"{kind}Pressure"} for kind in ("Memory", "Disk", "PID")]
    return [objects.ready_condition("True", time.time()), *pressures]


class Machines:
    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        # How long each pod takes to stop, by name. Others stop at once.
        self.stop_seconds: dict[str, float] = {}
        # The readiness probe of every running pod. It is run at least once a second.
        self.probe: Callable[[Object], bool] = lambda _: True
        self.instances: dict[str, Instance] = {}
        # Machines that have failed, are cut off or are rebooting, while EC2 says that they are running.
        self.frozen: set[str] = set()
        # Where and when pods have started, by their label `app`. Reading this puts no load on the API server.
        self.starts: dict[str, list[Start]] = {}
        self._reboots: Counter[str] = Counter()
        # The boot ID that each kubelet last reported, and the machines that were up in the last round.
        self._node_boots: dict[str, str] = {}
        self._were_up: list[str] = []
        # By the pod's UID.
        self._containers: dict[str, Container] = {}
        self._volumes: dict[str, set[str]] = {}
        self.attacher = Attacher(kube, self.instances)
        self._loop = ControlLoop(kube, ["pods", "nodes"], self._reconcile, lambda: self.up() != self._were_up)
        self._heartbeats = threading.Thread(target=self._send_heartbeats, daemon=True)
        self._loop.start()
        self._heartbeats.start()

    def join(self, name: str, instance: Instance) -> Instance:
        boot_id = self._boot_id(instance)
        status: Object = {"nodeInfo": {"systemUUID": system_uuid(instance), "bootID": boot_id}}
        status["conditions"] = _healthy_conditions()
        if instance.private_ip:
            status["addresses"] = [{"type": "InternalIP", "address": instance.private_ip}]
        labels = {objects.HOSTNAME: name, objects.ZONE: instance.zone}
        objects.node(self.kube, name, instance, metadata={"labels": labels}, status=status)
        self.kube.create("csinodes", name, spec={"drivers": [{"name": objects.DRIVER, "nodeID": instance.id}]})
        objects.renew_lease(self.kube, name)
        self._node_boots[name] = boot_id
        self.instances[name] = instance
        return instance

    def reboot(self, name: str) -> None:
        """Ends the machine's containers and changes its boot ID. EC2's state and launch time stay as they are.

        It is back at once, unless it is `frozen`."""
        self._reboots[self.instances[name].id] += 1

    def shut_down_gracefully(self, name: str) -> None:
        """The kubelet reports that the Node is NotReady and that its pods have ended. It is gone before it would
        report their volumes as no longer in use."""
        self.frozen.add(name)
        self.kube.patch("nodes", name, status={"conditions": [objects.ready_condition("False", time.time())]})
        for pod in self.kube.all("pods"):
            if pod["spec"].get("nodeName") == name and pod["status"]["phase"] not in FINISHED:
                pod["status"]["conditions"].append(TERMINATED_BY_KUBELET)
                self._report_end(pod, TERMINATED)

    def start_stateful_set(self, name: str, on: dict[str, Instance], seconds: float = 90) -> str:
        """Joins these machines, and returns the Node on which the pod NAME-0 comes up with its volume."""
        for node, instance in on.items():
            self.join(node, instance)
        objects.stateful_set(self.kube, name)
        return self.await_start(f"{name}-0", seconds)

    def await_start(self, pod_name: str, seconds: float = 90) -> str:
        node: str = wait_for("the pod to start", lambda: self.running_on(pod_name), seconds)
        return node

    def running_on(self, pod_name: str) -> str | None:
        """The Node on which the pod is running, if that machine is up."""
        pod = self.kube.get("pods", pod_name)
        return pod["spec"]["nodeName"] if pod and self.is_running(pod) else None

    def is_running(self, pod: Object) -> bool:
        """Whether the containers really run. A pod's status still says Running after its machine has stopped."""
        is_said_to_run = pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        return is_said_to_run and pod["spec"]["nodeName"] in self.up() and not self._was_rebooted(pod)

    def uptime(self, pod: Object) -> float:
        """For how long the pod's containers have really run, even if it is terminating. Zero if they are not up."""
        container = self._containers.get(pod["metadata"]["uid"])
        if not container or pod["spec"].get("nodeName") not in self.up() or self._was_rebooted(pod):
            return 0
        return time.monotonic() - container.started

    def up(self) -> list[str]:
        running = [name for name, it in list(self.instances.items()) if it.state == "running" and it.hung_at is None]
        return [name for name in running if name not in self.frozen]

    def report_exit(self, pod: Object) -> None:
        """A kubelet says that the containers have ended before it unmounts the volumes. This is only the first step."""
        self._report_end(pod, exit_code=0)

    def close(self) -> None:
        self._loop.close()
        self._heartbeats.join()
        self.attacher.close()

    def _send_heartbeats(self) -> None:
        # Aligned to the clock, so that two clusters that lose a machine together also notice it together.
        while not self._loop.closed.wait(LEASE_EVERY - time.monotonic() % LEASE_EVERY):
            for name in self.up():
                with suppress(KubeError):
                    self._heartbeat(name)

    def _heartbeat(self, node: str) -> None:
        objects.renew_lease(self.kube, node)
        if not objects.has_condition(self.kube.get("nodes", node), "Ready") and node in self.up():
            self.kube.patch("nodes", node, status={"conditions": _healthy_conditions()})

    def _reconcile(self) -> None:
        self._were_up = self.up()
        statuses = {node["metadata"]["name"]: node["status"] for node in self.kube.all("nodes")}
        pods = self.kube.all("pods")
        for name in self.up():
            with suppress(KubeError):
                self._kubelet(name, [it for it in pods if it["spec"].get("nodeName") == name], statuses.get(name, {}))

    def _kubelet(self, node: str, pods: list[Object], status: Object) -> None:
        boot_id = self._boot_id(self.instances[node])
        if self._node_boots[node] != boot_id:
            # The volumes of pods that were deleted in the meantime are no longer mounted.
            self._report_volumes(node, pods, nodeInfo={"bootID": boot_id})
            # A kubelet starts no pod until the network is ready, and then its Node is Ready too.
            self._heartbeat(node)
            self._node_boots[node] = boot_id
        for pod in list(pods):
            # One pod's conflict must not hold up the others. The next round sees what changed.
            with suppress(KubeError):
                if node in self.up():
                    self._sync_pod(node, pod, pods, status)

    def _sync_pod(self, node: str, pod: Object, pods: list[Object], status: Object) -> None:
        """`pods` are those of the Node. One that ends is taken from it, so that its volumes stay unmounted."""
        metadata, phase, was_rebooted = pod["metadata"], pod["status"]["phase"], self._was_rebooted(pod)
        if "deletionTimestamp" in metadata:
            if was_rebooted or self._loop.has_waited(metadata["uid"], self.stop_seconds.get(metadata["name"], 0)):
                self._end(node, pod, pods, exit_code=REBOOTED if was_rebooted else TERMINATED)
                self.kube.delete("pods", metadata["name"], preconditions={"uid": metadata["uid"]})
        elif phase in FINISHED:
            return
        elif was_rebooted and pod["spec"]["restartPolicy"] == "Never":
            self._end(node, pod, pods, exit_code=REBOOTED)
        elif phase == "Pending" or was_rebooted:
            volumes = self._volumes_of(pod)
            # A kubelet reports a volume as in use first, and mounts it once the Node's status says that it is attached.
            if volumes and not volumes <= set(status.get("volumesInUse", [])):
                self._report_volumes(node, pods)
            if volumes is not None and volumes <= {volume["name"] for volume in status.get("volumesAttached", [])}:
                boot_id = self._boot_id(self.instances[node])
                # Without a running container, Kubernetes would take the pod for ended and detach early.
                running = {"running": {"startedAt": rfc3339(time.time())}}
                self._report(pod, "Running", running, self.probe(pod), int(was_rebooted))
                self._containers[metadata["uid"]] = Container(boot_id, time.monotonic())
                if app := metadata.get("labels", {}).get("app"):
                    self.starts.setdefault(app, []).append(Start(node, time.monotonic()))
        elif (is_ready := self.probe(pod)) != objects.has_condition(pod, "Ready"):
            # The probe's result has changed, or the node controller marked the pod while the kubelet was silent.
            self._report(pod, "Running", pod["status"]["containerStatuses"][0]["state"], is_ready)

    def _boot_id(self, instance: Instance) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{instance.id} {instance.launched} {self._reboots[instance.id]}"))

    def _was_rebooted(self, pod: Object) -> bool:
        container = self._containers.get(pod["metadata"]["uid"])
        return container is not None and container.boot_id != self._boot_id(self.instances[pod["spec"]["nodeName"]])

    def _end(self, node: str, pod: Object, pods: list[Object], exit_code: int) -> None:
        pods.remove(pod)
        if self._volumes_of(pod):
            self._report_volumes(node, pods)
        if pod["status"]["phase"] not in FINISHED:
            self._report_end(pod, exit_code)

    def _report_end(self, pod: Object, exit_code: int) -> None:
        state = {"terminated": {"exitCode": exit_code, "finishedAt": rfc3339(time.time())}}
        self._report(pod, "Failed" if exit_code else "Succeeded", state, is_ready=False)
        self._containers.pop(pod["metadata"]["uid"], None)

    def _report(self, pod: Object, phase: str, state: Object, is_ready: bool, new_restarts: int = 0) -> None:
        """It keeps the conditions that others have set: a Job's pod failure policy reads DisruptionTarget."""
        before = pod["status"]
        conditions = [each for each in before.get("conditions", []) if each["type"] != "Ready"]
        conditions.append({"type": "Ready", "status": str(is_ready), "lastTransitionTime": rfc3339(time.time())})
        restarts = max((each["restartCount"] for each in before.get("containerStatuses", [])), default=0) + new_restarts
        common = {"imageID": "", "ready": is_ready, "restartCount": restarts, "state": state}
        containers = [{"name": each["name"], "image": each["image"]} | common for each in pod["spec"]["containers"]]
        status = {"phase": phase, "conditions": conditions, "containerStatuses": containers}
        as_read = {key: pod["metadata"][key] for key in ("uid", "resourceVersion")}
        self.kube.patch("pods", pod["metadata"]["name"], metadata=as_read, status=status)

    def _report_volumes(self, node: str, pods: list[Object], **more: Object) -> None:
        unfinished = [pod for pod in pods if pod["status"]["phase"] not in FINISHED]
        in_use = {volume for pod in unfinished for volume in self._volumes_of(pod) or ()}
        self.kube.patch("nodes", node, status={"volumesInUse": sorted(in_use), **more})

    def _volumes_of(self, pod: Object) -> set[str] | None:
        """Those that need an attach, as a Node's status names them. None while one of the claims has no volume."""
        uid = pod["metadata"]["uid"]
        if uid not in self._volumes:
            volumes = set()
            for each in pod["spec"].get("volumes", []):
                if "persistentVolumeClaim" not in each:
                    continue
                claim = self.kube.get("persistentvolumeclaims", each["persistentVolumeClaim"]["claimName"])
                name = claim.get("spec", {}).get("volumeName")
                if not name or not (volume := self.kube.get("persistentvolumes", name)):
                    return None
                if csi := volume["spec"].get("csi"):
                    volumes.add(objects.volume_in_use(csi["volumeHandle"], csi["driver"]))
            self._volumes[uid] = volumes
        return self._volumes[uid]
