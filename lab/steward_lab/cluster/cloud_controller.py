"""What the AWS cloud controller manager does about dead machines, with or without eks-steward."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ..cloud.instance import Instance
from . import objects
from .client import Kube

POLL_SECONDS = 5


@contextmanager
def deleting_dead_nodes(kube: Kube, instances: Mapping[str, Instance], first_after: float = 0) -> Iterator[None]:
    """Its policy: poll, and delete a NotReady Node whose instance is terminated."""
    done = threading.Event()

    def poll() -> None:
        pause = first_after
        while not done.wait(pause):
            for name, instance in list(instances.items()):
                if instance.state == "terminated" and not objects.has_condition(kube.get("nodes", name), "Ready"):
                    kube.delete("nodes", name)
            pause = POLL_SECONDS

    poller = threading.Thread(target=poll, daemon=True)
    poller.start()
    try:
        yield
    finally:
        done.set()
        poller.join()
