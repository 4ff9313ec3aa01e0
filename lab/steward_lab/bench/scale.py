"""One cluster, grown to 50, 500 and 5,000 Nodes of realistic size, and then hit by a storm."""

import hashlib
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from statistics import mean, median
from typing import Any

from ..cloud.ec2 import CALLS_A_SECOND
from ..cloud.instance import Instance
from ..cluster import objects
from ..cluster.control_plane import ControlPlane
from ..processes import wait_for
from ..runtime import Process
from ..world import World
from . import BATCH, PROCESSES, Results, deploy, require

IMAGES = [
    {"names": [f"{name}@sha256:{hashlib.sha256(name.encode()).hexdigest()}", f"{name}:v1.2.3"], "sizeBytes": 10**8}
    for name in (f"registry.example.com/platform-team/service-{number}" for number in range(30))
]
SETTINGS = [{"name": f"SETTING_{number}", "value": "x" * 40} for number in range(30)]
JOB_CONTAINERS = [objects.CONTAINERS[0] | {"env": SETTINGS}]
WARM_EVENTS, SWEEPS, STORM, DETACH_SECONDS = 25, 9, 1000, 5
FINISHED_PODS = 12_000
# With more than two pods on a Node, a backlog postpones their deletion until the queued Nodes are tainted.
FULL_NODES, PODS_PER_FULL_NODE = 250, 20
MOST_MIB = 48
# How much longer than its writes alone the storm may take.
MOST_OVER_BARE_WRITES = 1.5


