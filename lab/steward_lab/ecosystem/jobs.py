"""The main job of each function and of the command, for whichever binaries are under test."""

import json
from pathlib import Path

from .. import command, tools
from ..cloud.instance import worker_tags
from ..cluster import objects
from ..cluster.control_plane import ControlPlane
from ..stack import Stack
from ..world import World, kubernetes_secret
from . import confirm

CLUSTER = "lab"
# Long enough for EC2's status check to fail.
HUNG_SECONDS = 300


def deploy(world: World, plane: ControlPlane, template: Path = tools.ROOT / "template.yaml") -> Stack:
    world.cluster(CLUSTER, plane)
    return world.deploy(template=template, ClusterName=CLUSTER, EnableNodeDrainer="true", EnableNodeHealer="true")


def remove_a_node(world: World, plane: ControlPlane, stack: Stack) -> None:
    instance = objects.worker(plane.kube, "dead", world.launch(), renewed=world.clock.now() - 60)
    world.ec2.enter(instance, "terminated")
    stack.remover.deliver_all()
    confirm(not plane.kube.get("nodes", "dead"), "node-remover removes a Node")


def publish_a_token(world: World, plane: ControlPlane, stack: Stack) -> None:
    stack.refresher.invoke({"action": "refresh"})
    published = [world.aws_secret(f"eks-steward/{CLUSTER}/token"), kubernetes_secret(plane.kube)]
    users = {plane.whoami(fields) for fields in published}
    confirm(users == {stack.reader_role}, "token-refresher publishes a token that kubectl logs in with")


def drain_a_node(world: World, plane: ControlPlane, stack: Stack) -> None:
    kube = plane.kube
    action = world.cloud.autoscaling.begin(objects.worker(kube, "leaving", world.launch()))
    world.events.put(action.event)
    stack.drainer.deliver()
    is_cordoned = kube.get("nodes", "leaving")["spec"].get("unschedulable")
    is_evicted = "deletionTimestamp" in kube.get("pods", "leaving-pod")["metadata"]
    confirm(is_cordoned and is_evicted and not action.result, "node-drainer cordons a Node and evicts its pod")
    # As the kubelet does, once the pod has stopped.
    plane.kubectl("delete", "pod", "leaving-pod", "--force")
    stack.drainer.deliver_all()
    confirm(action.result == "CONTINUE", "it then lets Auto Scaling go on")


def stop_a_hung_machine(world: World, plane: ControlPlane, stack: Stack) -> None:
    # The healer leaves alone a cluster that is mostly silent.
    for number in range(10):
        objects.worker(plane.kube, f"healthy-{number}", world.launch(zone_letter="ab"[number % 2]))
    instance = objects.worker(plane.kube, "hung", world.launch(tags=worker_tags(CLUSTER)))
    objects.fall_silent(plane.kube, "hung", world.clock.now() - HUNG_SECONDS)
    world.ec2.health.hang(instance, seconds_ago=HUNG_SECONDS)
    stack.healer.invoke({"action": "heal"})
    confirm(instance.state in ("stopping", "stopped"), "node-healer switches off a hung machine")


def use_the_command(world: World, plane: ControlPlane, binary: Path, examples: Path) -> None:
    """After `remove_a_node`, so that there is something to explain."""

    def output(*arguments: str | Path) -> str:
        done = command.run(world, *arguments, binary=binary)
        if done.returncode:
            raise SystemExit(f"FAILED: {arguments[0]} ended with {done.returncode}\n{done.stdout}{done.stderr}")
        return done.stdout

    fleet, manifests = examples / "three-accounts.yaml", world.folder / "manifests.yaml"
    confirm("is valid" in output("validate", fleet), f"{output('--version').strip()} validates a config")
    manifests.write_text(output("manifests", examples / "minimal.yaml", "--cluster=prod"))
    confirm("node-remover" in plane.kubectl("apply", "--dry-run=server", "-f", manifests), "its manifests apply")
    parameters = output("parameters", fleet).split()
    confirm("MemberAccounts=111122223333,444455556666" in parameters, "it derives a fleet's parameters")
    [cluster] = json.loads(output("check", "--json"))["clusters"]
    confirm(cluster["passed"] and not cluster["failed"], "its check passes")
    [node] = json.loads(output("explain", "dead", "--json"))["nodes"]
    confirm("removed" in [event["outcome"] for event in node["events"]], "it explains the Node's removal")
