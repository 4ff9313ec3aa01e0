"""From the start of the process to the Node's deletion, in a cluster of 10 Nodes."""

import sys
import time
from contextlib import closing
from pathlib import Path
from queue import Queue
from statistics import median
from threading import Thread

from ..cloud.functions import Function
from ..cluster import objects
from ..cluster.client import Kube
from ..cluster.control_plane import ControlPlane
from ..world import World
from . import Results, deploy

TRIALS = 21


def time_of_deletion(kube: Kube) -> float:
    return next(time.monotonic() for event in kube.watch("nodes") if event["type"] == "DELETED")


def trial(world: World, kube: Kube, function: Function) -> tuple[float, float]:
    """Milliseconds and MiB."""
    kube.delete("pods")
    [(name, instance)] = world.workers(1, state="terminated").items()
    event = world.ec2.event(objects.worker(kube, name, instance, renewed=time.time()), "terminated")
    deleted: Queue[float] = Queue()
    Thread(target=lambda: deleted.put(time_of_deletion(kube)), daemon=True).start()
    time.sleep(0.2)
    started = time.monotonic()
    function.invoke(event)
    figures = (deleted.get(timeout=10) - started) * 1000, function.process().child.peak_mib()
    function.stop()
    return figures


def measure(results: Results) -> None:
    with closing(ControlPlane()) as plane, World() as world:
        world.cluster("bench", plane, endpoint=plane.url)
        ours, peer = (deploy(world, ClusterName="bench").remover for _ in range(2))
        peer.command = [sys.executable, Path(__file__).with_name("python_function.py")]
        for number in range(9):
            objects.node(plane.kube, f"alive-{number}", world.launch())
        trials = [trial(world, plane.kube, ours) + trial(world, plane.kube, peer) for _ in range(TRIALS)]
    our_time, our_memory, peer_time, peer_memory = map(median, zip(*trials, strict=True))
    results.record("node-remover, median", our_time, "ms")
    results.record("plain Python, median", peer_time, "ms")
    results.record("Python's time over ours", peer_time / our_time, "x", least=18)
    results.record("node-remover, peak memory", our_memory, "MiB")
    results.record("plain Python, peak memory", peer_memory, "MiB")
    results.record("Python's memory over ours", peer_memory / our_memory, "x", least=5)
