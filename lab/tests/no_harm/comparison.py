"""Measures each workload's downtime and losses in both clusters, and says where eks-steward did harm."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

from .arm import WORKLOADS

# How much longer a workload may be down with eks-steward, in seconds.
TOLERANCE = 4
PAUSE, LONGEST_TICK = 0.25, 0.35


@dataclass
class Cell:
    down: float = 0
    loss: str | None = None
    is_up: bool = True

    def __str__(self):
        notes = [f"lost: {self.loss}"] * bool(self.loss) + ["still down"] * (not self.is_up)
        return f"{self.down:5.1f} s  {', '.join(notes)}"


class Comparison:
    """One thread looks at both clusters in each tick, so an outage that they share counts the same in both.

    A tick counts for `LONGEST_TICK` at most. When the host is so busy that the API servers are slow to answer, this
    clock slows down with them, and a slow control plane is not taken for an outage."""

    def __init__(self, alone, tended):
        self.arms = (alone, tended)
        self.rows = {name: (Cell(), Cell()) for name in WORKLOADS}
        self.seconds = 0.0
        self._is_counting = False

    @contextmanager
    def watching(self):
        done = threading.Event()

        def watch():
            last = time.monotonic()
            while not done.wait(PAUSE):
                for arm in self.arms:
                    arm.look()
                now = time.monotonic()
                if self._is_counting:
                    self._count(min(now - last, LONGEST_TICK))
                last = now

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def begin(self):
        """Before the event's first notice, so that an early eviction counts."""
        for arm in self.arms:
            for workload in arm.workloads.values():
                workload.originals = workload.pods()
        self._is_counting = True

    def _count(self, seconds):
        for name, cells in self.rows.items():
            for arm, cell in zip(self.arms, cells, strict=True):
                workload = arm.workloads[name]
                cell.is_up, cell.loss = workload.is_up(), workload.loss()
                cell.down += 0 if cell.is_up else seconds
        self.seconds += seconds

    def lost_alone(self):
        return {name for name, (alone, _) in self.rows.items() if alone.loss}

    def down_alone(self):
        return {name for name, (alone, _) in self.rows.items() if alone.down}

    def harms(self):
        return {name: harm for name, cells in self.rows.items() if (harm := _harm(*cells))}

    def __str__(self):
        lines = [f"{'':20} {'Kubernetes alone':42} {'With eks-steward':42} Harm"]
        lines += [f"{name:20} {a!s:42} {b!s:42} {_harm(a, b) or ''}" for name, (a, b) in self.rows.items()]
        return "\n".join(line.rstrip() for line in lines)


def _harm(alone, tended):
    if tended.loss and not alone.loss:
        return f"lost: {tended.loss}"
    if alone.is_up and not tended.is_up:
        return "still down"
    if tended.down > alone.down + TOLERANCE:
        return f"down {tended.down - alone.down:.0f} s longer"
    return None
