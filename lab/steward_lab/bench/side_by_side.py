"""Trials that overlap in one cluster. Each has two Nodes, a queue and a remover of its own."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TypeVar

from ..cluster import objects
from ..cluster.attacher import REAL_EBS
from ..cluster.client import Object
from ..cluster.control_plane import ControlPlane
from ..cluster.machines import Machines
from ..processes import wait_for
from ..world import World
from . import deploy, require

T = TypeVar("T")

# A trial mostly waits. This far apart, the work that follows each death is over before the next.
STAGGER_SECONDS = 1.5


class Trial:
    """The workload NAME starts on the Node `home`, whose machine is to die. Only one other can take it over."""

    def __init__(self, world: World, plane: ControlPlane, machines: Machines, name: str) -> None:
        self.world, self.kube, self.machines, self.name = world, plane.kube, machines, name
        workers = world.workers(2)
        self.home, self.pod = next(iter(workers)), f"{name}-0"
        world.cluster(name, plane, endpoint=plane.url)
        self.remover = deploy(world, ClusterName=name).remover
        for node, instance in workers.items():
            machines.join(node, instance)
            self.kube.patch("nodes", node, metadata={"labels": {"trial": name, "kubernetes.io/hostname": node}})
            # Or the first pod might go to the spare, while its home still had the taint of a new Node.
            self._wait_until_untainted(node)
        self.instance = machines.instances[self.home]

    def _wait_until_untainted(self, node: str) -> None:
        wait_for("the Node to take pods", lambda: not self.kube.get("nodes", node)["spec"].get("taints"))

    @property
    def placement(self) -> Object:
        """For a pod's spec. It prefers `home`, so a replacement that can land on the dead Node does."""
        at_home = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self.home]}]}
        preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": at_home}]}
        return {"nodeSelector": {"trial": self.name}, "affinity": {"nodeAffinity": preference}}

    def wait_until_running(self, app: str) -> None:
        first = wait_for(f"{app} to start", lambda: self.machines.starts.get(app), seconds=180)[0]
        require(first.node == self.home, f"{app} started on {first.node}")

    def seconds_until_the_pod_runs(self, since: float, timeout: float) -> float:
        """On the other Node, with its volume. Infinite if it doesn't."""
        starts = self.machines.starts[self.name]
        with suppress(TimeoutError):
            moved = wait_for("the pod", lambda: next((it for it in starts if it.node != self.home), None), timeout)
            return moved.at - since
        return math.inf


@contextmanager
def new_trials(plane: ControlPlane, names: Sequence[str]) -> Iterator[list[Trial]]:
    """Each trial needs a name that none has had: the controllers remember volumes."""
    objects.clear(plane.kube)
    with ExitStack() as stack:
        machines = stack.enter_context(closing(Machines(plane.kube)))
        machines.attacher.seconds = REAL_EBS
        # All first, since a new World resets the simulated AWS services that they share.
        worlds = {name: stack.enter_context(World()) for name in names}
        trials = [Trial(world, plane, machines, name) for name, world in worlds.items()]
        for trial in trials:
            # Every remover sees every Node, so each EC2 must know them all.
            trial.world.ec2.instances |= {instance.id: instance for instance in machines.instances.values()}
        yield trials


def run_staggered(trials: Sequence[Trial], run: Callable[[Trial], T]) -> list[T]:
    for trial in trials:
        trial.wait_until_running(trial.name)
    # The process is warm, as the schedule keeps it. No sweep comes later, or it would do another trial's work.
    for trial in trials:
        require(not trial.remover.invoke({"action": "sweep"}).error, "the sweep before a trial failed")
    with ThreadPoolExecutor(len(trials)) as pool:
        running = []
        for trial in trials:
            running.append(pool.submit(run, trial))
            time.sleep(STAGGER_SECONDS)
        return [each.result() for each in running]
