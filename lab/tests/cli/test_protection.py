"""A green `check` means protected: live, with working tokens, triggers and alarms."""

import re

import pytest
from helpers import MINUTE, SWEEP

from cli import CALLER
from steward_lab.world import ACCOUNT, REGION

TOPIC = f"arn:aws:sns:{REGION}:{ACCOUNT}:pager"

pytestmark = pytest.mark.usefixtures("healthy_stack")


def failures(answer):
    return {(it["function"], it["check"]) for it in answer["items"] if "cause" in it}


def test_a_dry_run_or_a_missing_topic_is_never_green(run, world, plane, deploy):
    text = run("check")
    assert "the alarms have no topic, so they tell nobody" in text and text.splitlines()[-1].startswith("! ")

    dev = world.cluster("dev", plane)
    options = {"AlarmTopicArn": TOPIC, "EnableTokenRefresher": "false"}
    world.admit(dev, deploy(config={"clusters": [{"name": "dev", "dryRun": True}]}, **options).role_parameters())
    text = run("check")
    assert re.search(r"^! dev .* only watched ", text, re.MULTILINE) and re.search(
        r"^✓ prod .* live ", text, re.MULTILINE
    )
    assert "tell nobody" not in text and text.splitlines()[-1].startswith(
        "! The check passed in 2 clusters. It is a dry"
    )

    deploy(DryRun="true", **options)
    assert [it["live"] for it in run("check", "--json")["clusters"]] == [False]


def test_the_clusters_of_one_region_share_each_call_to_ec2(run, world, plane, deploy, traffic):
    stack = deploy(config={"clusters": [{"name": "a"}, {"name": "b"}]}, EnableTokenRefresher="false")
    for name in "ab":
        world.admit(world.cluster(name, plane), stack.role_parameters())
    traffic.calls.clear()
    items = run("check", "--json")["items"]
    assert sum(it.get("check") == "ec2:DescribeInstances" for it in items) == 3 * 3
    assert len(traffic.named("ec2:DescribeInstances")) == 3


def test_the_soonest_expiry_is_shown_and_an_expired_token_fails(run, clock, stack):
    clock.is_injected = True
    stack.refresher.stop()
    stack.refresher.invoke({})
    assert re.search(r"prod .* live +in 1\dm ", run("check"))

    clock.advance(20 * MINUTE)
    assert re.search(r"✗ prod .* live +expired ", run("check", expect=1))
    assert ("token-refresher", "destination") in failures(run("check", "--json", expect=1))


def test_each_trigger_that_is_disabled_or_missing_fails_the_check(run, deploy, caller):
    stack = deploy(EnableNotifications="true", NotificationTopicArn=TOPIC)
    assert failures(run("check", "--json", role=CALLER)) == set()

    for name in ("RemoverRule", "TokenRefresherRefresh", "NotificationRule"):
        stack.rules[name].state = "DISABLED"
    del stack.rules["NodeHealerHeal"], stack.rules["DrainerRule"]
    stack.remover.queue_trigger_state = "Disabled"

    assert failures(run("check", "--json", "--cluster", "prod", role=CALLER, expect=1)) == {
        ("node-remover", "event rule"),
        ("node-remover", "queue trigger"),
        ("token-refresher", "schedule"),
        ("node-healer", "schedule"),
        ("node-drainer", "event rule"),
        ("stack", "notification rule"),
    }
    assert "`aws events enable-rule --name eks-steward-RemoverRule`" in run("check", expect=1)

    del stack.rules["NotificationRule"]
    assert ("stack", "notification rule") in failures(run("check", "--json", role=CALLER, expect=1))


def test_a_schedule_that_has_stopped_running_fails_the_check_at_any_log_level(run, deploy):
    stack = deploy(LogLevel="error")
    for function in stack.functions.values():
        function.modified -= 20 * MINUTE
    stack.remover.invoke(SWEEP)
    stack.refresher.invoke({})
    stack.healer.invoke({"action": "heal"})
    # An operator's plan is no scheduled run.
    stack.drainer.invoke(SWEEP | {"dryRun": True})
    assert failures(run("check", "--json", expect=1)) == {("node-drainer", "scheduled runs")}

    stack.drainer.invoke(SWEEP)
    assert failures(run("check", "--json")) == set()


def test_a_caller_who_may_not_read_the_triggers_is_told_and_the_check_is_not_green(run, deploy, caller):
    deploy(AlarmTopicArn=TOPIC).remover.modified -= 20 * MINUTE
    caller.statements = [
        it for it in caller.statements if it["Action"] in ("lambda:ListFunctions", "lambda:InvokeFunction")
    ]
    text = run("check", role=CALLER)
    assert "! trigger-not-verified" in text and text.splitlines()[-1].startswith("! The check passed")
    for right in ("events:ListRules", "lambda:ListEventSourceMappings", "logs:FilterLogEvents"):
        assert f"Allow {right} to your own role" in text
