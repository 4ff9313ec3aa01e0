"""A real admission webhook whose backend has died: the API server waits for it, and then lets the request through."""

import base64
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from ..processes import wait_for
from ..web import Request, Response, Server
from . import objects
from .control_plane import ControlPlane

PATH = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
PROBE = "webhook-probe"


@contextmanager
def hanging_webhook(plane: ControlPlane, operation: str, resource: str, names: str, seconds: int) -> Iterator[None]:
    """It hangs on this `operation` on those of a core `resource` whose names start with `names`."""
    is_loaded, done = threading.Event(), threading.Event()

    def review(request: Request) -> Response:
        if PROBE.encode() in request.body:
            is_loaded.set()
        else:
            done.wait(2 * seconds)
        raise ConnectionError

    def probe() -> bool:
        objects.node(plane.kube, PROBE, "")
        plane.kube.delete("nodes", PROBE)
        return is_loaded.is_set()

    with closing(Server(review, plane.authority.server_context())) as backend:
        core = {"apiGroups": [""], "apiVersions": ["v1"]}
        is_chosen = f"request.name.startsWith('{names}') || request.name == '{PROBE}'"
        webhook = {
            "name": "hanging.example.com",
            "clientConfig": {"url": backend.url, "caBundle": base64.b64encode(plane.authority.pem.encode()).decode()},
            "rules": [
                core | {"operations": [operation], "resources": [resource]},
                core | {"operations": ["CREATE"], "resources": ["nodes"]},
            ],
            "matchConditions": [{"name": "chosen", "expression": is_chosen}],
            "failurePolicy": "Ignore",
            "timeoutSeconds": seconds,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        plane.kube.request("POST", PATH, {"metadata": {"name": "hanging"}, "webhooks": [webhook]})
        try:
            wait_for("the API server to load the webhook", probe)
            yield
        finally:
            done.set()
            plane.kube.request("DELETE", f"{PATH}/hanging")
