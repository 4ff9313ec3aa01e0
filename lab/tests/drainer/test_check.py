"""What `check` says of the hooks that another tool has left behind."""

import pytest
from helpers import CHECK

from steward_lab import command
from steward_lab.cluster import objects


@pytest.fixture
def group(world, kube):
    objects.node(kube, "worker", world.launch(tags={"aws:autoscaling:groupName": "workers"}))
    world.add_drain_hook("workers")
    return "workers"


@pytest.mark.parametrize("config", [None, {"drain": {"hooks": []}}])
@pytest.mark.parametrize(("result", "cost"), [("ABANDON", "is terminated"), ("CONTINUE", "waits until it times out")])
def test_a_launch_hook_is_named_with_its_cost_and_fails_nothing(world, deploy, group, config, result, cost):
    drainer = deploy(config).drainer
    assert drainer.invoke(CHECK).outcomes(check="launch hook") == []

    world.cloud.autoscaling.add_launch_hook(world.launch(), group, "left-behind", result)
    run = drainer.invoke(CHECK)
    [item] = [it for it in run.items if it.get("check") == "launch hook"]
    assert run.reply["ok"] and item["outcome"] == "not-verified" and "delete-lifecycle-hook" in item["fix"]
    assert "workers has the launch hook left-behind" in item["reason"] and cost in item["reason"]


def test_the_command_prints_it(world, stack, group):
    world.cloud.autoscaling.add_launch_hook(world.launch(), group, "left-behind", "ABANDON")
    done = command.run(world, "check")

    assert done.returncode == 0 and "left-behind" in done.stdout and "delete-lifecycle-hook" in done.stdout
