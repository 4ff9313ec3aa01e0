"""The hard case: the Node is NotReady already, the baseline policy is racing us, and the only event is late."""

import math
import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from statistics import median
from typing import NamedTuple

from ..cluster import objects
from ..cluster.cloud_controller import POLL_SECONDS, deleting_dead_nodes
from ..cluster.control_plane import QUICK_BINDING, ControlPlane
from . import PROCESSES, Results, require
from .side_by_side import Trial, new_trials, run_staggered

TRIALS, TRIALS_IN_A_CLUSTER = 30, 10
EVENT_DELAY, MARGIN_SECONDS = 1, 3
# Time for the node controller to taint the NotReady Node.
NOT_READY_SECONDS = 2
# Longer than the controller's resync, for which a pod waits if nothing frees its volume.
TIMEOUT_SECONDS = 120
FEWEST_FOR_A_MEDIAN = 5

# Another controller that deletes the Node. Its context is entered when the machine dies.
Rival = Callable[[Trial], AbstractContextManager[None]]


class Race(NamedTuple):
    is_won: bool
    # From `terminated` to the pod running again.
    seconds: float


def baseline_policy(it: Trial) -> AbstractContextManager[None]:
    first_after = random.Random(it.name).uniform(0, POLL_SECONDS)
    return deleting_dead_nodes(it.kube, {it.home: it.instance}, first_after)


def immediate_deletion(it: Trial) -> AbstractContextManager[None]:
    it.kube.delete("nodes", it.home)
    return nullcontext()


def trial(it: Trial, rival: Rival) -> Race:
    it.machines.frozen.add(it.home)
    # A Node turns NotReady because its Lease has lapsed.
    objects.renew_lease(it.kube, it.home, time.time() - 60)
    it.kube.patch("nodes", it.home, status={"conditions": [objects.ready_condition("Unknown", time.time())]})
    processes = [it.remover.process(), *(it.remover.start() for _ in range(PROCESSES - 1))]
    time.sleep(NOT_READY_SECONDS)
    died, it.instance.state = time.monotonic(), "terminated"
    event = it.world.ec2.event(it.instance, "terminated")
    with it.remover.polling(processes), rival(it):
        time.sleep(EVENT_DELAY)
        it.world.events.put(event)
        took = it.seconds_until_the_pod_runs(died, TIMEOUT_SECONDS)
    require(took < math.inf, f"{it.pod} did not run again within {TIMEOUT_SECONDS} s")
    runs = it.remover.all_so_far()
    return Race(runs.metric("NodesFenced") > 0 and runs.metric("RacesLost") == 0, took)


def races(plane: ControlPlane, prefix: str, count: int, rival: Rival) -> list[Race]:
    names, done = [f"{prefix}{number}" for number in range(count)], list[Race]()
    for first in range(0, count, TRIALS_IN_A_CLUSTER):
        with new_trials(plane, names[first : first + TRIALS_IN_A_CLUSTER]) as trials:
            for it in trials:
                objects.stateful_set(it.kube, it.name, **it.placement)
            done += run_staggered(trials, lambda it: trial(it, rival))
    return done


def measure(results: Results) -> None:
    with closing(ControlPlane(controllers=True, flags=QUICK_BINDING)) as plane:
        raced = races(plane, "raced", TRIALS, baseline_policy)
        title, won = "races won, median", [race for race in raced if race.is_won]
        results.record(f"races won, of {TRIALS}", len(won))
        if len(won) < FEWEST_FOR_A_MEDIAN:
            title = "with no competing deletion, median"
            won = races(plane, "alone", FEWEST_FOR_A_MEDIAN, lambda _: nullcontext())
        most = results.record(title, median(race.seconds for race in won), "s") + MARGIN_SECONDS
        results.record("every race, median", median(race.seconds for race in raced), "s")
        results.record("every race, slowest", max(race.seconds for race in raced), "s", most=most)

        lost = races(plane, "lost", TRIALS, immediate_deletion)
        results.record("Node deleted before every event, median", median(race.seconds for race in lost), "s")
        results.record("Node deleted before every event, slowest", max(race.seconds for race in lost), "s", most=most)
