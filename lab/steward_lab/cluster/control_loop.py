"""Runs a simulated controller's step whenever the objects that it watches change."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import urllib3

from .client import Kube, KubeError


class ControlLoop:
    """The step also runs once a second, and ten times as often while it waits for a delay or `is_due`."""

    def __init__(
        self, kube: Kube, watched: Sequence[str], step: Callable[[], None], is_due: Callable[[], bool] = lambda: False
    ) -> None:
        self._kube, self._watched, self._step, self._is_due = kube, watched, step, is_due
        self._changed, self.closed = threading.Event(), threading.Event()
        self._waiting_since: dict[str, float] = {}
        self._is_counting_down = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()
        for resource in self._watched:
            threading.Thread(target=self._watch, args=[resource], daemon=True).start()

    def has_waited(self, key: str, seconds: float) -> bool:
        """Counts from the first call with this key."""
        since = self._waiting_since.setdefault(key, time.monotonic())
        has_waited = time.monotonic() >= since + seconds
        self._is_counting_down |= not has_waited
        return has_waited

    def close(self) -> None:
        self.closed.set()
        self._changed.set()
        self._thread.join()

    def _run(self) -> None:
        while not self.closed.is_set():
            for _ in range(10):
                if self._changed.wait(0.1) or self._is_counting_down or self._is_due():
                    break
            self._changed.clear()
            self._is_counting_down = False
            # The object has changed or gone. The next round sees how.
            with suppress(KubeError):
                self._step()

    def _watch(self, resource: str) -> None:
        with suppress(urllib3.exceptions.HTTPError):
            for _ in self._kube.watch(resource):
                self._changed.set()
                if self.closed.is_set():
                    return
