"""From the start of the process to the Node's deletion, in a cluster of 10 Nodes."""

import os
import sys
import time
from contextlib import closing
from pathlib import Path
from queue import Queue
from statistics import median
from threading import Thread

from .. import tools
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
        commands: dict[str, list[str | Path]] = {
            "node-remover": [tools.release_binaries()["node-remover"]],
            "plain Python": [sys.executable, Path(__file__).with_name("python_function.py")],
        }
        if other_build := os.environ.get("OTHER_REMOVER"):
            commands["the other build"] = [other_build]
        functions = {name: deploy(world, ClusterName="bench").remover for name in commands}
        for name, function in functions.items():
            function.command = commands[name]
        for number in range(9):
            objects.node(plane.kube, f"alive-{number}", world.launch())
        rounds = [[trial(world, plane.kube, function) for function in functions.values()] for _ in range(TRIALS)]
    times, memories = {}, {}
    for name, trials in zip(functions, zip(*rounds, strict=True), strict=True):
        times[name] = results.record(f"{name}, median", median(took for took, _ in trials), "ms")
        memories[name] = results.record(f"{name}, peak memory", median(memory for _, memory in trials), "MiB")
    results.record("Python's time over ours", times["plain Python"] / times["node-remover"], "x")
    results.record("Python's memory over ours", memories["plain Python"] / memories["node-remover"], "x", least=5)
    if other_build:
        results.record("our time over the other build's", times["node-remover"] / times["the other build"], "x")
