"""Queries placement through the crate's example `place`."""

import json
import subprocess
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from .. import tools
from ..cluster.client import RESOURCES, Kube, Object
from ..processes import SEALED

# What a snapshot is made of, in the order in which it must be added.
KINDS = ("namespaces", "nodes", "csinodes", "persistentvolumes", "persistentvolumeclaims", "volumeattachments", "pods")


@dataclass
class Answer:
    # "yes", "no" or "undecided".
    verdict: str
    node: str = ""
    why: str = ""
    reason: str = ""
    rules: list[str] = field(default_factory=list)


class Driver:
    def __init__(self, program: Path) -> None:
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=SEALED)
        assert self.process.stdin and self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout

    def add(self, kind: str, items: bytes) -> None:
        """`items` is a JSON array."""
        self._input.write(b'{"%s":%s}' % (kind.encode(), items))

    def ask(self, node: str, is_gone: bool, uids: list[str]) -> list[Answer]:
        self._input.write(json.dumps({"ask": {"node": node, "gone": is_gone, "pods": uids}}).encode())
        self._input.flush()
        return [Answer(**each) for each in json.loads(self._output.readline())]

    def close(self) -> None:
        self.process.communicate()


def everywhere(kube: Kube, kind: str) -> list[Object]:
    items: list[Object] = kube.request("GET", f"/{RESOURCES[kind][0]}/{kind}")["items"]
    return items


def ask(kube: Kube, node: str, is_gone: bool, uids: list[str], program: Path | None = None) -> list[Answer]:
    """One query about a cluster as it is now. The default program is the debug build."""
    with closing(Driver(program or tools.binaries()[tools.PLACEMENT_EXAMPLE])) as driver:
        for kind in KINDS:
            driver.add(kind, json.dumps(everywhere(kube, kind)).encode())
        return driver.ask(node, is_gone, uids)
