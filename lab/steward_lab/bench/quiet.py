"""What node-healer costs in a minute with nothing to heal: for 200 clusters, and for one of 5,000 Nodes."""

import time
from contextlib import closing

from ..cloud.functions import Function
from ..cluster import objects
from ..cluster.control_plane import ControlPlane
from ..world import World
from . import Results, deploy, require
from .scale import in_parallel, seconds

CLUSTERS, NODES_IN_EACH, NODES_IN_ONE, RUNS, MOST_MIB = 200, 20, 5000, 3, 64
HEAL = {"action": "heal"}


def add_leases(plane: ControlPlane, numbers: range) -> None:
    """Dated ahead, in place of kubelets that renew them. The healer reads no Node while they are fresh."""
    in_parallel(lambda number: objects.renew_lease(plane.kube, f"node-{number}", time.time() + 3600), numbers)


def quiet_minutes(results: Results, title: str, world: World, healer: Function, clusters: int) -> None:
    times = [seconds(lambda: healer.invoke(HEAL)) for _ in range(RUNS)]
    require(all(run.outcomes() == ["quiet"] * clusters for run in healer.history), "some cluster was not quiet")
    results.record(f"{title}: a cold run", times[0], "s")
    results.record(f"{title}: a warm run", times[-1], "s")
    costly = [call for call in world.traffic.calls if call.name == "list nodes" or call.name.startswith("ec2:")]
    results.record(f"{title}: Node lists and calls to EC2", len(costly), most=0)
    results.record(f"{title}: peak memory", healer.process().child.peak_mib(), "MiB", most=MOST_MIB)


def measure(results: Results) -> None:
    with closing(ControlPlane()) as plane:
        add_leases(plane, range(NODES_IN_EACH))
        with World() as world:
            stack = deploy(world, {"clusters": [{"tags": {"fleet": "yes"}}]}, EnableNodeHealer="true")
            for number in range(CLUSTERS):
                world.admit(world.cluster(f"cluster-{number}", plane, tags={"fleet": "yes"}), stack.role_parameters())
            quiet_minutes(results, f"{CLUSTERS} clusters", world, stack.healer, CLUSTERS)
        add_leases(plane, range(NODES_IN_EACH, NODES_IN_ONE))
        with World() as world:
            world.cluster("bench", plane)
            healer = deploy(world, ClusterName="bench", EnableNodeHealer="true").healer
            quiet_minutes(results, f"{NODES_IN_ONE:,} Nodes", world, healer, 1)
