"""An admission webhook that fails closed and can't be reached. test_failover.py has it with the real controllers."""

import pytest
from helpers import MINUTE, SWEEP, changes

from steward_lab.cluster import objects
from steward_lab.cluster.webhook import deletion_webhook
from steward_lab.web import Response

NAME = "ip-10-0-0-1.ec2.internal"


def webhook_down(*_):
    message = 'Internal error occurred: failed calling webhook "policy.example.com": connection refused'
    return Response.json({"kind": "Status", "status": "Failure", "code": 500, "message": message}, 500)


def database(kube, name, node, **spec):
    metadata = objects.owner("StatefulSet") | {"labels": {"app": name}}
    objects.pod(kube, name, node, metadata, volumes=objects.claim(kube, name), **spec)


@pytest.fixture
def guarded(plane, worker, kube):
    """The instance of a Node whose one pod can't be deleted."""
    instance = worker(NAME, silent_for=MINUTE)
    kube.patch("pods", f"{NAME}-pod", metadata={"labels": {"app": "web"}})
    with deletion_webhook(plane, ["web", "blocked"], lambda _: False):
        yield instance


def test_one_that_stays_down_is_given_up_on_with_an_alarm(world, clock, remover, kube, guarded):
    for state, outcome in [("shutting-down", "pod-left"), ("terminated", "pod-kept")]:
        world.ec2.enter(guarded, state)
        assert "webhook that is down" in remover.deliver().reason("waiting")
        clock.advance(2 * MINUTE)
        run = remover.deliver()
        assert "failed calling webhook" in run.reason(outcome) and not remover.queue.messages

    assert run.metric("NodesStuck") == 1 and kube.names("nodes") == []


def test_a_sweep_waits_for_it_too(remover, traffic, worker):
    worker().state = "shutting-down"
    traffic.on("delete pods", webhook_down, times=2)
    outcomes = remover.invoke(SWEEP).outcomes()

    assert "waiting" in outcomes and "pod-terminating" in outcomes and "failed" not in outcomes


def test_a_blocked_pod_does_not_hold_back_one_that_goes_after_the_node(world, remover, kube, guarded):
    database(kube, "tolerant", NAME, tolerations=[{"operator": "Exists"}])
    world.ec2.enter(guarded, "terminated")
    remover.deliver()
    remover.deliver()

    assert kube.names("pods") == [f"{NAME}-pod"] and remover.queue.messages


def test_after_a_lost_race_a_blocked_pod_holds_back_no_other_pods_volume(world, remover, kube, traffic, guarded):
    for name in ("free", "blocked"):
        database(kube, name, NAME)
        objects.attachment(kube, name, NAME, guarded)
    kube.delete("nodes", NAME)
    world.ec2.enter(guarded, "terminated")
    remover.deliver()
    remover.deliver()

    assert "free" not in kube.names("pods") and changes(traffic).count("create nodes") == 1
    assert "delete volumeattachments" not in changes(traffic)


def test_a_blocked_taint_is_waited_for(world, remover, worker, kube, traffic):
    traffic.on("patch nodes", webhook_down, times=1)
    world.ec2.enter(worker(), "terminated")

    assert remover.deliver().outcomes() == ["waiting"] and "removed" in remover.deliver().outcomes()


def test_the_volumes_are_freed_without_an_empty_node_that_is_blocked(world, remover, worker, kube, traffic):
    instance = worker(NAME, silent_for=MINUTE)
    objects.attachment(kube, "volume", NAME, instance)
    kube.delete("nodes", NAME)
    traffic.on("create nodes", webhook_down)
    world.ec2.enter(instance, "terminated")

    assert {"no-empty-node", "volume-freed"} <= {*remover.deliver().outcomes()} and not remover.queue.messages


def test_a_blocked_status_delays_only_a_pod_that_needs_its_condition(world, remover, worker, kube, traffic):
    instance = worker()
    objects.pod(kube, "operated", "worker", objects.owner("Cluster"))
    objects.pod(kube, "job", "worker", objects.owner("Job"), restartPolicy="Never")
    traffic.on("patch pods/status", webhook_down)
    world.ec2.enter(instance, "terminated")

    assert "webhook that is down" in remover.deliver().reason("waiting") and kube.names("pods") == ["job"]
