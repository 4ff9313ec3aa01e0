"""The drainer, when Auto Scaling is busy, late or gone."""

import json

import pytest
from helpers import MINUTE, causes, changes, is_cordoned

from steward_lab.traffic import refuse

HEARTBEAT, COMPLETE = "autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:CompleteLifecycleAction"
THROTTLE = refuse(400, "Throttling")


@pytest.fixture
def drainer(clock, stack):
    return stack.drainer


@pytest.fixture
def scale_in(world, worker):
    def scale_in(**options):
        action = world.cloud.autoscaling.begin(worker(), **options)
        world.events.put(action.event)
        return action

    return scale_in


def drain_for(seconds, drainer, clock):
    """Delivers the one message each time that it is due."""
    end = clock.now() + seconds
    while drainer.deliver() and drainer.queue.messages and clock.now() < end:
        [message] = drainer.queue.messages.values()
        clock.advance(round(message.visible_at - clock.now()))


@pytest.mark.parametrize(("timeout", "may_read_it"), [(30, True), (60, True), (30, False)])
def test_a_hook_with_a_short_timeout_is_kept_alive(clock, drainer, scale_in, kube, traffic, timeout, may_read_it):
    if not may_read_it:
        traffic.on("autoscaling:DescribeLifecycleHooks", refuse(403, "AccessDenied"))
    action = scale_in(timeout=timeout)
    drain_for(100, drainer, clock)
    kube.delete("pods", "worker-pod")
    drainer.deliver()

    assert action.result == "CONTINUE" and not causes(drainer.all_so_far())


@pytest.mark.parametrize(("fault", "reported"), [(THROTTLE, set()), (refuse(500), {"Unavailable"})])
def test_a_drain_goes_on_while_its_heartbeats_fail(clock, drainer, scale_in, kube, traffic, fault, reported):
    traffic.on(HEARTBEAT, fault)
    action = scale_in()
    assert "pod-evicted" in drainer.deliver().outcomes()

    clock.advance(4 * MINUTE)
    drainer.stop()
    kube.delete("pods", "worker-pod")
    drainer.deliver()
    assert action.result == "CONTINUE" and causes(drainer.all_so_far()) == reported


def test_an_old_notice_begins_no_drain_until_a_heartbeat_gets_through(clock, drainer, scale_in, kube, traffic):
    throttle = traffic.on(HEARTBEAT, THROTTLE)
    scale_in()
    clock.advance(3 * MINUTE)
    assert "no heartbeat has shown" in drainer.deliver().reason("waiting") and not is_cordoned(kube)

    traffic.rules.remove(throttle)
    assert "pod-evicted" in drainer.deliver().outcomes()


def test_an_action_that_begins_after_its_event_is_drained(clock, drainer, scale_in, kube):
    scale_in(lag=40)
    assert drainer.deliver().outcomes() == ["waiting"] and not is_cordoned(kube)

    clock.advance(40)
    assert "pod-evicted" in drainer.deliver().outcomes()


def test_an_action_that_has_already_ended_is_asked_about_for_a_minute(clock, drainer, scale_in, traffic):
    scale_in().result = "ABANDON"
    assert drainer.deliver().outcomes() == ["waiting"]

    clock.advance(MINUTE)
    assert drainer.deliver().outcomes() == ["ended"] and not drainer.queue.messages
    assert changes(traffic) == [HEARTBEAT] * 2


def test_a_hook_that_timed_out_in_the_queue_leaves_the_node_alone(clock, drainer, scale_in, kube):
    scale_in()
    clock.advance(5 * MINUTE)

    assert drainer.deliver().outcomes() == ["ended"] and not is_cordoned(kube)


@pytest.mark.parametrize("found_by", [HEARTBEAT, COMPLETE])
def test_a_group_that_is_deleted_ends_its_drain(world, clock, drainer, scale_in, kube, traffic, found_by):
    scale_in()
    drainer.deliver()
    world.cloud.autoscaling.delete_group()
    if found_by == HEARTBEAT:
        clock.advance(MINUTE)
    else:
        kube.delete("pods", "worker-pod")
    run = drainer.deliver()

    assert "has been deleted" in run.reason("ended") and not causes(run) and not drainer.queue.messages
    assert changes(traffic)[-1] == found_by


def test_a_throttled_completion_is_tried_again_in_this_pass_and_the_next(drainer, scale_in, kube, traffic):
    action = scale_in()
    kube.delete("pods", "worker-pod")
    throttle = traffic.on(COMPLETE, THROTTLE)
    usual, drainer.timeout = drainer.timeout, 7
    assert "Throttling" in drainer.deliver().reason("waiting") and action.result is None

    # More than the SDK's own three tries.
    throttle.times, drainer.timeout = 4, usual
    drainer.deliver()
    assert action.result == "CONTINUE" and not causes(drainer.all_so_far())


@pytest.mark.parametrize("date", ["9999-01-01T00:00:00Z", "9999-12-31T23:59:59Z"])
def test_a_mark_of_the_year_9999_is_reported_and_its_hook_completed(drainer, scale_in, kube, date):
    action = scale_in()
    mark = {"format": "v1", "at": date, "expires": date, "uncordon": True, "reason": "r"}
    kube.patch("nodes", "worker", metadata={"annotations": {"eks-steward/node-drainer": json.dumps(mark)}})

    assert "is unreadable" in drainer.deliver().reason("kept") and action.result == "CONTINUE"


def test_a_node_with_dates_of_the_year_9999_is_drained(drainer, scale_in, kube):
    scale_in()
    date = "9999-12-30T21:59:59Z"
    ready = {"type": "Ready", "status": "Unknown", "lastHeartbeatTime": date, "lastTransitionTime": date}
    kube.patch("nodes", "worker", status={"conditions": [ready]})
    kube.patch("nodes", "worker", spec={"taints": [{"key": "theirs", "effect": "NoSchedule", "timeAdded": date}]})

    assert "pod-evicted" in drainer.deliver().outcomes()
