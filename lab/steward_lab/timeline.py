"""Prints what happens in a cluster, as its watches report it."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import urllib3

from .cluster.client import Kube, Object


class Timeline:
    def __init__(self, kube: Kube) -> None:
        self._lock = threading.RLock()
        self._started = time.monotonic()
        self._said: list[str] = []
        resources = ("nodes", "pods", "volumeattachments")
        self._known = {fact for resource in resources for it in kube.all(resource) for fact in _facts(resource, it)}
        for resource in resources:
            threading.Thread(target=self._follow, args=[kube, resource], daemon=True).start()

    def chapter(self, title: str) -> None:
        print(f"\n{title}", flush=True)
        self._started = time.monotonic()

    def say(self, text: str) -> None:
        with self._lock:
            print(f"  {time.monotonic() - self._started:5.2f} s  {text}", flush=True)
            self._said.append(text)

    def conclude(self, text: str) -> None:
        with self._lock:
            print(f"        => {text}", flush=True)

    def has_seen(self, text: str) -> bool:
        return text in self._said

    def _follow(self, kube: Kube, resource: str) -> None:
        with suppress(urllib3.exceptions.HTTPError):
            for event in kube.watch(resource):
                if event["type"] == "ERROR":
                    return
                for fact in _facts(resource, event["object"], event["type"] == "DELETED"):
                    if fact not in self._known:
                        self._known.add(fact)
                        self.say(fact[1])


def _facts(resource: str, it: Object, is_gone: bool = False) -> Iterator[tuple[str, str]]:
    """What is true of an object, each with its UID."""
    metadata, spec, name = it["metadata"], it["spec"], it["metadata"]["name"]
    if resource == "nodes":
        taints = [taint["key"] for taint in spec.get("taints", [])]
        facts = {
            f"Node {name} is unreachable, says Kubernetes": "node.kubernetes.io/unreachable" in taints,
            f"Node {name} is cordoned": spec.get("unschedulable"),
            f"Node {name} is fenced: it has the out-of-service taint": "node.kubernetes.io/out-of-service" in taints,
            f"Node {name} is deleted": is_gone,
        }
    elif resource == "pods":
        node = spec.get("nodeName")
        facts = {
            f"pod {name} is running on {node}": it["status"]["phase"] == "Running",
            f"pod {name} is evicted, and stopping": metadata.get("deletionGracePeriodSeconds"),
            f"pod {name} is gone from {node}": is_gone,
        }
    else:
        facts = {
            f"the volume is attached to {spec['nodeName']}": it["status"]["attached"],
            f"the volume is detaching from {spec['nodeName']}": "deletionTimestamp" in metadata,
        }
    return ((metadata["uid"], text) for text, is_true in facts.items() if is_true)
