"""`eks-steward drill`. The test plays the person: it reads the command that is printed, and kills the machine."""

import re
from contextlib import ExitStack

import pytest
from helpers import HEAL, MINUTE

from cli import CALLER
from cli.drills import started_drill
from steward_lab import command, tools
from steward_lab.cloud.instance import worker_tags
from steward_lab.cluster import objects
from steward_lab.traffic import refuse
from steward_lab.world import ACCOUNT, REGION


@pytest.fixture
def drill(world, healthy_stack, caller):
    world.cloud.logs.page_size = 1000
    with ExitStack() as cleanup:
        cleanup.enter_context(healthy_stack.remover.polling())

        def start(*arguments):
            line = [tools.binaries()["eks-steward"], "drill", *arguments]
            return cleanup.enter_context(started_drill(line, env=command.environment(world, CALLER)))

        yield start


class TestOnRealControllers:
    @pytest.fixture
    def cluster(self, world, live_plane):
        return world.cluster("prod", live_plane)

    @pytest.fixture
    def home(self, world, machines):
        return machines.start_stateful_set("db", world.workers(3, tags=worker_tags("prod")))

    def test_a_termination(self, world, drill, machines, home, traffic):
        instance, logs = machines.instances[home], world.cloud.logs
        running = drill(home, "--within", "2m")
        assert running.command == f"aws ec2 terminate-instances --region {REGION} --instance-ids {instance.id}"
        assert f"account {ACCOUNT}" in running.shown and re.search(r"recovers +StatefulSet default/db", running.shown)

        # One line arrives after later ones, and a poll fails.
        logs.has_arrived = lambda line: '"cordoned"' not in line
        traffic.on("logs:FilterLogEvents", refuse(400, "InvalidParameterException"), times=1)
        world.ec2.enter(instance, "shutting-down")
        running.await_text("pod-terminating")
        logs.has_arrived = lambda _: True
        world.ec2.enter(instance, "terminated")
        text = running.finish()

        for outcome in ("cordoned", "fenced", "pod-recovered", "failover"):
            assert text.count(f"node-remover  {outcome} ") == 1
        assert text.count("the event terminated") == 1 and re.search(r"shutdown +\d+s .*EC2", text)
        assert re.search(r"✓ default/db-0 +recovers +back after", text) and "meets --within 2m" in text

    def test_a_stop(self, world, drill, machines, home):
        instance = machines.instances[home]
        running = drill(home, "--kill", "stop", "--json")
        assert running.command == f"aws ec2 stop-instances --region {REGION} --instance-ids {instance.id}"

        world.ec2.enter(instance, "stopping", "stopped")
        answer = running.finish()

        [pod] = answer["pods"]
        assert (pod["pod"], pod["predicted"], pod["result"]) == ("default/db-0", "recovers", "recovered")
        assert sum(it["seconds"] for it in pod["stages"]) == pod["seconds"] and "was stopped" in answer["summary"]
        assert answer["ok"] and answer["events"][0]["outcome"] == "received"
        assert machines.running_on("db-0") not in (home, None)

    def test_a_hang(self, world, stack, drill, machines, home):
        instance, health = machines.instances[home], world.ec2.health
        running = drill(home, "--kill", "hang")
        assert running.command.startswith(f"aws ssm send-command --region {REGION} --instance-ids {instance.id} ")

        # It is backdated, so that the healer need not wait for minutes.
        health.quick_stop_seconds = 1
        health.hang(instance, seconds_ago=5 * MINUTE)
        objects.fall_silent(machines.kube, home, world.clock.now() - 5 * MINUTE)
        stack.healer.invoke(HEAL)
        text = running.finish()

        assert re.search(r"node-healer +switched-off", text) and "the hang before it" in " ".join(text.split())
        assert re.search(r"✓ default/db-0 +recovers +back after", text)


def test_a_node_with_no_pod_with_a_claim_ends_the_drill(world, drill, worker):
    instance = worker()
    running = drill("worker", "--within", "1s")
    world.ec2.enter(instance, "terminated")
    assert "no pod with a claim" in running.finish()


def test_a_pod_that_stays_on_its_stopped_machine_misses_within(world, kube, drill, worker):
    instance = worker()
    objects.pod(kube, "db-0", "worker", objects.owner("StatefulSet"), volumes=objects.claim(kube, "db"))
    running = drill("worker", "--within", "1h")
    world.ec2.enter(instance, "stopping", "stopped")
    assert re.search(r"✗ default/db-0 .* stayed on the machine", running.finish(expect=1))


def test_a_drill_in_which_nothing_dies_times_out(drill, worker):
    worker()
    answer = drill("worker", "--timeout", "1s", "--json").finish(expect=1)
    assert (answer["timedOut"], answer["died"], answer["events"]) == (True, False, [])


@pytest.mark.usefixtures("healthy_stack")
def test_no_command_is_printed_for_a_drill_that_cannot_work(run, world, plane, cluster, deploy, worker, caller):
    def refusal(node="worker", expect=3, **options):
        error = run("drill", node, "--timeout", "1s", expect=expect, **options)
        assert "--instance-ids" not in error
        return " ".join(error.split())

    worker()
    deploy(DryRun="true")
    assert "prod is only watched" in refusal()
    deploy(LogLevel="warn")
    assert "LogLevel=info" in refusal()
    stack = deploy()
    assert "has the Node nowhere" in refusal("nowhere", expect=2)
    worker("ignored", metadata={"labels": {"eks-steward/ignore": "true"}})
    assert "has the label eks-steward/ignore" in refusal("ignored")
    caller.statements = [it for it in caller.statements if it["Action"] != "logs:FilterLogEvents"]
    assert "Allow logs:FilterLogEvents" in refusal(role=CALLER)
    del cluster.entries[stack.drainer.role]
    assert re.search("LoginRefused .* the check failed for prod", refusal())
    del cluster.entries[stack.remover.role]
    assert re.search("LoginRefused .* no cluster that could be audited", refusal())

    dev = world.cluster("dev", plane)
    stack = deploy(config={"clusters": [{"name": "dev"}]}, EnableTokenRefresher="false")
    world.admit(dev, stack.role_parameters())
    assert "one of these: dev, prod." in refusal(expect=2)
