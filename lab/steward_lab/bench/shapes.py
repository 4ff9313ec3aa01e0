"""From a death to the pod running again, for each shape of pod, while the dead Node is still Ready."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from statistics import median

from ..cluster import objects
from ..cluster.control_plane import QUICK_BINDING, ControlPlane
from ..processes import wait_for
from . import Results, require
from .side_by_side import Trial, new_trials, run_staggered

MARGIN_SECONDS = 2
# DefaultJobPodFailureBackOff, in Kubernetes' pkg/controller/job: the wait before a first failed pod is replaced.
JOB_BACK_OFF_SECONDS = 10
# Kubernetes takes a silent Node for Ready for at least 40 s. After that, its own taints would help.
TIMEOUT_SECONDS = 30
MOST_SECONDS_TO_REMOVE, KEPT_FOR_SECONDS, ORDINARY_TRIALS = 10, 5, 3


def stateful(*tolerations: dict[str, str]) -> Callable[[Trial], None]:
    return lambda it: objects.stateful_set(it.kube, it.name, tolerations=tolerations, **it.placement)


def job(it: Trial) -> None:
    objects.job(it.kube, it.name, **with_volume(it, it.name), **it.placement)


def beside_a_daemon(it: Trial) -> None:
    daemon = f"{it.name}-daemon"
    objects.daemon_set(it.kube, daemon, nodeSelector={"kubernetes.io/hostname": it.home}, **with_volume(it, daemon))
    stateful()(it)
    it.wait_until_running(daemon)


def with_volume(it: Trial, name: str) -> dict[str, object]:
    """For a pod's spec. Kubernetes attaches only a volume that a container mounts."""
    container = objects.CONTAINERS[0] | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    return {"containers": [container], "volumes": objects.claim(it.kube, name)}


def start_terminating(it: Trial) -> None:
    it.kube.delete("pods", it.pod, gracePeriodSeconds=300)


def exit_still_mounted(it: Trial) -> None:
    start_terminating(it)
    it.machines.report_exit(it.kube.get("pods", it.pod))
    is_mounted = it.kube.get("nodes", it.home)["status"].get("volumesInUse")
    require(is_mounted and it.kube.get("pods", it.pod), f"{it.pod} was cleared up before its machine died")


@dataclass(frozen=True)
class Shape:
    title: str
    create: Callable[[Trial], None]
    # What happens to the pod just before its machine dies.
    last_moment: Callable[[Trial], None] = lambda _: None
    back_off: float = 0


ORDINARY = Shape("ordinary", stateful())
TOLERATES_ALL = Shape("tolerates everything", stateful({"operator": "Exists"}))
BESIDE_A_DAEMON = Shape("beside a DaemonSet's volume", beside_a_daemon)
SHAPES = [
    Shape("a Job's", job, back_off=JOB_BACK_OFF_SECONDS),
    TOLERATES_ALL,
    Shape("tolerates every NoSchedule", stateful({"operator": "Exists", "effect": "NoSchedule"})),
    Shape("tolerates every NoExecute", stateful({"operator": "Exists", "effect": "NoExecute"})),
    Shape("tolerates out-of-service", stateful({"operator": "Exists", "key": "node.kubernetes.io/out-of-service"})),
    Shape("exited, still mounted", stateful(), exit_still_mounted),
    Shape("already terminating", stateful(), start_terminating),
    BESIDE_A_DAEMON,
]


@dataclass
class Outcome:
    running_again: float = math.inf
    node_removed: float = math.inf
    is_left_and_named: bool = False


def is_left_and_named(it: Trial, uid: str) -> bool:
    time.sleep(KEPT_FOR_SECONDS)
    metadata = it.kube.get("pods", it.pod).get("metadata", {})
    is_left = metadata.get("uid") == uid and "deletionTimestamp" not in metadata
    kept = [item for item in it.remover.all_so_far().items if item["outcome"] == "pod-kept" and item.get("attention")]
    return is_left and any(item.get("pod") == f"default/{it.pod}" for item in kept)


def seconds_until_the_node_goes(it: Trial, since: float) -> float:
    """And its message, so that every metric is in."""
    try:
        wait_for("the queue to empty", lambda: not it.remover.queue.messages, TIMEOUT_SECONDS)
    except TimeoutError:
        return math.inf
    return math.inf if it.kube.get("nodes", it.home) else time.monotonic() - since


def trial(it: Trial, shape: Shape, state: str) -> Outcome:
    it.machines.frozen.add(it.home)
    # So that every trial's last heartbeat is equally old, and the kubelet has ended its round.
    objects.renew_lease(it.kube, it.home)
    time.sleep(0.5)
    shape.last_moment(it)
    outcome, uid = Outcome(), it.kube.get("pods", it.pod).get("metadata", {}).get("uid")
    require(objects.has_condition(it.kube.get("nodes", it.home), "Ready"), f"{it.home} was NotReady before it died")
    with it.remover.polling():
        died = time.monotonic()
        it.world.ec2.enter(it.instance, state)
        if (shape, state) == (TOLERATES_ALL, "stopped"):
            wait_for("the remover's reply", lambda: len(it.remover.history) > 1)
            outcome.is_left_and_named = is_left_and_named(it, uid)
        else:
            outcome.running_again = it.seconds_until_the_pod_runs(died, TIMEOUT_SECONDS)
        if (shape, state) == (BESIDE_A_DAEMON, "terminated"):
            outcome.node_removed = seconds_until_the_node_goes(it, died)
    return outcome


def measure_state(results: Results, plane: ControlPlane, state: str) -> None:
    shapes = {f"{state}{number}": shape for number, shape in enumerate(SHAPES + [ORDINARY] * ORDINARY_TRIALS)}
    with new_trials(plane, list(shapes)) as trials:
        for it in trials:
            shapes[it.name].create(it)
        outcomes = run_staggered(trials, lambda it: trial(it, shapes[it.name], state))

    ordinary = median(each.running_again for each in outcomes[len(SHAPES) :])
    require(ordinary < math.inf, f"the ordinary pod of a {state} machine did not run again")
    results.record(f"{state}: ordinary, median of {ORDINARY_TRIALS}", ordinary, "s")
    for shape, it, outcome in zip(SHAPES, trials, outcomes, strict=False):
        title = f"{state}: {shape.title}"
        if (shape, state) == (TOLERATES_ALL, "stopped"):
            results.record(f"{title}: pods left and named", outcome.is_left_and_named, least=1)
        else:
            results.record(title, outcome.running_again, "s", most=ordinary + MARGIN_SECONDS + shape.back_off)
        if (shape, state) == (BESIDE_A_DAEMON, "terminated"):
            results.record(f"{title}: Node removed", outcome.node_removed, "s", most=MOST_SECONDS_TO_REMOVE)
            for metric in ("NodesStuck", "RacesLost"):
                results.record(f"{title}: {metric}", it.remover.all_so_far().metric(metric), most=0)


def measure(results: Results) -> None:
    with closing(ControlPlane(controllers=True, flags=QUICK_BINDING)) as plane:
        for state in ("terminated", "stopped"):
            measure_state(results, plane, state)
