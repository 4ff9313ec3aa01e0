"""What the failover benchmarks share: a StatefulSet whose machine is about to die, and the baseline policy."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from ..cluster import objects
from ..cluster.cloud_controller import deleting_dead_nodes
from ..cluster.control_plane import ControlPlane
from ..cluster.machines import Machines
from ..processes import wait_for
from ..world import World
from . import deploy

POLICY_PERIOD = 5


class Scenario:
    def __init__(self, world: World, plane: ControlPlane, machines: Machines, name: str) -> None:
        self.world, self.kube, self.machines, self.pod = world, plane.kube, machines, f"{name}-0"
        world.cluster("bench", plane, endpoint=plane.url)
        self.remover = deploy(world, ClusterName="bench").remover
        self.node = machines.start_stateful_set(name, world.workers(2), seconds=180)
        self.instance = machines.instances[self.node]
        # The process is warm, as the schedule keeps it.
        self.remover.invoke({"action": "sweep"})

    def seconds_until_the_pod_runs(self, since: float) -> float:
        def has_moved() -> bool:
            # Polls more gently as the wait grows.
            time.sleep((time.monotonic() - since) / 200)
            return self.machines.running_on(self.pod) not in (None, self.node)

        wait_for("the pod to run again", has_moved, seconds=900, every=0.01)
        return time.monotonic() - since

    def baseline_policy(self, first_after: float) -> AbstractContextManager[None]:
        return deleting_dead_nodes(self.machines, POLICY_PERIOD, first_after)


@contextmanager
def new_scenario(plane: ControlPlane, name: str) -> Iterator[Scenario]:
    """Each trial needs a name of its own: the controllers remember volumes."""
    objects.clear(plane.kube)
    with World() as world, closing(Machines(plane.kube)) as machines:
        yield Scenario(world, plane, machines, name)
