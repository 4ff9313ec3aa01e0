"""Time and memory of the parsers at ten times the size. Time is a warm process's, so that start-up hides nothing."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from statistics import median
from typing import Any

from ..cloud.functions import Function
from ..cluster import objects
from ..cluster.control_plane import ControlPlane
from ..world import MAX_ADVANCED_PARAMETER, World
from . import BATCH, Results, deploy, require

TRIALS = 9
# Twice the proportion, for noise. A quadratic parser would take a hundred times as long.
MOST_GROWTH = 20
# Memory may grow by a few copies of the input, and by the code that is first run for it.
MOST_COPIES, SLACK_MIB = 4, 1
MIB = 2**20


@dataclass
class Cost:
    milliseconds: float
    peak_mib: float
    input_mib: float


def cost(function: Function, payload: Any, warm_up: Any, input_bytes: int) -> Cost:
    def once() -> tuple[float, float]:
        function.stop()
        function.invoke(warm_up)
        started = time.monotonic()
        run = function.invoke(payload)
        took = time.monotonic() - started
        require(not run.error and not run.reply.get("batchItemFailures"), f"the input was refused: {run.reply}")
        return took * 1000, function.process().child.peak_mib()

    times, memories = zip(*(once() for _ in range(TRIALS)), strict=True)
    return Cost(median(times), median(memories), input_bytes / MIB)


def measure(results: Results) -> None:
    def config(clusters: int) -> Cost:
        # Both sizes come from Parameter Store, whose 8 KB the larger nearly fills.
        text = json.dumps({"clusters": [{"name": f"cluster-{number}"} for number in range(clusters)]})
        name = f"/config-{clusters}"
        world.client("ssm").put_parameter(Name=name, Value=text, Type="String", Tier="Advanced")
        require(len(text) <= MAX_ADVANCED_PARAMETER, "the config is too large to deploy")
        remover = deploy(world, ConfigParameter=name).remover
        # A bad payload is refused before the config is read.
        return cost(remover, {"source": "aws.s3", "detail-type": "Object Created"}, [], len(text))

    def events(kilobytes: int) -> Cost:
        # From a region without a cluster, so that the event is parsed and no more.
        event = world.ec2.event(world.launch(region="eu-west-1"), "terminated")
        body = json.dumps(event | {"resources": ["x" * 96] * 10 * kilobytes})
        batch = {"Records": [{"messageId": "id", "body": body}] * BATCH}
        return cost(deploy(world, ClusterName="bench").remover, batch, event, BATCH * len(body))

    def provider_ids(length: int) -> Cost:
        plane.kube.delete("nodes")
        for number in range(100):
            objects.node(plane.kube, f"node-{number}", "aws://".ljust(length, "/"))
        sweep = {"action": "sweep"}
        return cost(deploy(world, ClusterName="bench").remover, sweep, sweep, 100 * length)

    cases: list[tuple[str, Callable[[int], Cost], int]] = [
        ("a config of {:,} clusters", config, 30),
        ("ten events of {:,} KB", events, 25),
        ("100 provider IDs of {:,} characters", provider_ids, 1000),
    ]
    with closing(ControlPlane()) as plane, World() as world:
        world.cluster("bench", plane, endpoint=plane.url)
        for title, run, size in cases:
            small, large = run(size), run(10 * size)
            small_title, large_title = title.format(size), title.format(10 * size)
            results.record(small_title, small.milliseconds, "ms")
            results.record(large_title, large.milliseconds, "ms", most=round(MOST_GROWTH * small.milliseconds))
            results.record(f"{small_title}, peak memory", small.peak_mib, "MiB")
            # Most of a process is its own code, which would hide any growth in a ratio of the peaks.
            allowed = round(SLACK_MIB + MOST_COPIES * (large.input_mib - small.input_mib), 1)
            results.record(f"{large_title}, more memory", large.peak_mib - small.peak_mib, "MiB", most=allowed)
