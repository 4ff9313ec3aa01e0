"""The main job, with the real controller manager and scheduler."""

import pytest
from helpers import changes, named_pods

from steward_lab.cluster import objects
from steward_lab.processes import wait_for
from steward_lab.traffic import before, refuse


@pytest.fixture
def cluster(world, live_plane):
    return world.cluster("prod", live_plane)


@pytest.fixture
def home(world, machines):
    """The Node on which the pod db-0 is running, with its volume."""
    machines.detach_seconds = 1
    return machines.start_stateful_set("db", world.workers(2))


def test_a_stateful_pod_moves_and_the_node_goes_last(world, remover, machines, home, traffic):
    kube, attached_at_the_end = machines.kube, []

    def look():
        attached_at_the_end.extend(each["spec"]["nodeName"] for each in kube.all("volumeattachments"))

    traffic.on("delete nodes", before(look))
    world.ec2.enter(machines.instances[home], "terminated")
    remover.deliver_all()

    assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != home
    assert home not in kube.names("nodes") + attached_at_the_end
    writes = changes(traffic)
    # The controllers also write to the Node, so its taint or its deletion may take a second try.
    deletion = writes.index("delete pods")
    assert set(writes[:deletion]) == {"patch nodes"} and set(writes[deletion + 1 :]) == {"delete nodes"}


def test_a_stateful_pod_moves_after_a_lost_race(world, remover, machines, home, traffic):
    machines.frozen.add(home)
    machines.kube.delete("nodes", home)
    world.ec2.enter(machines.instances[home], "terminated")
    # Without this the attachment's deletion would move it too, at a resync. So only the empty Node can.
    traffic.on("delete volumeattachments", refuse(404, "NotFound"))

    run = remover.deliver_all()
    assert run.metric("RacesLost") == 1 and "empty-node-deleted" in run.outcomes(), run.items
    assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != home
    assert home not in machines.kube.names("nodes")


@pytest.mark.parametrize(("state", "effect"), [("terminated", ""), ("stopped", "NoSchedule")])
def test_a_stateful_pod_with_a_blanket_toleration_moves(world, remover, machines, state, effect):
    for name, instance in world.workers(2).items():
        machines.join(name, instance)
    objects.stateful_set(machines.kube, "db", tolerations=[{"operator": "Exists", "effect": effect}])
    home = machines.await_start("db-0")
    with remover.polling():
        world.ec2.enter(machines.instances[home], state)
        assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != home

    runs = remover.all_so_far()
    assert named_pods(runs, "pod-deleted") == ["db-0"] and runs.metric("NodesStuck") == runs.metric("RacesLost") == 0
