from contextlib import closing

import pytest
from helpers import EVERY_FUNCTION, scanned_world

from steward_lab.cluster import objects
from steward_lab.cluster.control_plane import ControlPlane
from steward_lab.cluster.machines import Machines


def pytest_collection_modifyitems(items):
    """Slow tests, and those on the real controllers, go first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: not (item.get_closest_marker("slow") or "live_plane" in item.fixturenames))


@pytest.fixture(scope="session")
def first_server():
    with closing(ControlPlane(login_cache="0s")) as plane:
        yield plane


@pytest.fixture(scope="session")
def second_server():
    with closing(ControlPlane(login_cache="0s")) as plane:
        yield plane


@pytest.fixture
def plane(first_server):
    """An API server without controllers, so that only the function and the test change anything."""
    objects.clear(first_server.kube)
    return first_server


@pytest.fixture
def other_plane(second_server):
    objects.clear(second_server.kube)
    return second_server


@pytest.fixture
def live_plane():
    """With controllers. They remember volumes, so no two tests share them."""
    with closing(ControlPlane(controllers=True)) as plane:
        yield plane


@pytest.fixture
def kube(plane):
    return plane.kube


@pytest.fixture
def machines(live_plane):
    with closing(Machines(live_plane.kube)) as machines:
        yield machines


@pytest.fixture
def world():
    with scanned_world() as world:
        yield world


@pytest.fixture
def clock(world):
    world.clock.is_injected = True
    return world.clock


@pytest.fixture
def traffic(world):
    return world.traffic


@pytest.fixture
def cluster(world, plane):
    return world.cluster("prod", plane)


@pytest.fixture
def deploy(world, cluster):
    def deploy(config=None, **parameters):
        defaults = {"ClusterName": cluster.name, "LogLevel": "debug", **EVERY_FUNCTION}
        return world.deploy(config=config, **defaults | parameters)

    return deploy


@pytest.fixture
def stack(deploy):
    return deploy()


@pytest.fixture
def remover(stack):
    return stack.remover


@pytest.fixture
def refresher(stack):
    return stack.refresher


@pytest.fixture
def worker(world, kube):
    """Adds a Node with the pod NAME-pod, and returns its instance. For a fresh Lease, see remover/test_adoption.py."""

    def worker(name="worker", instance=None, silent_for=objects.QUIET, **more):
        return objects.worker(kube, name, instance or world.launch(), world.clock.now() - silent_for, **more)

    return worker


@pytest.fixture
def peer(world, kube):
    """The instance of a Ready Node with no pods, to which those of a stopped machine could go."""
    instance = world.launch()
    objects.node(kube, "peer", instance)
    return instance


@pytest.fixture
def stop_after_a_hang(world, kube, peer):
    """Such a stop loses every pod that will be replaced."""

    def stop(instance, name="worker"):
        objects.fall_silent(kube, name, world.clock.now() - 300)
        world.ec2.enter(instance, "stopping", "stopped")

    return stop


@pytest.fixture
def scale_in(world):
    def scale_in(instance, **options):
        action = world.cloud.autoscaling.begin(instance, **options)
        world.events.put(action.event)
        return action

    return scale_in