def seconds(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def in_parallel(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(PROCESSES * BATCH) as pool:
        return list(pool.map(work, items))


def pods_of(node: str, count: int) -> list[str]:
    return [f"{node}-pod", *(f"{node}-pod-{number}" for number in range(1, count))]


class Cluster:
    def __init__(self, world: World, plane: ControlPlane, results: Results) -> None:
        self.world, self.plane, self.kube, self.results = world, plane, plane.kube, results
        world.cluster("bench", plane, endpoint=plane.url)
        self.remover = deploy(world, ClusterName="bench").remover
        self.lasting: list[str] = []

    def add(self, prefix: str, count: int, **status: Any) -> dict[str, Instance]:
        """Each with a Lease and a pod."""
        machines = {f"{prefix}-{number}": self.world.launch() for number in range(count)}
        in_parallel(
            lambda name: objects.worker(self.kube, name, machines[name], status={"images": IMAGES, **status}), machines
        )
        return machines

    def grow_to(self, size: int) -> None:
        """One Node in four has a volume."""
        machines = self.add(f"lasting-{size}", size - len(self.lasting))
        in_parallel(lambda name: objects.attachment(self.kube, name, name, machines[name]), list(machines)[::4])
        self.lasting += machines

    @contextmanager
    def status_updates(self) -> Iterator[None]:
        """As its kubelet does, each Node reports every five minutes."""
        done = threading.Event()

        def report() -> None:
            for name in itertools.cycle(self.lasting):
                self.kube.patch("nodes", name, status={"conditions": [objects.ready_condition("True", time.time())]})
                if done.wait(300 / len(self.lasting)):
                    return

        thread = threading.Thread(target=report, daemon=True)
        thread.start()
        yield
        done.set()
        thread.join()

    def versions(self) -> dict[str, str]:
        return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in self.kube.all("nodes")}

    def require_gone(self, doomed: dict[str, Instance]) -> None:
        nodes = self.versions().keys()
        require(not doomed.keys() & nodes, "a dead machine's Node is left")
        require(set(self.kube.names("pods")) == {f"{name}-pod" for name in nodes}, "the wrong pods are left")

    def counts(self) -> tuple[int, int, int]:
        """So far: full lists of Nodes, full lists of VolumeAttachments, and calls to EC2."""
        lists = [each["requestURI"] for each in self.plane.audit() if each["verb"] == "list"]
        full = [uri for uri in lists if "continue=" not in uri and not uri.endswith("limit=1")]
        nodes, attachments = (
            sum(f"/{resource}?" in uri for uri in full) for resource in ("nodes", "volumeattachments")
        )
        return nodes, attachments, len(self.world.traffic.named("ec2:DescribeInstances"))

    def sweep(self, size: int) -> float:
        """Returns the milliseconds for each Node."""
        self.remover.stop()
        self.remover.invoke({"action": "sweep"})
        # The mean, since a short sweep often falls between two of the API server's garbage collections.
        took = mean(self._sweep_after_refill(size) for _ in range(SWEEPS))
        last = self.remover.history[-1]
        require(not last.error and f"EC2 Nodes: {size}," in last.reason("swept"), "the sweep did not see every Node")
        memory = self.remover.process().child.peak_mib()
        self.results.record(f"sweep of {size:,} Nodes", took, "s")
        self.results.record(f"sweep of {size:,} Nodes, peak memory", memory, "MiB", most=MOST_MIB)
        return 1000 * took / size

    def _sweep_after_refill(self, size: int) -> float:
        """Sweeps are minutes apart, so EC2's token bucket has refilled before each. A call's 200 IDs take two pages."""
        time.sleep(size / 100 / CALLS_A_SECOND)
        return seconds(lambda: self.remover.invoke({"action": "sweep"}))

    def warm_event(self, size: int) -> float:
        def handle(instance: Instance) -> float:
            self.world.ec2.enter(instance, "terminated")
            return seconds(self.remover.deliver)

        doomed = self.add(f"doomed-{size}", WARM_EVENTS)
        self.remover.invoke({"action": "sweep"})
        with self.status_updates():
            took = median(map(handle, doomed.values()))
        self.require_gone(doomed)
        return self.results.record(f"warm event among {size:,} Nodes, median", took * 1000, "ms")

    def stream(self) -> None:
        before = self.counts()
        with self.remover.polling(), self.status_updates():
            for _ in range(300):
                self.world.ec2.enter(self.world.launch(), "terminated")
                time.sleep(0.2)
            wait_for("the queue to empty", lambda: not self.remover.queue.messages)
            after = self.counts()
            self.world.ec2.enter(self.add("new", 1)["new-0"], "terminated")
            took = seconds(lambda: wait_for("the new Node to go", lambda: not self.kube.get("nodes", "new-0")))
        self.results.record("300 unrelated events in a minute: full lists", sum(after[:2]) - sum(before[:2]), most=0)
        self.results.record("300 unrelated events in a minute: EC2 calls", after[2] - before[2], most=0)
        self.results.record("then a Node that has just joined is removed in", took, "s", most=5)

    def storm(self, doomed: dict[str, Instance]) -> float:
        spared = {name: version for name, version in self.versions().items() if name not in doomed}
        before = self.counts()
        started, processes = self.terminate(doomed)
        took = self.results.record(f"storm of {STORM:,} terminations, from cold", time.monotonic() - started, "s")
        self.require_gone(doomed)
        require(self.versions() == spared, "the storm changed a live Node")
        nodes, attachments, ec2 = (now - then for now, then in zip(self.counts(), before, strict=True))
        self.results.record("storm: full Node lists for each process", nodes / PROCESSES, most=2)
        self.results.record("storm: full VolumeAttachment lists for each process", attachments / PROCESSES, most=2)
        self.results.record("storm: EC2 calls for each batch", ec2 / (STORM / BATCH), most=1)
        self.results.record(
            "storm: peak memory", max(each.child.peak_mib() for each in processes), "MiB", most=MOST_MIB
        )
        return took

    def storm_with_volumes(self, bare: float) -> None:
        """Each volume detaches some seconds after its pod has gone. Waiting must not hold up the other fences."""
        doomed, fenced = self.add("stateful", STORM), list[float]()
        in_parallel(lambda name: objects.attachment(self.kube, name, name, doomed[name]), doomed)

        def detach_volumes() -> None:
            gone = (event["object"] for event in self.kube.watch("pods") if event["type"] == "DELETED")
            for pod in itertools.islice(gone, STORM):
                fenced.append(time.monotonic())
                threading.Timer(DETACH_SECONDS, objects.detach, [self.kube, pod["spec"]["nodeName"]]).start()

        threading.Thread(target=detach_volumes, daemon=True).start()
        time.sleep(5)
        started, _ = self.terminate(doomed)
        took = time.monotonic() - started
        self.require_gone(doomed)
        require(len(fenced) == STORM, "some deletions of pods went unseen")
        title, most = f"storm with {DETACH_SECONDS} s detaches", round(MOST_OVER_BARE_WRITES * bare, 1)
        self.results.record(f"{title}: the last pod is freed in", fenced[-1] - started, "s", most=most)
        # The last Node waits for its detach, and then up to five seconds for its message's next delivery.
        self.results.record(f"{title}: the queue is empty in", took, "s", most=2 * most + DETACH_SECONDS + 5)

    def storm_of_full_nodes(self) -> None:
        def add_full_nodes(prefix: str) -> dict[str, Instance]:
            machines = self.add(prefix, FULL_NODES)
            pods = [(pod, name) for name in machines for pod in pods_of(name, PODS_PER_FULL_NODE)[1:]]
            in_parallel(lambda it: objects.pod(self.kube, it[0], it[1], objects.owner("ReplicaSet")), pods)
            return machines

        title, doomed = f"storm of {FULL_NODES} Nodes of {PODS_PER_FULL_NODE} pods", add_full_nodes("full")
        started, _ = self.terminate(doomed)
        took = self.results.record(title, time.monotonic() - started, "s")
        self.require_gone(doomed)
        doomed = add_full_nodes("bare-full")
        bare = seconds(lambda: in_parallel(lambda name: self.bare_writes(name, PODS_PER_FULL_NODE), doomed))
        self.results.record(f"{title}, over its bare writes", took / bare, "x", most=MOST_OVER_BARE_WRITES)

    def finished_pods(self) -> None:
        def finished(number: int) -> None:
            objects.pod(self.kube, f"done-{number}", "piled-0", objects.owner("Job"), containers=JOB_CONTAINERS)
            self.kube.patch("pods", f"done-{number}", status={"phase": "Succeeded"})

        doomed = self.add("piled", 1)
        in_parallel(finished, range(FINISHED_PODS))
        self.remover.stop()
        self.world.ec2.enter(doomed["piled-0"], "terminated")
        self.remover.deliver_all()
        require(not self.kube.get("nodes", "piled-0") and not self.kube.get("pods", "piled-0-pod"), "the Node is left")
        memory = self.remover.process().child.peak_mib()
        self.results.record(f"a dead Node with {FINISHED_PODS:,} finished pods", memory, "MiB", most=MOST_MIB)

    def terminate(self, doomed: dict[str, Instance]) -> tuple[float, list[Process]]:
        """Returns, once the queue is empty, when the cold processes were started, and those."""
        self.remover.stop()
        for instance in doomed.values():
            self.world.ec2.enter(instance, "terminated")
        started, processes = time.monotonic(), [self.remover.start() for _ in range(PROCESSES)]
        with self.remover.polling(processes):
            wait_for("the storm to pass", lambda: not self.remover.queue.messages, seconds=600)
        return started, processes

    def bare_writes(self, name: str, pods: int = 1) -> None:
        def event(reason: str) -> None:
            self.kube.create("events", f"{name}-{reason}", involvedObject={"kind": "Node", "name": name}, reason=reason)

        self.kube.patch(
            "nodes", name, spec={"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}]}
        )
        event("fenced")
        for pod in pods_of(name, pods):
            self.kube.delete("pods", pod)
        event("pods-deleted")
        self.kube.delete("nodes", name)
        event("removed")


def measure(results: Results) -> None:
    with closing(ControlPlane()) as plane, World() as world:
        cluster = Cluster(world, plane, results)
        cluster.grow_to(50)
        small_event = cluster.warm_event(50)
        cluster.grow_to(500)
        small_sweep = cluster.sweep(500)
        cluster.grow_to(5000 - STORM)
        # Their status names a volume, so each is checked for attachments, and finds that it has detached.
        doomed = cluster.add("storm", STORM, volumesInUse=[objects.volume_in_use("detached")])
        large_sweep = cluster.sweep(5000)
        results.record("the sweep's time for each of 500 Nodes", small_sweep, "ms")
        # A sweep that grew faster than its cluster would take longer for each Node.
        results.record("the sweep's time for each of 5,000 Nodes", large_sweep, "ms", most=round(small_sweep, 3))
        results.record("a hundred times the Nodes: a warm event", cluster.warm_event(5000) / small_event, "x", most=2)
        cluster.stream()
        storm = cluster.storm(doomed)
        doomed = cluster.add("bare", STORM, volumesInUse=[objects.volume_in_use("detached")])
        bare = results.record("the storm's bare writes", seconds(lambda: in_parallel(cluster.bare_writes, doomed)), "s")
        results.record("the storm over its bare writes", storm / bare, "x", most=MOST_OVER_BARE_WRITES)
        cluster.storm_with_volumes(bare)
        cluster.storm_of_full_nodes()
        cluster.finished_pods()
