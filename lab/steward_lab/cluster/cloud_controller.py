"""What the AWS cloud controller manager does about dead machines, with or without eks-steward."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from ..cloud.instance import Instance
from . import objects
from .client import Kube, Object

POLL_SECONDS = 5


@contextmanager
def deleting_dead_nodes(
    kube: Kube,
    instances: Mapping[str, Instance],
    first_after: float = 0,
    only_if: Callable[[Object], bool] = lambda _: True,
) -> Iterator[None]:
    """Its policy: poll, and delete a NotReady Node whose instance is terminated.

    A test that depends on what Kubernetes has done to the Node by then holds it back with `only_if`."""
    done = threading.Event()

    def poll() -> None:
        pause = first_after
        while not done.wait(pause):
            for name, instance in list(instances.items()):
                node = kube.get("nodes", name) if instance.state == "terminated" else None
                if node and not objects.has_condition(node, "Ready") and only_if(node):
                    kube.delete("nodes", name)
            pause = POLL_SECONDS

    poller = threading.Thread(target=poll, daemon=True)
    poller.start()
    try:
        yield
    finally:
        done.set()
        poller.join()
