"""A cluster that has the tags, and has yet to let the functions in."""

import pytest
from helpers import CHECK, HEAL, MINUTE, SWEEP, causes, is_cordoned

from steward_lab.cluster import objects

NEW, TAGS = "us-east-1/new", {"env": "dev"}
CONFIG = {"clusters": [{"tags": TAGS}]}
FAILURES = ("ClustersUnreachable", "SweepFailed", "HealFailed", "MessagesFailed")


@pytest.fixture
def new(world, clock, other_plane):
    return world.cluster("new", other_plane, tags=TAGS)


@pytest.fixture
def stack(deploy, new):
    return deploy(CONFIG)


def schedule(stack):
    return [(stack.remover, SWEEP), (stack.drainer, SWEEP), (stack.healer, HEAL), (stack.refresher, {})]


def assert_only_not_onboarded(run):
    assert run.error is None and not causes(run) and [run.metric(name) for name in FAILURES] == [0] * 4
    assert run.outcomes(cluster=NEW) == ["not-onboarded"] and run.metric("ClustersNotOnboarded") == 1
    assert "create-access-entry --cluster-name new" in run.reason("not-onboarded")


def assert_failed(run):
    assert run.error == "LoginRefused" and run.metric("ClustersUnreachable") > 0
    assert "not-onboarded" not in run.outcomes()


def test_it_fails_no_run_but_fails_every_check(stack):
    for function, payload in schedule(stack):
        assert_only_not_onboarded(function.invoke(payload))
        assert "LoginRefused" in causes(function.invoke(CHECK), cluster=NEW)
    assert stack.refresher.history[0].metric("TokenValiditySeconds") > 10 * MINUTE


def test_one_that_is_named_is_a_failure(deploy, new):
    for function, payload in schedule(deploy({"clusters": [{"name": "new"}, {"tags": TAGS}]})):
        assert_failed(function.invoke(payload))


def test_one_that_has_let_the_process_in_is_a_failure(world, clock, stack, new):
    world.admit(new, stack.role_parameters())
    for function, payload in schedule(stack):
        assert function.invoke(payload).error is None
    new.entries.clear()
    # The API server remembers a token that it has accepted, so the functions must come with new ones.
    clock.advance(3 * MINUTE)
    for function, payload in schedule(stack):
        assert_failed(function.invoke(payload))


def test_one_with_a_published_token_is_a_failure_in_a_new_refresher(world, clock, stack, new):
    world.admit(new, stack.role_parameters())
    stack.refresher.invoke({})
    stack.refresher.stop()
    new.entries.clear()
    clock.advance(20 * MINUTE)
    run = stack.refresher.invoke({})

    assert_failed(run)
    assert run.metric("TokenValiditySeconds") == 0


def test_a_hubs_401_is_not_blamed_on_the_discovered_cluster(world, deploy, cluster, new):
    to_hub = {"kubernetes": {"cluster": "prod"}}
    stack = deploy({"clusters": [{"tags": TAGS, "group": "dev"}], "tokens": [{"clusters": ["dev"], "to": [to_hub]}]})
    world.admit(new, stack.role_parameters())
    cluster.entries.clear()

    assert_failed(stack.refresher.invoke({}))


def test_an_event_that_it_might_own_is_left_to_the_sweep(world, clock, stack):
    world.ec2.enter(world.launch(), "terminated")
    assert_only_not_onboarded(stack.remover.deliver())
    assert stack.remover.queue.messages

    clock.advance(MINUTE)
    run = stack.remover.deliver()
    assert_only_not_onboarded(run)
    assert "left-to-sweep" in run.outcomes() and not stack.remover.queue.messages


@pytest.mark.parametrize("lets_us_in", [False, True])
def test_a_hook_that_it_might_own_is_never_completed_undrained(world, clock, stack, new, other_plane, lets_us_in):
    instance = objects.worker(other_plane.kube, "worker", world.launch())
    action = world.cloud.autoscaling.begin(instance)
    world.events.put(action.event)
    for _ in range(3):
        assert_only_not_onboarded(stack.drainer.deliver())
        clock.advance(4 * MINUTE)
    if lets_us_in:
        world.admit(new, stack.role_parameters())
        assert "pod-evicted" in stack.drainer.deliver().outcomes()
    else:
        stack.drainer.deliver()
        clock.advance(3 * MINUTE)
        run = stack.drainer.deliver()
        assert_only_not_onboarded(run)
        assert "timed-out" in run.outcomes() and not stack.drainer.queue.messages

    assert action.result is None and is_cordoned(other_plane.kube) == lets_us_in
