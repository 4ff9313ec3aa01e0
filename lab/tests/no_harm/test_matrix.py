"""No workload is worse off with eks-steward: nothing more is lost, and nothing is down more than a few seconds longer.

Two clusters run the same workloads and meet the same event. All four functions look after one, and none the other. The
API servers, controllers, schedulers, webhook calls and functions are real. EC2, the kubelets, the attacher, the cloud
controller manager, the operator and the webhooks' backends are simulated, and an attach or a detach takes no time.

This folder has the workloads, the comparison, and the events. `-rP` prints every table.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from steward_lab.cluster.control_plane import ControlPlane
from steward_lab.world import kubernetes_secret

from .events import EVENTS
from .functions import SCHEDULES
from .trial import Trial
from .workloads import OperatorPod

# One worker runs them all, so that the two control planes start only once.
pytestmark = [pytest.mark.xdist_group("no-harm"), pytest.mark.slow]


@pytest.fixture(scope="module")
def planes():
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        starting = [pool.submit(ControlPlane, controllers=True, short_timers=True) for _ in range(2)]
        planes = [stack.enter_context(closing(each.result())) for each in starting]
        for plane in planes:
            OperatorPod.define(plane.kube)
        yield planes


@pytest.mark.parametrize("event", EVENTS.values(), ids=EVENTS)
def test_no_workload_is_worse_off(world, planes, event):
    with Trial(world, planes, event.are_webhooks_at_home).running() as trial:
        try:
            event.happen(trial)
            trial.settle(event.losses)
        finally:
            print(trial.comparison)
    comparison = trial.comparison

    assert comparison.harms() == {}
    assert trial.tended.has_settled()

    # The event reached every workload. A quorum outlives one machine, and a finished Job has nothing to lose.
    assert comparison.down_alone() >= trial.alone.residents() - {"quorum", "job-without-retries"}
    assert comparison.lost_alone() == event.losses
    # The functions were at work.
    assert all(trial.functions.reports(name).logs for name in SCHEDULES) and kubernetes_secret(trial.tended.kube)
    assert set(trial.functions.reports(event.function).outcomes(node=trial.tended.home)) >= event.outcomes
