"""`drain.loadBalancerWait`, for a Node that is a load balancer's target and has no pod to evict."""

import pytest
from helpers import LOAD_BALANCER_EXCLUSION, MINUTE, changes

from steward_lab.cluster import objects

WAIT = {"loadBalancerWait": "5m"}


@pytest.fixture
def target(world, kube):
    instance = world.launch()
    objects.node(kube, "worker", instance)
    return instance


@pytest.fixture
def drainer(clock, deploy):
    return deploy({"drain": WAIT}).drainer


def test_the_hook_is_kept_alive_for_the_wait_whichever_process_gets_it(clock, drainer, scale_in, target, kube):
    action = scale_in(target, timeout=2 * MINUTE)
    for _ in range(5):
        assert "drain.loadBalancerWait is 5m" in drainer.deliver().reason("waiting") and action.result is None
        assert LOAD_BALANCER_EXCLUSION in kube.get("nodes", "worker")["metadata"]["labels"]
        drainer.stop()
        clock.advance(61)

    assert drainer.deliver().outcomes() == ["drained", "completed"] and action.result == "CONTINUE"


def test_the_wait_counts_from_the_label_and_not_from_the_notice(clock, drainer, scale_in, target, kube):
    kube.patch("nodes", "worker", metadata={"labels": {LOAD_BALANCER_EXCLUSION: "by-hand"}})
    clock.advance(6 * MINUTE)
    scale_in(target)

    assert drainer.deliver().outcomes() == ["cordoned", "drained", "completed"]


def test_the_deadline_cuts_the_wait_short_and_raises_the_alarm(clock, deploy, scale_in, target):
    drainer = deploy({"drain": WAIT | {"deadline": "1m"}}).drainer
    action = scale_in(target)
    drainer.deliver()
    clock.advance(MINUTE)
    run = drainer.deliver()

    assert "drain.loadBalancerWait" in run.reason("timed-out") and run.metric("DrainsTimedOut") == 1
    assert action.result == "CONTINUE"


def test_a_machine_that_goes_during_the_wait_has_its_hook_completed(drainer, scale_in, target):
    action = scale_in(target)
    drainer.deliver()
    target.state = "shutting-down"

    assert drainer.deliver().outcomes() == ["kept", "completed"] and action.result == "CONTINUE"


def test_a_spot_warning_does_not_wait(world, drainer, target):
    world.events.put(world.ec2.spot_warning(target))

    assert drainer.deliver().outcomes() == ["cordoned", "drained"] and not drainer.queue.messages


def test_a_dry_run_does_not_wait(deploy, scale_in, target, traffic):
    drainer = deploy({"drain": WAIT}, DryRun="true").drainer
    scale_in(target)

    assert drainer.deliver().outcomes() == ["would-drain"] and not drainer.queue.messages and changes(traffic) == []
