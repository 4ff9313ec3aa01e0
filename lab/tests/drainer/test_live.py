"""Drains with the real disruption, StatefulSet and attach-detach controllers."""

import time

import pytest
from helpers import MINUTE, changes

from steward_lab.clock import rfc3339
from steward_lab.cluster import objects
from steward_lab.cluster.attacher import EbsSeconds
from steward_lab.processes import wait_for


@pytest.fixture
def cluster(world, live_plane):
    return world.cluster("prod", live_plane)


@pytest.fixture
def guarded(world, machines):
    """The Node of the pod db-0, whose disruption budget allows nothing."""
    kube = machines.kube
    home = machines.start_stateful_set("db", {f"worker-{side}": world.launch() for side in "ab"})
    kube.create("poddisruptionbudgets", "keep-db", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}})
    wait_for("the budget", lambda: kube.get("poddisruptionbudgets", "keep-db")["status"]["currentHealthy"])
    return home


def test_a_budget_that_refuses_for_ever_is_named_at_the_deadline(world, clock, stack, machines, guarded):
    action = world.cloud.autoscaling.begin(machines.instances[guarded])
    world.events.put(action.event)
    for _ in range(5):
        stack.drainer.deliver()
        assert action.result is None
        clock.advance(3 * MINUTE)
    blocked = stack.drainer.deliver().reason("timed-out")

    assert "pod default/db-0" in blocked and "keep-db" in blocked
    assert (action.heartbeats, action.result) == (6, "CONTINUE") and machines.running_on("db-0") == guarded


def test_once_the_budget_allows_it_the_pod_moves_before_the_machine_goes(world, stack, machines, guarded, traffic):
    kube, instance = machines.kube, machines.instances[guarded]
    machines.attacher.seconds, machines.stop_seconds["db-0"] = EbsSeconds(live_detach=1), 1
    action = world.cloud.autoscaling.begin(instance)
    world.events.put(action.event)
    assert "keep-db" in stack.drainer.deliver().reason("waiting")

    kube.patch("poddisruptionbudgets", "keep-db", spec={"minAvailable": 0})
    stack.drainer.deliver_all()
    assert action.result == "CONTINUE" and not [name for name in changes(traffic) if name.startswith("delete")]
    assert guarded not in [each["spec"]["nodeName"] for each in kube.all("volumeattachments") + kube.all("pods")]
    assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != guarded

    world.ec2.enter(instance, "shutting-down", "terminated")
    stack.remover.deliver_all()
    assert guarded not in kube.names("nodes")


def test_a_pod_whose_template_names_the_node_is_evicted_once(world, stack, machines, traffic):
    def pods():
        return {pod["metadata"]["name"] for pod in machines.kube.all("pods") if machines.is_running(pod)}

    instance = machines.join("worker", world.launch())
    objects.deployment(machines.kube, "named", nodeName="worker")
    first = wait_for("the pod to run", pods)
    action = world.cloud.autoscaling.begin(instance)
    # Creation times are whole seconds, and a real event takes about one to arrive.
    action.event["time"] = rfc3339(time.time() - 1)
    world.events.put(action.event)
    stack.drainer.deliver()
    wait_for("its replacement to run", lambda: pods() - first)
    stack.drainer.deliver_all()

    assert [call.target for call in traffic.named("create pods/eviction")] == list(first)
    assert action.result == "CONTINUE"


def test_a_spot_drain_ends_with_its_two_minutes(world, clock, stack, machines, guarded):
    world.events.put(world.ec2.spot_warning(machines.instances[guarded]))
    stack.drainer.deliver()
    clock.advance(2 * MINUTE)

    assert "keep-db" in stack.drainer.deliver().reason("timed-out") and not stack.drainer.queue.messages
