"""All four functions, with their default config, run as Lambda would run them but on quicker schedules."""

import threading
from contextlib import ExitStack

from helpers import EVERY_FUNCTION, HEAL, SWEEP

from steward_lab.runtime import Died

# Each function's payload, and the seconds between its runs. Several sweeps fall within each event.
SCHEDULES = {
    "node-remover": (SWEEP, 6),
    "node-drainer": (SWEEP, 6),
    "node-healer": (HEAL, 4),
    "token-refresher": ({"action": "refresh"}, 10),
}


class Functions(ExitStack):
    def __init__(self, world, cluster):
        super().__init__()
        self.stack = world.deploy(ClusterName=cluster.name, **EVERY_FUNCTION)
        self._idle = {name: [] for name in SCHEDULES}
        self._done, self._threads = threading.Event(), []

    def start(self):
        self.callback(self._stop)
        for function in (self.stack.remover, self.stack.drainer):
            self.enter_context(function.polling([function.start()]))
        for name in SCHEDULES:
            self._in_background(self._repeat, name)

    def run(self, name):
        """A scheduled run, now. It gets a new process if another run is under way."""
        function = self.stack.functions[name]
        try:
            process = self._idle[name].pop()
        except IndexError:
            process = function.start()
        function.invoke(SCHEDULES[name][0], process)
        self._idle[name].append(process)

    def begin(self, name):
        """The same, without waiting for its end."""
        self._in_background(self.run, name)

    def reports(self, name):
        return self.stack.functions[name].all_so_far()

    def _repeat(self, name):
        while not self._done.is_set():
            self.run(name)
            self._done.wait(SCHEDULES[name][1])

    def _in_background(self, work, name):
        def until_stopped():
            try:
                work(name)
            except Died:
                if not self._done.is_set():
                    raise

        self._threads.append(threading.Thread(target=until_stopped, daemon=True))
        self._threads[-1].start()

    def _stop(self):
        self._done.set()
        # A run of the healer may stay for a minute.
        for thread in self._threads:
            thread.join(1)
            while thread.is_alive():
                self.stack.healer.stop()
                thread.join(1)
