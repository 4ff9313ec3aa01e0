"""A cluster and a cloud in which the files of events/ are true."""

import json
from datetime import datetime

from . import tools
from .cloud.events import Event
from .cloud.iam import Role
from .cloud.instance import Instance
from .cluster import objects
from .cluster.control_plane import ControlPlane
from .world import ACCOUNT, REGION, World

DEVELOPER = f"arn:aws:iam::{ACCOUNT}:role/developer"


def sample(name: str) -> Event:
    event: Event = json.loads((tools.ROOT / f"events/{name}.json").read_text())
    return event


def deploy(world: World, plane: ControlPlane) -> dict[str, str]:
    """Returns one environment for all the functions, since `cargo lambda watch` has only one."""
    cluster = world.cluster("lab", plane, endpoint=plane.url)
    stack = world.deploy(ClusterName="lab", EnableNodeDrainer="true", EnableNodeHealer="true")
    roles = world.cloud.iam.roles
    roles[DEVELOPER] = Role([it for function in stack.functions.values() for it in roles[function.role].statements])
    roles[stack.reader_role].trusts.append(DEVELOPER)
    cluster.entries[DEVELOPER] = [f"eks-steward:{name}" for name in tools.FUNCTIONS]
    settings = {"CLUSTERS": cluster.name, "TOKEN_ROLE_ARN": stack.reader_role, "STACK": "lab"}
    return {"AWS_REGION": REGION} | world.cloud.environment(DEVELOPER) | settings


def add_dead_node(world: World, plane: ControlPlane) -> None:
    """The Node `dead`, for terminated.json."""
    event = sample("terminated")
    instance = _launch_before(world, event, event["detail"]["instance-id"])
    instance.state = "terminated"
    objects.worker(plane.kube, "dead", instance, renewed=instance.launched)


def add_leaving_node(world: World, plane: ControlPlane) -> None:
    """The Node `leaving`, for terminate-hook.json."""
    event = sample("terminate-hook")
    instance = _launch_before(world, event, event["detail"]["EC2InstanceId"])
    objects.node(plane.kube, "leaving", instance)
    world.cloud.autoscaling.begin(instance, token=event["detail"]["LifecycleActionToken"], timeout=7200)


def _launch_before(world: World, event: Event, instance_id: str) -> Instance:
    instance = world.launch(id=instance_id)
    instance.launched = datetime.fromisoformat(event["time"]).timestamp() - 3600
    return instance
