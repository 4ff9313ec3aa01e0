"""Which alarms fire, by the lab's reading of CloudWatch's rules over the metrics that the real functions print."""

import pytest
from helpers import MINUTE, SWEEP, hung_worker

from steward_lab.alarms import firing


@pytest.fixture
def after_sweeps(clock):
    def after_sweeps(stack, count):
        for _ in range(count):
            clock.advance(5 * MINUTE)
            stack.remover.invoke(SWEEP)
        return firing(stack.template, stack.remover.all_so_far().logs, clock.now())

    return after_sweeps


def test_each_broken_cluster_fires_and_resolves_on_its_own(world, deploy, other_plane, traffic, after_sweeps):
    stack = deploy({"clusters": [{"name": "dev"}]})
    world.admit(world.cluster("dev", other_plane), stack.role_parameters())
    assert after_sweeps(stack, 2) == set()

    def break_cluster(name):
        return traffic.on(lambda call: call.party == name, lambda call, _: call.error(401, "Unauthorized"))

    whole_fleet = {("SweepAlarm",), ("UnreachableAlarm",)}
    dev, prod = (("ClusterFailingAlarm", f"us-east-1/{name}") for name in ("dev", "prod"))
    break_cluster("dev")
    assert after_sweeps(stack, 1) == set()
    assert after_sweeps(stack, 1) == whole_fleet | {dev}
    fault = break_cluster("prod")
    assert after_sweeps(stack, 2) == whole_fleet | {dev, prod}
    fault.times = 0
    assert after_sweeps(stack, 2) == whole_fleet | {dev}
    traffic.rules.clear()
    assert after_sweeps(stack, 2) == set()


@pytest.mark.parametrize("by_cluster", ["true", "false"])
def test_a_nodes_trouble_names_its_cluster_only_if_that_is_switched_on(world, kube, deploy, after_sweeps, by_cluster):
    stack = deploy(AlarmsByCluster=by_cluster)
    hung_worker(world, kube)

    named = {("ClusterAttentionAlarm", "us-east-1/prod", "silent")} if by_cluster == "true" else set()
    assert after_sweeps(stack, 1) == {("NodeSilentAlarm",)} | named
    assert stack.remover.all_so_far().metric("ClusterTrouble") == len(named)


@pytest.mark.parametrize(("by_cluster", "named"), [("true", ["us-east-1/new"]), ("false", [])])
def test_a_cluster_that_is_not_onboarded_raises_one_alarm(world, clock, deploy, other_plane, by_cluster, named):
    world.cluster("new", other_plane, tags={"a": "b"})
    stack = deploy({"clusters": [{"tags": {"a": "b"}}]}, AlarmsByCluster=by_cluster)
    for _ in range(3):
        clock.advance(5 * MINUTE)
        stack.remover.invoke(SWEEP)
        stack.drainer.invoke(SWEEP)
    for _ in range(3):
        clock.advance(MINUTE)
        stack.refresher.invoke({})
        stack.healer.invoke({"action": "heal"})

    runs = [run for function in stack.functions.values() for run in function.history]
    assert not any(run.error for run in runs)
    logs = [line for run in runs for line in run.logs]
    assert firing(stack.template, logs, clock.now()) == {("NotOnboardedAlarm", *named)}
