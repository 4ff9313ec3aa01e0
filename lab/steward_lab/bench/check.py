"""`eks-steward check` of 200 clusters with all four functions, through the command."""

import json
import os
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from .. import command, tools
from ..cluster import objects
from ..cluster.control_plane import ControlPlane
from ..world import World
from . import Results, deploy, require

CLUSTERS, TRIALS = int(os.environ.get("CLUSTERS", "200")), int(os.environ.get("TRIALS", "3"))


def measure(results: Results) -> None:
    """OTHER_BUILD may name a folder with another commit's five binaries, which then take turns with these."""
    with closing(ControlPlane()) as plane, World() as world:
        objects.clear(plane.kube)
        config = {"clusters": [{"tags": {"fleet": "yes"}}]}
        stack = deploy(world, config, EnableNodeDrainer="true", EnableNodeHealer="true")
        # The command searches the log for each function's last scheduled run, unless the function is new.
        for function in stack.functions.values():
            function.modified -= 3600
            [schedule] = (it for it in function.properties["Events"].values() if it["Type"] == "Schedule")
            function.invoke(json.loads(schedule["Properties"]["Input"]))
        for number in range(CLUSTERS):
            cluster = world.cluster(f"cluster-{number:03}", plane, tags={"fleet": "yes"})
            world.admit(cluster, stack.role_parameters())
        builds = {"this build": tools.release_binaries()}
        if other := os.environ.get("OTHER_BUILD"):
            builds["the other build"] = {name: Path(other, name) for name in builds["this build"]}

        def seconds(binaries: dict[str, Path]) -> float:
            for name, function in stack.functions.items():
                function.command = [binaries[name]]
                del function.history[1:]
            started = time.monotonic()
            done = command.run(world, "check", "--json", binary=binaries["eks-steward"])
            took, answer = time.monotonic() - started, json.loads(done.stdout)
            failures = [item["reason"] for item in answer["items"] if "cause" in item]
            require(len(answer["clusters"]) == CLUSTERS, f"the check missed some clusters: {failures[:3]}")
            require(answer["ok"] or binaries is not builds["this build"], f"the check failed: {failures[:3]}")
            if failures:
                print(f"    the other build reported {len(failures)} failures, such as: {failures[0]}")
            return took

        trials = [{name: seconds(binaries) for name, binaries in builds.items()} for _ in range(TRIALS)]
        for name in builds:
            results.record(f"check of {CLUSTERS} clusters, {name}, median", median(it[name] for it in trials), "s")
        if other:
            ratios = (it["this build"] / it["the other build"] for it in trials)
            results.record("this build over the other, median", median(ratios), "x", most=1.1)
