"""Takes a run that succeeds, fails each of its outside calls in turn in each way, and delivers again."""

import itertools
import json
import math
import re
from collections import Counter
from contextlib import nullcontext, suppress

import pytest
from helpers import AWS_SECRET, EVERY_FUNCTION, HEAL, MINUTE, SWEEP, hung_worker, mark, scanned_world, taints

from steward_lab import traffic
from steward_lab.clock import rfc3339
from steward_lab.cloud.instance import ScheduledEvent
from steward_lab.cloud.verifier import verify
from steward_lab.cluster import objects
from steward_lab.runtime import Died
from steward_lab.world import kubernetes_secret

# These last for the whole invocation, so that no library's retry hides them.
LASTING = {"500": traffic.refuse(500), "dropped": traffic.drop, "429": traffic.refuse(429), "hang": traffic.hang}
# These are sat through, so each function meets them only in its first call of each kind.
SLOW = ("429", "hang")
# What the report must say of each.
SEEN = {"500": "answered (500|InternalFailure)", "429": "answered (429|Throttling)", "hang": "got no answer"}
# A throttle is waited out for as long as there is time. This leaves it seven seconds, which is past a call's limit.
THROTTLED_TIMEOUT = 10
# The longest back-off of a failed message.
LONGEST_DELAY = 20


class Scenario:
    """A cluster with bystanders, and one job for one function."""

    def __init__(self, world, plane):
        objects.clear(plane.kube)
        self.world, self.kube = world, plane.kube
        world.cluster("prod", plane)
        self.stack = world.deploy(ClusterName="prod", **EVERY_FUNCTION)
        objects.attachment(self.kube, "theirs", "alive", objects.worker(self.kube, "alive", world.launch()))
        self.kube.create("secrets", "theirs", stringData={"key": "value"})
        self.bystanders = self.read_bystanders()
        self.begin()
        world.traffic.calls.clear()

    def read_bystanders(self):
        names = [("nodes", "alive"), ("pods", "alive-pod"), ("volumeattachments", "theirs"), ("secrets", "theirs")]
        return [self.kube.get(*each) for each in names]

    def check_safety(self):
        assert self.read_bystanders() == self.bystanders

    def run(self):
        """Returns whether the job is done."""
        self.function.deliver(within=self.function.queue.visibility)
        return not self.function.queue.messages

    def end_state(self):
        attachments = [
            (it["metadata"]["name"], "deletionTimestamp" in it["metadata"]) for it in self.kube.all("volumeattachments")
        ]
        return (
            [(it["metadata"]["name"], it["spec"].keys()) for it in self.kube.all("nodes")],
            self.kube.names("pods"),
            attachments,
        )


class Removal(Scenario):
    def begin(self):
        self.function = self.stack.remover
        instance = objects.worker(self.kube, "dead", self.world.launch(), self.world.clock.now() - MINUTE)
        # Unlike the ReplicaSet's, this pod takes a trial delete and a status.
        objects.pod(self.kube, "dead-job", "dead", objects.owner("Job"), restartPolicy="Never")
        objects.attachment(self.kube, "volume", "dead", instance)
        self.world.ec2.enter(instance, "terminated")
        # A stale claim about the bystander comes in the same batch.
        alive = next(iter(self.world.ec2.instances.values()))
        self.world.events.put(self.world.ec2.event(alive, "terminated"))
        self.world.traffic.on("get volumeattachments", traffic.before(self.detach))

    def detach(self):
        is_registered = "providerID" in self.kube.get("nodes", "dead").get("spec", {})
        if is_registered and not self.kube.get("pods", "dead-pod"):
            objects.detach(self.kube, "volume")


class LostRace(Removal):
    def begin(self):
        super().begin()
        self.kube.delete("nodes", "dead")


class Sweep(Removal):
    def run(self):
        return not self.function.invoke(SWEEP).error


class Adoption(Scenario):
    """Only its Lease shows that a new machine is using the dead one's Node."""

    def begin(self):
        self.function = self.stack.remover
        instance = objects.worker(self.kube, "adopted", self.world.launch(), self.world.clock.now() + MINUTE)
        self.world.ec2.enter(instance, "terminated")

    def check_safety(self):
        super().check_safety()
        assert taints(self.kube, "adopted") == [] and self.kube.get("pods", "adopted-pod")

    def end_state(self):
        return super().end_state(), mark(self.kube, "adopted")["step"]


