"""What clients see of four deaths, with real kubelets and containers, beside Kubernetes and EKS alone."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import mean

from ..cluster.attacher import REAL_EBS
from ..cluster.webhook import deletion_webhook
from ..kubelets.cluster import RealCluster
from ..kubelets.workloads import REQUEST_INTERVAL
from ..world import World
from . import PROCESSES, Results, chart, deaths, deploy, require
from .deaths import Death, Downtime, Seen, Trial

DEATHS: dict[str, Death] = {
    "power cut": deaths.power_cut,
    "termination": deaths.termination,
    "graceful termination": deaths.graceful_termination,
    "hang": deaths.hang,
}
# A kubelet reports a volume as in use only this often. A round's deaths are spread evenly over one such period.
STATUS_PERIOD, PHASES, FLOOR_ROUNDS = 10, 5, 3
WEBHOOK_OUTAGE = 45
MOST_FAILING, LEAST_GAIN, MOST_OVER_FLOOR, MOST_OVER_OUTAGE = 3, 10, 2, 10


def behind_a_webhook(trial: Trial) -> None:
    """A webhook on the database's deletion is down from the moment of death."""
    deaths.power_cut(trial)


class Arm:
    """One cluster, with two Nodes that outlive every death."""

    def __init__(self, cluster: RealCluster) -> None:
        self.cluster, self.spares = cluster, cluster.launch(2)
        cluster.attacher.seconds = REAL_EBS
        self.seen: dict[Death, list[Seen]] = defaultdict(list)

    def prepare(self, ways: Sequence[Death], phases: int = 1) -> list[tuple[float, Death, Trial]]:
        """A trial of each death at each phase, with its delay."""
        prepared = []
        for death in ways:
            machines = self.cluster.launch(phases, is_graceful=death is deaths.graceful_termination)
            for phase, machine in enumerate(machines):
                prepared.append((phase * STATUS_PERIOD / phases, death, Trial(self.cluster, machine, self.spares)))
        for _, _, trial in prepared:
            trial.wait_until_serving()
        return prepared

    def run(self, prepared: list[tuple[float, Death, Trial]]) -> None:
        def after(delay: float, death: Death, trial: Trial) -> None:
            time.sleep(delay)
            self.seen[death].append(trial.run(death))

        with ThreadPoolExecutor(len(prepared)) as pool:
            for running in [pool.submit(after, *each) for each in prepared]:
                running.result()


def with_the_remover(arm: Arm) -> None:
    remover = deploy(arm.cluster.world, ClusterName=arm.cluster.name).remover
    processes = [remover.start() for _ in range(PROCESSES)]
    rounds: list[list[Death]] = [[deaths.power_cut, deaths.power_cut_and_a_script]] * FLOOR_ROUNDS
    rounds.append([deaths.termination, deaths.graceful_termination, behind_a_webhook])
    for ways in rounds:
        prepared = arm.prepare(ways, PHASES)
        # One process is warm, as the schedule keeps it.
        remover.invoke({"action": "sweep"})
        guarded = {trial.database.name: trial for _, death, trial in prepared if death is behind_a_webhook}

        def is_up(app: str, guarded: dict[str, Trial] = guarded) -> bool:
            return time.monotonic() > guarded[app].died + WEBHOOK_OUTAGE

        with deletion_webhook(arm.cluster.plane, list(guarded), is_up), remover.polling(processes):
            arm.run(prepared)
        for _, _, trial in prepared:
            trial.clear()


def with_the_healer(arm: Arm, prepared: list[tuple[float, Death, Trial]]) -> None:
    stack = deploy(arm.cluster.world, ClusterName=arm.cluster.name, EnableNodeHealer="true")
    with stack.remover.polling(), stack.healer.scheduled({"action": "heal"}, first_after=30):
        arm.run(prepared)


def average(trials: list[Seen]) -> Seen:
    downtimes = [it.downtime for it in trials if it.downtime]
    parts = Downtime(*map(mean, zip(*downtimes, strict=True))) if len(downtimes) == len(trials) else None
    return Seen(mean(it.failing_seconds for it in trials), parts)


def record(results: Results, title: str, trials: list[Seen]) -> Seen:
    seen = average(trials)
    results.record(f"{title}: requests fail for", seen.failing_seconds, "s")
    results.record(f"{title}: the database writes after", seen.writes_after, "s")
    if seen.downtime:
        parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in seen.downtime._asdict().items())
        times = [it.writes_after for it in trials]
        print(f"    {parts}; trials: {len(times)}, from {min(times):.1f} to {max(times):.1f} s")
    return seen


def measure(results: Results) -> None:
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        # All first, since a new World resets the simulated AWS services that they share.
        worlds = {name: stack.enter_context(World()) for name in ("alone", "removed", "healed")}
        # The healer has a cluster of its own: it holds back while other Nodes are silent.
        alone, removed, healed = (Arm(stack.enter_context(RealCluster(it, name))) for name, it in worlds.items())
        for_alone, for_healed = alone.prepare(list(DEATHS.values())), healed.prepare([deaths.hang])
        waiting = [pool.submit(alone.run, for_alone), pool.submit(with_the_healer, healed, for_healed)]
        with_the_remover(removed)
        for each in waiting:
            each.result()

    tended, pairs = removed.seen | healed.seen, {}
    for name, death in DEATHS.items():
        pairs[name] = record(results, f"{name}, alone", alone.seen[death]), record(results, name, tended[death])
        require(pairs[name][1].writes_after < math.inf, f"the database did not write again after a {name}")
    chart.draw(pairs)

    worst = max(it.failing_seconds for it in tended[deaths.termination])
    results.record("termination: requests fail for, at worst", worst, "s", most=MOST_FAILING)
    gain = pairs["termination"][0].failing_seconds / max(worst, REQUEST_INTERVAL)
    results.record("termination: alone over that", gain, "x", least=LEAST_GAIN)
    ours = pairs["power cut"][1].writes_after
    floor = record(results, "power cut, a script", tended[deaths.power_cut_and_a_script]).writes_after
    results.record("power cut: eks-steward less the script", ours - floor, "s", most=MOST_OVER_FLOOR)
    delayed = record(results, f"power cut, webhook down {WEBHOOK_OUTAGE} s", tended[behind_a_webhook]).writes_after
    results.record(
        "the outage's cost, less its own length", delayed - ours - WEBHOOK_OUTAGE, "s", most=MOST_OVER_OUTAGE
    )
