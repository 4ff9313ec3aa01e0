"""What 0.2.0 was the first to store or to ship, after an upgrade in the middle of its work."""

import json

import pytest
from helpers import HEAL, LOAD_BALANCER_EXCLUSION, MINUTE, SWEEP, hung_worker, is_cordoned, mark

from steward_lab import command
from steward_lab.world import ACCOUNT, REGION

from .releases import Release

RELEASE = Release("0.2.0")


@pytest.fixture
def stack(deploy):
    return deploy(Config=RELEASE.config, EnableNotifications="true")


def test_a_machine_that_was_shutting_down_loses_its_node(world, stack, kube):
    instance = RELEASE.add_node(world, kube, "shutting-down", age=MINUTE)
    assert mark(kube, "shutting-down")["step"] == "cordoned"
    world.ec2.enter(instance, "terminated")

    assert "removed" in stack.remover.deliver_all().outcomes() and kube.names("nodes") == kube.names("pods") == []


def test_a_node_drained_for_maintenance_is_put_back_once_the_event_has_gone(world, stack, kube):
    RELEASE.add_node(world, kube, "maintenance", age=10 * MINUTE)
    assert LOAD_BALANCER_EXCLUSION in kube.get("nodes", "maintenance")["metadata"]["labels"]

    assert "restored" in stack.drainer.invoke(SWEEP).outcomes()
    assert not is_cordoned(kube, "maintenance") and mark(kube, "maintenance", "node-drainer") is None
    assert LOAD_BALANCER_EXCLUSION not in kube.get("nodes", "maintenance")["metadata"].get("labels", {})


@pytest.mark.parametrize(("minutes_ago", "outcome"), [(30, "held-back"), (70, "switched-off")])
def test_a_switch_off_in_its_ledger_counts_for_an_hour(world, stack, kube, worker, minutes_ago, outcome):
    ledger = RELEASE.moved(RELEASE.stored["ledger"], RELEASE.shift(minutes_ago * MINUTE))
    kube.patch("configmaps", "node-healer", data={"ledger": ledger})
    for number in range(10):
        worker(f"healthy-{number}", world.launch(zone_letter="ab"[number % 2]))
    hung_worker(world, kube, "next")
    stack.healer.timeout = 7
    run = stack.healer.invoke(HEAL)

    assert run.outcomes(node="next") == [outcome]
    assert ("maxPerHour" in run.reason(outcome)) == (outcome == "held-back")


def test_a_fault_that_it_notified_is_not_sent_again_and_its_digest_is_sent(world, stack, traffic):
    record = RELEASE.moved(RELEASE.stored["notified"], RELEASE.shift(6 * MINUTE))
    name = "/eks-steward/eks-steward/notified/node-remover"
    world.client("ssm").put_parameter(Name=name, Value=record, Type="String", Overwrite=True)
    traffic.on(lambda call: call.party == "prod", lambda call, _: call.error(401, "Unauthorized"))

    assert stack.remover.invoke(SWEEP).error == "LoginRefused"
    [digest] = world.events.published
    assert (digest["detail-type"], digest["detail"]["counts"]["changes"]) == ("Digest", {"cordoned": 4})


@pytest.mark.parametrize("example", RELEASE.stored["parameters"])
def test_its_example_configs_are_valid_and_give_the_same_parameters(world, example):
    arguments = [RELEASE.folder / "examples" / example, f"--account={ACCOUNT}", f"--region={REGION}", "--json"]

    assert json.loads(command.run(world, "validate", *arguments).stdout)["faults"] == []
    assert json.loads(command.run(world, "parameters", *arguments).stdout) == RELEASE.stored["parameters"][example]
