"""From a machine's hang to its stateful pod running again, on the real controllers, beside the peers' policies."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from ..cloud.health import IMPAIRED_AFTER, QUICK_STOP_SECONDS, SLOW_STOP_SECONDS
from ..cloud.instance import worker_tags
from ..cluster import objects
from ..cluster.attacher import REAL_EBS
from ..cluster.control_plane import QUICK_BINDING, ControlPlane
from ..cluster.machines import Machines
from ..processes import wait_for
from ..world import World
from . import Results, deploy

MOST_OVER_EC2, MOST_WHEN_SILENT = 15, 100
# Kubernetes' wait for a silent kubelet is measured. These waits are added to it, without being run.
NODE_REPAIR_WAIT, STATUS_POLLER_WAIT = 30 * 60, 120
SILENT = {"heal": {"when": "silent", "silentFor": "1m"}}


class Trial:
    """A cluster of its own, since the healer's holds and budget are a cluster's."""

    def __init__(self, world: World, plane: ControlPlane, machines: Machines) -> None:
        self.world, self.kube, self.machines = world, plane.kube, machines
        self.name = f"bench-{plane.url.rsplit(':', 1)[1]}"
        world.cluster(self.name, plane, endpoint=plane.url)
        machines.attacher.seconds = REAL_EBS
        self.node = machines.start_stateful_set("db", world.workers(3, tags=worker_tags(self.name)), seconds=180)
        self.instance = machines.instances[self.node]

    def seconds_until_the_pod_runs(self, since: float) -> float:
        def moved() -> float | None:
            return next((start.at for start in self.machines.starts["db"] if start.node != self.node), None)

        return wait_for("the pod to run again", moved, seconds=900, every=0.5) - since

    def healed(self, config: Any, first_run_after: float) -> float:
        stack = deploy(self.world, config, ClusterName=self.name, EnableNodeHealer="true")
        with stack.remover.polling(), stack.healer.scheduled({"action": "heal"}, first_run_after):
            hung = time.monotonic()
            self.world.ec2.health.hang(self.instance)
            return self.seconds_until_the_pod_runs(hung)

    def replaced_by_a_peer(self) -> tuple[float, float]:
        """The seconds until the Node is NotReady, and those from the peer's decision until the pod runs.

        Both peers terminate the instance with no flags, and delete the Node once it has gone. They also delete the
        pod, whose volume Kubernetes then detaches after its own six minutes."""
        hung = time.monotonic()
        self.world.ec2.health.hang(self.instance)
        wait_for("NotReady", lambda: not objects.has_condition(self.kube.get("nodes", self.node), "Ready"), every=0.5)
        decided = time.monotonic()
        self.kube.delete("pods", "db-0")
        self.world.ec2.health.stop_or_terminate(self.instance, "TerminateInstances", skips_os_shutdown=False)
        wait_for("the termination", lambda: self.instance.state == "terminated", 2 * SLOW_STOP_SECONDS, every=0.5)
        self.kube.delete("nodes", self.node)
        return decided - hung, self.seconds_until_the_pod_runs(decided)


def measure(results: Results) -> None:
    ways: dict[str, Callable[[Trial], Any]] = {
        "impaired": partial(Trial.healed, config=None, first_run_after=30),
        # Two phases of the schedule: a run sees the Lease just before it misses a renewal, or half a minute later.
        "silent, early": partial(Trial.healed, config=SILENT, first_run_after=9),
        "silent, late": partial(Trial.healed, config=SILENT, first_run_after=39),
        "peer": Trial.replaced_by_a_peer,
    }
    with ExitStack() as stack:
        # All first, since a new World resets the simulated AWS services that they share.
        worlds = [stack.enter_context(World()) for _ in ways]
        trials = []
        for world in worlds:
            plane = stack.enter_context(closing(ControlPlane(controllers=True, flags=QUICK_BINDING)))
            trials.append(Trial(world, plane, stack.enter_context(closing(Machines(plane.kube)))))
        with ThreadPoolExecutor(len(ways)) as pool:
            running = {name: pool.submit(way, trial) for (name, way), trial in zip(ways.items(), trials, strict=True)}
        took = {name: each.result() for name, each in running.items()}

    floor = results.record(
        "what EC2 and EBS alone take", IMPAIRED_AFTER + QUICK_STOP_SECONDS + REAL_EBS.detach + REAL_EBS.attach, "s"
    )
    results.record("node-healer, with its defaults", took["impaired"], "s", most=floor + MOST_OVER_EC2)
    for name in ("silent, early", "silent, late"):
        results.record(f"node-healer, when: {name}", took[name], "s", most=MOST_WHEN_SILENT)
    not_ready, replaced = took["peer"]
    results.record("a peer: from the hang to NotReady", not_ready, "s")
    results.record("a peer: from its decision to the pod running", replaced, "s")
    results.record("EKS or Karpenter node repair, computed", not_ready + NODE_REPAIR_WAIT + replaced, "s")
    results.record("Karpenter's status-check poller, computed", IMPAIRED_AFTER + STATUS_POLLER_WAIT + replaced, "s")