class Drain(Scenario):
    def begin(self):
        self.function = self.stack.drainer
        self.action = self.world.cloud.autoscaling.begin(objects.worker(self.kube, "leaving", self.world.launch()))
        # As if the scheduler had bound it. A pod that names its Node and is newer than the notice would stay.
        self.kube.patch("pods", "leaving-pod", metadata={"managedFields": [{}]})
        # In a hook's first minute, an action that a killed run had completed would be asked about again.
        self.world.events.put(self.action.event | {"time": rfc3339(self.world.clock.now() - MINUTE)})
        self.world.traffic.on("list pods", traffic.before(self.stop_the_pod))
        self.world.traffic.on("list nodes", traffic.before(self.report_status))

    def report_status(self):
        """On a Node that never changes, catching the index up takes a second."""
        self.kube.patch("nodes", "leaving", status={"nodeInfo": {"bootID": str(len(self.world.traffic.calls))}})

    def stop_the_pod(self):
        if "deletionTimestamp" in self.kube.get("pods", "leaving-pod").get("metadata", {}):
            self.kube.delete("pods", "leaving-pod")

    def run(self):
        # A drain takes two passes. A second one that failed would start the cluster's cool-down.
        return super().run() or (not self.function.history[-1].metric("MessagesFailed") and super().run())

    def check_safety(self):
        super().check_safety()
        assert not (self.action.result and self.kube.get("pods", "leaving-pod"))

    def end_state(self):
        return super().end_state(), self.action.result, mark(self.kube, "leaving", "node-drainer")["uncordon"]


class Maintenance(Scenario):
    """One Node is due, with a pod on a local volume and one without. Another's cordon has ended."""

    def begin(self):
        self.function = self.stack.drainer
        [due] = objects.local_stateful_set(self.kube, "db", {"due": self.world.launch()})
        due.scheduled.append(ScheduledEvent("instance-retirement", self.world.clock.now() + 60 * MINUTE))
        objects.pod(self.kube, "web", "due", objects.owner("ReplicaSet"))
        self.world.traffic.on("list pods", traffic.before(self.stop_the_pod))
        times = {"at": rfc3339(due.launched + 2), "expires": rfc3339(due.launched + 3)}
        ended = {"eks-steward/node-drainer": json.dumps({"format": "v1", "uncordon": True, "reason": "", **times})}
        objects.node(
            self.kube, "stayed", self.world.launch(), metadata={"annotations": ended}, spec={"unschedulable": True}
        )

    def stop_the_pod(self):
        if "deletionTimestamp" in self.kube.get("pods", "web").get("metadata", {}):
            self.kube.delete("pods", "web")

    def run(self):
        run = self.function.invoke(SWEEP)
        return not run.error and not self.kube.get("pods", "web")

    def check_safety(self):
        super().check_safety()
        assert "deletionTimestamp" not in self.kube.get("pods", "db-0")["metadata"]


class Heal(Scenario):
    def begin(self):
        self.function = self.stack.healer
        self.world.clock.is_injected = True
        self.world.ec2.health.quick_stop_seconds = math.inf
        self.hung = hung_worker(self.world, self.kube)

    def run(self):
        """A place that a failed run has taken is that run's for five minutes."""
        if self.world.traffic.calls:
            self.world.clock.advance(5 * MINUTE)
        return not self.function.invoke(HEAL).error

    def check_safety(self):
        super().check_safety()
        assert [it.state for it in self.world.ec2.instances.values()] in (["running"] * 2, ["running", "stopping"])

    def end_state(self):
        ledger = json.loads(self.kube.get("configmaps", "node-healer")["data"]["ledger"])
        return super().end_state(), self.hung.state, [entry["node"] for entry in ledger["switchOffs"]]


class FirstToken(Scenario):
    def begin(self):
        self.function = self.stack.refresher

    def run(self):
        return not self.function.invoke({}).error

    def published(self):
        in_aws = [self.world.aws_secret(AWS_SECRET)] if any(self.world.cloud.secrets.versions.values()) else []
        return list(filter(None, [*in_aws, kubernetes_secret(self.kube)]))

    def check_safety(self):
        super().check_safety()
        for fields in self.published():
            assert verify(fields["token"], "prod", "us-east-1", self.world.cloud.iam) == self.stack.reader_role

    def end_state(self):
        renewed = self.function.invoke({}).metric("TokenValiditySeconds") > 10 * MINUTE
        versions = sum(map(len, self.world.cloud.secrets.versions.values()))
        return renewed, versions, [fields.keys() for fields in self.published()]


