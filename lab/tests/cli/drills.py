import json
import re
import subprocess
from contextlib import contextmanager


class Drill:
    """A drill that has printed its command, and is waiting."""

    def __init__(self, process):
        self.process, self.shown = process, ""
        self.progress = process.stderr if "--json" in process.args else process.stdout
        self.await_text("Waiting.")
        self.command = re.search(r"^  (aws .*)$", self.shown, re.MULTILINE)[1]

    def await_text(self, text):
        """The drill's own timeout ends this wait."""
        while text not in self.shown:
            line = self.progress.readline()
            assert line, self.shown + self.process.stderr.read()
            self.shown += line

    def finish(self, expect=0):
        self.shown += self.progress.read()
        print(self.shown)
        assert self.process.wait() == expect, self.shown + self.process.stderr.read()
        return json.load(self.process.stdout) if "--json" in self.process.args else self.shown


@contextmanager
def started_drill(command, **options):
    """Without a timeout, a drill that went wrong would wait for an hour."""
    timeout = [] if "--timeout" in command else ["--timeout", "2m"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, *timeout], encoding="utf-8", **pipes, **options) as process:
        try:
            yield Drill(process)
        finally:
            process.kill()
