"""200 clusters: a sweep with 11 dead or stopped Nodes in each, and then deaths in the first and the last."""

import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from statistics import median

from ..cloud.instance import Instance
from ..cluster import objects
from ..cluster.control_plane import ControlPlane
from ..cluster.views import CLUSTER_LABEL, Views
from ..processes import wait_for
from ..runtime import MAX_OPEN_FILES, Process
from ..world import World
from . import PROCESSES, Results, deploy, require
from .scale import in_parallel, seconds

CLUSTERS, NODES_OFF, TRIALS = 200, 11, 15
UNRELATED_EVERY = 0.2
SWEEP = {"action": "sweep"}


class Fleet:
    def __init__(self, world: World, plane: ControlPlane) -> None:
        self.world, self.kube = world, plane.kube
        self.views = world.enter_context(closing(Views(plane)))
        stack = deploy(world, {"clusters": [{"tags": {"fleet": "yes"}}]})
        self.remover = stack.remover
        self.names = [f"cluster-{number:03}" for number in range(CLUSTERS)]
        for name in self.names:
            url = self.views.add(name)
            world.admit(world.cluster(name, plane, endpoint=url, tags={"fleet": "yes"}), stack.role_parameters())

    def add(self, cluster: str, node: str, state: str = "running") -> Instance:
        """Its Lease has lapsed."""
        labels = {"labels": {CLUSTER_LABEL: cluster}}
        return objects.worker(self.kube, node, self.world.launch(state=state), time.time() - 60, metadata=labels)

    def sweep(self, results: Results) -> None:
        off = [
            (cluster, f"{cluster}-{number}", "stopped" if number % 2 else "terminated")
            for cluster in self.names
            for number in range(NODES_OFF)
        ]
        in_parallel(lambda each: self.add(*each), off)
        # A stopped machine keeps such a pod until Kubernetes has evicted it.
        evicted = [f"{node}-pod" for _, node, state in off if state == "stopped"]
        in_parallel(lambda pod: self.kube.delete("pods", pod, gracePeriodSeconds=30), evicted)
        process = self.remover.process()
        with counting_files(process) as counts:
            results.record("the sweep, from cold", seconds(lambda: self.remover.invoke(SWEEP)), "s")
        left = {node["metadata"]["name"]: bool(node["spec"].get("taints")) for node in self.kube.all("nodes")}
        pods = set(self.kube.names("pods"))
        uncleared = sum(
            f"{node}-pod" in pods or left.get(node) != (True if state == "stopped" else None) for _, node, state in off
        )
        results.record("Nodes that it did not clear", uncleared, most=0)
        failures = Counter(item["reason"] for item in self.remover.history[-1].items if "cause" in item)
        for reason, count in failures.most_common(5):
            print(f"    {count} times: {reason}")
        results.record("calls to EC2, throttled ones included", len(self.world.traffic.named("ec2:DescribeInstances")))
        results.record(f"most files open, of {MAX_OPEN_FILES:,}", max(counts))
        results.record("peak memory", process.child.peak_mib(), "MiB", most=128)

    def deaths(self, results: Results) -> None:
        objects.clear(self.kube)
        ends = {"first": self.names[0], "last": self.names[-1]}
        doomed = {
            (end, f"{end}-{trial}"): self.add(ends[end], f"{end}-{trial}") for trial in range(TRIALS) for end in ends
        }
        self.remover.stop()
        processes = [self.remover.start() for _ in range(PROCESSES)]
        for process in processes:
            require(not self.remover.invoke(SWEEP, process).error, "a sweep failed")
        in_queue, in_all = {end: list[float]() for end in ends}, {end: list[float]() for end in ends}
        with self.remover.polling(processes), self.unrelated_events():
            for (end, node), instance in doomed.items():
                waited, took = self.fence(node, instance)
                in_queue[end].append(waited)
                in_all[end].append(took)
        for end in ends:
            results.record(f"a death in the {end} cluster is fenced in, median", median(in_all[end]), "s")
        results.record("the last over the first", median(in_all["last"]) / median(in_all["first"]), "x", most=2)
        # The wait for a free process is the same for both, and could hide a difference.
        own = {end: median(a - b for a, b in zip(in_all[end], in_queue[end], strict=True)) for end in ends}
        for end in ends:
            results.record(f"the same in the {end}, from the message's delivery", own[end], "s")
        results.record("the last over the first, from delivery", own["last"] / own["first"], "x", most=2)

    def fence(self, node: str, instance: Instance) -> tuple[float, float]:
        """The seconds from the death until its message is delivered, and until the taint is sent."""
        # At a random moment in the processes' rounds, and not just after the last death's.
        time.sleep(random.uniform(0, 2))
        instance.state = "terminated"
        started, message = time.monotonic(), self.remover.queue.send(self.world.ec2.event(instance, "terminated"))
        tainted = wait_for("the taint", lambda: self.views.patched.get(node))
        return (message.first_received or 0) - message.sent, tainted - started

    @contextmanager
    def unrelated_events(self) -> Iterator[None]:
        done = threading.Event()

        def send() -> None:
            while not done.wait(UNRELATED_EVERY):
                self.world.ec2.enter(self.world.launch(), "terminated")

        thread = threading.Thread(target=send, daemon=True)
        thread.start()
        yield
        done.set()
        thread.join()


@contextmanager
def counting_files(process: Process) -> Iterator[list[int]]:
    counts, done = list[int](), threading.Event()

    def count() -> None:
        while not done.wait(0.25):
            counts.append(process.child.open_files())

    thread = threading.Thread(target=count, daemon=True)
    thread.start()
    yield counts
    done.set()
    thread.join()


def measure(results: Results) -> None:
    with closing(ControlPlane()) as plane, World() as world:
        fleet = Fleet(world, plane)
        fleet.sweep(results)
        fleet.deaths(results)
