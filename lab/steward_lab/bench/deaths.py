"""The ways in which a real machine dies, and what a client sees of one death."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ..kubelets.cluster import RealCluster
from ..kubelets.machine import Machine
from ..kubelets.workloads import Database, WebService
from ..processes import wait_for
from . import require

# Another's measurement of an m5.large.
SHUTDOWN_SECONDS = 55
# More than Kubernetes alone takes after a termination.
TIMEOUT_SECONDS = 560


class Downtime(NamedTuple):
    """In seconds. Together they are the time until the database writes again."""

    # Until EC2 says that the machine is off.
    ec2: float
    # Until Kubernetes asks for the detach: eks-steward's time, or else Kubernetes' own wait.
    release: float
    # The detach and the attach.
    ebs: float
    # Until the new container's first write.
    kubelet: float


class Seen(NamedTuple):
    failing_seconds: float
    # None if the database had not written again by the timeout.
    downtime: Downtime | None

    @property
    def writes_after(self) -> float:
        return sum(self.downtime) if self.downtime else math.inf


class Trial:
    """A database and one of a web service's two replicas, on a machine that is to die."""

    def __init__(self, cluster: RealCluster, machine: Machine, spares: list[Machine]) -> None:
        self.cluster, self.machine, self.ec2 = cluster, machine, cluster.world.ec2
        # Each database moves to the same spare, so two that die together meet the same phase of its kubelet.
        self.database = Database(cluster, f"db-{machine.instance.id}", machine, spares[:1])
        self.service = WebService(cluster, f"web-{machine.instance.id}", machine, spares)
        self.died = math.inf

    def wait_until_serving(self) -> None:
        self.service.start_client()
        is_at_home = self.database.wait_for_writer(0, 180).node == self.machine.name
        require(is_at_home and self.machine.instance.private_ip in self.service.endpoints, "a pod started elsewhere")

    def run(self, death: "Death") -> Seen:
        self.died, database, attacher = time.monotonic(), self.database, self.cluster.attacher
        death(self)
        downtime = None
        with suppress(TimeoutError):
            wait_for("EC2", lambda: self.machine.instance.state in ("stopped", "terminated"), TIMEOUT_SECONDS)
            off = time.monotonic()
            written = database.wait_for_writer(1, self.died + TIMEOUT_SECONDS - off).at
            released = max(off, *attacher.released_at[database.name].values())
            attached = attacher.attached_at[database.name][-1]
            downtime = Downtime(off - self.died, released - off, attached - released, written - attached)
        require(not database.lost_writes() and not database.has_overlapped(), f"{database.name} lost a write")
        address = self.machine.instance.private_ip
        wait_for("the dead pod to leave its Service", lambda: address not in self.service.endpoints)
        self.service.close()
        return Seen(self.service.failing_seconds(), downtime)

    def clear(self) -> None:
        kube = self.cluster.kube
        kube.delete("statefulsets", self.database.name)
        for resource in ("deployments", "services"):
            kube.delete(resource, self.service.name)


Death = Callable[[Trial], None]


def power_cut(trial: Trial) -> None:
    """EC2 knows at once, which is the best case."""
    trial.ec2.enter(trial.machine.instance, "terminated")


def power_cut_and_a_script(trial: Trial) -> None:
    """The floor: no event and no reads, and only the writes that free the volume and the Service."""
    kube, machine = trial.cluster.kube, trial.machine
    machine.cut_power()
    machine.instance.state = "terminated"
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}
    kube.patch("nodes", machine.name, spec={"taints": [taint]})
    kube.delete("pods", trial.database.pod)
    kube.request("DELETE", f"{kube.path('pods')}?fieldSelector=spec.nodeName={machine.name}&gracePeriodSeconds=0")


def termination(trial: Trial) -> None:
    """The kubelet and the containers are gone at once."""
    trial.machine.cut_power()
    _shut_down(trial)


def graceful_termination(trial: Trial) -> None:
    trial.machine.press_power_button()
    _shut_down(trial)


def hang(trial: Trial) -> None:
    """The kernel hangs, so EC2's instance check fails in the end."""
    trial.machine.freeze()
    trial.ec2.health.hang(trial.machine.instance)


def _shut_down(trial: Trial) -> None:
    trial.ec2.enter(trial.machine.instance, "shutting-down")
    time.sleep(SHUTDOWN_SECONDS)
    trial.ec2.enter(trial.machine.instance, "terminated")
