"""The columns of the matrix. Each event happens to both clusters at once, and waits for proof that it has.

The control planes have short timers: a silent Node is missed after 10 seconds, not 50, and its pods are evicted after
`TOLERATION_SECONDS`, not five minutes. So "short" means that Kubernetes misses the Node but evicts nothing, as in a
real outage of one to five minutes.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from helpers import HEAL, MINUTE

from steward_lab.cloud.instance import ScheduledEvent
from steward_lab.cluster import objects
from steward_lab.cluster.control_plane import TOLERATION_SECONDS

from .comparison import TOLERANCE
from .trial import eventually

MACHINES = ("home", "second", "third")
# Between two stops: more than two heartbeats. Both gaps together must be less than the pods' toleration.
STAGGER = 5


def short_stop(trial):
    trial.stop("home")
    trial.await_silence("home")
    trial.sweep()
    trial.start("home")


def long_stop(trial):
    trial.stop("home")
    trial.until("the evictions", lambda arm: arm.apps_at_home() <= {"daemon-set", "patient-bare-pod"})
    trial.sweep()
    trial.until("the injector to move", lambda arm: arm.workloads["injector"].is_up())
    trial.sweep()
    trial.start("home")


def stop_all_at_once(trial):
    trial.enter(MACHINES, "stopping")
    for machine in MACHINES:
        trial.finish_stopping(machine)
    trial.await_silence(*MACHINES)
    start_all(trial, first="third")


def stop_one_by_one(trial, night, first_to_start):
    for machine in MACHINES:
        next_stop = time.monotonic() + STAGGER
        trial.stop(machine)
        time.sleep(max(0, next_stop - time.monotonic()))
    trial.await_silence(*MACHINES)
    # With no Node left, Kubernetes lifts its taints and evicts nothing, however long the night.
    time.sleep(night)
    start_all(trial, first=first_to_start)


def start_all(trial, first):
    """A sweep finds one Node Ready, and the others still stopped."""
    trial.start(first)
    trial.until("the first Node to return", lambda arm: arm.is_ready(first))
    trial.functions.run("node-remover")
    trial.start(*(machine for machine in MACHINES if machine != first))


def termination(trial):
    """A group launches a successor in the same zone, which joins when the Node has been missed."""
    trial.enter(["home"], "shutting-down")
    time.sleep(2)
    trial.enter(["home"], "terminated")
    trial.await_silence("home")
    trial.launch("successor")


def scheduled_reboot(trial):
    """The two hours pass as the event's time is brought forward."""
    event = ScheduledEvent("system-reboot", time.time() + 110 * MINUTE)
    for arm in trial.arms:
        arm.instance("home").scheduled.append(event)
    trial.sweep()
    # Long enough for a pod that was evicted with nowhere to go to show.
    trial.wait(2 * TOLERANCE)
    for arm in trial.arms:
        arm.workloads["job-without-retries"].finish()
    event.not_before = time.time() + 5 * MINUTE
    trial.sweep()

    event.not_before = time.time()
    with trial.unreachable("home"):
        for arm in trial.arms:
            arm.machines.reboot(arm.home)
        trial.await_silence("home")
    trial.until("the Node to return", lambda arm: arm.is_ready("home"))
    event.description = f"[Completed] {event.description}"
    trial.sweep()


def partition(trial):
    """The machine passes EC2's checks throughout. Its silence is backdated, to beyond `heal.silentFor`."""
    healer = trial.functions.stack.healer

    def status_checks():
        return sum(call.party == healer.role for call in trial.world.traffic.named("ec2:DescribeInstanceStatus"))

    with trial.unreachable("home"):
        trial.await_silence("home")
        for arm in trial.arms:
            objects.fall_silent(arm.kube, arm.home, time.time() - 4 * MINUTE)
        before = status_checks()
        trial.functions.begin("node-healer")
        trial.sweep()
        eventually("the healer to judge the machine, and look again", lambda: status_checks() >= before + 2)
        # That run reports only when it ends. A dry run says at once what it sees.
        healer.invoke(HEAL | {"dryRun": True}, healer.start())


@dataclass
class Event:
    happen: Callable
    # Exactly what Kubernetes alone loses.
    losses: set[str]
    # A function, and outcomes that it must report.
    function: str
    outcomes: set[str]
    # With a webhook's only backend on `home`, the remover moves nothing from a stopped machine. Otherwise, on `third`.
    are_webhooks_at_home: bool = True


# A Job's pod is found dead after a boot, and nothing has called that a disruption.
AFTER_A_BOOT = {"job", "job-without-retries"}
AFTER_EVICTION = {"job-without-retries", "bare-pod", "empty-dir", "sidecar", "fail-closed-webhook"}
KEPT, MOVED = {"fenced", "pod-left", "restored"}, {"fenced", "pod-deleted", "restored"}

EVENTS = {
    "short-stop": Event(short_stop, AFTER_A_BOOT, "node-remover", {"cordoned", "restored"}),
    "short-stop-with-the-webhooks-elsewhere": Event(
        short_stop, AFTER_A_BOOT, "node-remover", MOVED, are_webhooks_at_home=False
    ),
    "long-stop": Event(long_stop, AFTER_EVICTION, "node-remover", {"cordoned", "restored"}),
    "all-stop-at-once": Event(stop_all_at_once, AFTER_A_BOOT, "node-remover", KEPT),
    "all-stop-in-turn-and-the-last-starts-first": Event(
        partial(stop_one_by_one, night=0, first_to_start="third"),
        AFTER_A_BOOT,
        "node-remover",
        MOVED,
        are_webhooks_at_home=False,
    ),
    "all-stop-in-turn-for-a-night-and-the-first-starts-first": Event(
        partial(stop_one_by_one, night=TOLERATION_SECONDS - STAGGER, first_to_start="home"),
        AFTER_A_BOOT,
        "node-remover",
        MOVED,
        are_webhooks_at_home=False,
    ),
    "termination": Event(
        termination,
        AFTER_EVICTION | {"patient-bare-pod", "local-volume"},
        "node-remover",
        {"fenced", "pod-deleted", "removed"},
    ),
    "scheduled-reboot": Event(scheduled_reboot, {"job"}, "node-drainer", {"maintenance", "pod-evicted"}),
    "partition": Event(partition, set(), "node-healer", {"waiting"}),
}