class Renewal(FirstToken):
    def begin(self):
        super().begin()
        self.world.clock.is_injected = True
        self.run()
        self.function.stop()
        self.kube.patch("secrets", "cluster-auth", stringData={"theirs": "kept"})
        fields = self.world.aws_secret(AWS_SECRET) | {"theirs": "kept"}
        self.world.client("secretsmanager").put_secret_value(SecretId=AWS_SECRET, SecretString=json.dumps(fields))
        self.world.clock.advance(10 * MINUTE)

    def check_safety(self):
        super().check_safety()
        assert [fields["theirs"] for fields in self.published()] == ["kept"] * 2


def inject_fault(scenario, name, occurrence, kind):
    """Runs once with a fault in that call. Returns whether the run got as far as the call."""
    function, seen = scenario.function, itertools.count()
    fault = {"reply lost": traffic.lose_reply, "killed": traffic.after(function.process().child.kill), **LASTING}[kind]
    times = 1000 if kind in LASTING else 1
    rule = traffic.FaultRule(lambda call: call.name == name and next(seen) >= occurrence, fault, times)
    scenario.world.traffic.rules.insert(0, rule)
    usual = function.timeout
    function.timeout = THROTTLED_TIMEOUT if kind == "429" else usual
    # Otherwise, Died fails the test: it means that the function did not reply before its deadline.
    with suppress(Died) if kind == "killed" else nullcontext():
        scenario.run()
    scenario.world.traffic.rules.remove(rule)
    function.timeout = usual
    return rule.times < times


def check_report(function, name, kind):
    """The cause that was seen is named, and a message comes back soon."""
    run = function.history[-1]
    said = [line for line in function.all_so_far().logs if "reason" in line]
    assert not [line for line in said if line.get("cause") == "NoNetworkPath" or "VPC" in line["reason"]]
    assert {line["cause"] for line in said if "cause" in line} <= {"Unavailable", "OutOfTime"}
    # An Event is given one second, so its failure is often just that.
    if name != "create events":
        assert any(re.search(SEEN.get(kind, "got no answer"), line["reason"]) for line in said), str(said)
    if "batchItemFailures" in run.reply and not name.startswith("sqs:"):
        assert function.queue.longest_delay() <= LONGEST_DELAY


def clean_run(plane, new_scenario):
    """How often it makes each call, and its end state."""
    with scanned_world() as world:
        clean = new_scenario(world, plane)
        assert clean.run()
        calls, expected = Counter(call.name for call in world.traffic.calls), clean.end_state()
    # How many watches a catch-up takes varies from run to run.
    return {name: 1 if name.startswith("watch") else count for name, count in calls.items()}, expected


def fail_and_recover(plane, new_scenario, name, occurrence, kind, expected):
    print(f"failing {name}, number {occurrence + 1}")
    # How often a call is made can vary a little too.
    for _ in range(3):
        with scanned_world() as world:
            scenario = new_scenario(world, plane)
            reached = inject_fault(scenario, name, occurrence, kind)
            if reached and kind in LASTING:
                check_report(scenario.function, name, kind)
            scenario.check_safety()
            assert any(scenario.run() for _ in range(3))
            scenario.check_safety()
            assert scenario.end_state() == expected
        if reached:
            return
    # The clean run may itself have made the call again, after a time-out on a busy machine.
    assert occurrence >= clean_run(plane, new_scenario)[0][name]


@pytest.mark.parametrize(
    ("new_scenario", "kind"),
    [
        *itertools.product(
            [Removal, LostRace, Sweep, Adoption, Drain, Heal, FirstToken, Renewal],
            ["500", "dropped", "reply lost", "killed"],
        ),
        # Its writes are those of Drain, and each of its runs waits two seconds for a pod.
        pytest.param(Maintenance, "500", marks=pytest.mark.slow),
        pytest.param(Maintenance, "killed", marks=pytest.mark.slow),
    ],
)
def test_whichever_call_fails_nothing_is_harmed_and_the_end_is_the_same(plane, new_scenario, kind):
    calls, expected = clean_run(plane, new_scenario)
    for name, count in calls.items():
        for occurrence in range(count):
            fail_and_recover(plane, new_scenario, name, occurrence, kind, expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SLOW)
@pytest.mark.parametrize(
    ("new_scenario", "covered_by"),
    [
        (Removal, None),
        (LostRace, Removal),
        (Drain, None),
        (Maintenance, Drain),
        (Heal, None),
        (FirstToken, None),
        (Renewal, FirstToken),
    ],
)
def test_a_call_that_hangs_past_its_limit_or_stays_throttled_is_named(plane, new_scenario, covered_by, kind):
    covered = clean_run(plane, covered_by)[0] if covered_by else {}
    calls, expected = clean_run(plane, new_scenario)
    for name in calls.keys() - covered:
        fail_and_recover(plane, new_scenario, name, 0, kind, expected)
