"""One event's run: two clusters side by side, and the steps that an event takes in both."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from helpers import OTHER_ACCOUNT

from steward_lab.processes import wait_for
from steward_lab.world import ACCOUNT

from .arm import CLUSTER, Arm
from .comparison import Comparison
from .functions import Functions

_numbers = itertools.count(1)


def eventually(what, look):
    # The pod collector takes a minute or more, and no flag shortens that.
    return wait_for(what, look, seconds=180, every=0.25)


class Trial:
    def __init__(self, world, planes, are_webhooks_at_home):
        number = next(_numbers)
        self.world = world
        # Each has machines of its own, so that one which the healer switches off is off in one cluster only.
        self.alone = Arm(world, planes[0], OTHER_ACCOUNT, number, are_webhooks_at_home)
        self.tended = Arm(world, planes[1], ACCOUNT, number, are_webhooks_at_home)
        self.arms = (self.alone, self.tended)
        self.functions = Functions(world, world.cluster(CLUSTER, planes[1]))
        self.comparison = Comparison(*self.arms)

    @contextmanager
    def running(self):
        with ExitStack() as stack:
            for arm in self.arms:
                stack.enter_context(arm)
            with ThreadPoolExecutor() as pool:
                list(pool.map(Arm.start, self.arms))
            stack.enter_context(self.functions).start()
            stack.enter_context(self.comparison.watching())
            self.until("the workloads to be scheduled", lambda arm: arm.apps_at_home() == arm.residents())
            self.launch("second", "third")
            self.until("the workloads to start", lambda arm: all(it.is_whole() for it in arm.workloads.values()))
            self.comparison.begin()
            yield self

    def until(self, what, holds):
        """Waits for something to hold in both clusters."""
        eventually(what, lambda: all(map(holds, self.arms)))

    def wait(self, seconds):
        """On the comparison's clock."""
        end = self.comparison.seconds + seconds
        eventually("time to pass", lambda: self.comparison.seconds >= end)

    def launch(self, *machines):
        for machine, arm in itertools.product(machines, self.arms):
            arm.launch(machine)

    def enter(self, machines, *states):
        for state, machine, arm in itertools.product(states, machines, self.arms):
            self.world.ec2.enter(arm.instance(machine), state)

    def stop(self, machine):
        self.enter([machine], "stopping")
        self.finish_stopping(machine)

    def finish_stopping(self, machine):
        self.enter([machine], "stopped")
        eventually("the remover's decision", lambda: self.tended.is_marked_stopped(machine))

    def start(self, *machines):
        self.enter(machines, "pending", "running")

    def await_silence(self, *machines):
        self.until("the Nodes to be missed", lambda arm: not any(map(arm.is_ready, machines)))

    @contextmanager
    def unreachable(self, machine):
        for arm in self.arms:
            arm.machines.frozen.add(arm.node(machine))
        yield
        for arm in self.arms:
            arm.machines.frozen.remove(arm.node(machine))

    def sweep(self):
        self.functions.run("node-remover")
        self.functions.run("node-drainer")

    def settle(self, losses):
        """Waits until nothing more can change the verdict. `losses` are those that Kubernetes alone is to have."""
        self.until("the Nodes to be open", Arm.has_open_nodes)
        self.sweep()
        eventually("Kubernetes alone to have its losses", lambda: self.comparison.lost_alone() >= losses)
        if self.alone.has_home():
            eventually("Kubernetes alone to recover", self.alone.has_settled)
        # Alone, a terminated machine's volumes are freed after six minutes, and no flag shortens that. Once all is well
        # with eks-steward, the rest of that wait could only count in its favour.
        with suppress(TimeoutError):
            wait_for("the workloads to recover", self.tended.has_settled, seconds=30)
        self.wait(1)
