"""Stands between the functions and an API server, so that their requests pass through Traffic."""

import json
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, urlsplit

import urllib3

from ..traffic import Call, Traffic
from ..web import Request, Response, Server
from .control_plane import ControlPlane

PATH = re.compile(r"/(?:api|apis/[^/]+)/v1(?:/namespaces/[^/]+)?/([^/]+)(?:/([^/]+))?(/[^/]+)?")
VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
# The API server closes a connection that has long been idle, which a read may find out too late.
RECONNECT = urllib3.Retry(1, allowed_methods=["GET"], respect_retry_after_header=False, redirect=False)


class RecordingProxy(Server):
    def __init__(self, name: str, plane: ControlPlane, traffic: Traffic) -> None:
        self.name, self.plane, self.traffic = name, plane, traffic
        self._pool = urllib3.PoolManager(maxsize=32, ssl_context=plane.authority.client_context(), retries=RECONNECT)
        super().__init__(self._intercept, plane.authority.server_context())

    def _intercept(self, request: Request) -> Response:
        self.plane.shown_to[request.headers.get("authorization", "").removeprefix("Bearer ")] = self.name
        url = urlsplit(request.path)
        if "kubectl" in request.headers.get("user-agent", "") or not (parts := PATH.fullmatch(url.path)):
            return self._forward(request, streams=False)
        resource, name, subresource = parts.groups("")
        query = dict(parse_qsl(url.query))
        verb = VERBS.get(request.method) or ("watch" if "watch" in query else "get" if name else "list")
        arguments = json.loads(request.body) if request.body else query
        call = Call(f"{verb} {resource}{subresource}", name, self.name, arguments, _status)
        return self.traffic.send(call, lambda: self._forward(request, streams=verb == "watch"))

    def _forward(self, request: Request, streams: bool) -> Response:
        headers = {name: value for name, value in request.headers.items() if name not in ("host", "accept-encoding")}
        reply = self._pool.request(
            request.method,
            self.plane.url + request.path,
            body=request.body,
            headers=headers,
            preload_content=not streams,
        )

        def chunks() -> Iterator[bytes]:
            with reply:
                yield from filter(None, reply.stream())

        return Response(
            reply.status, chunks() if streams else reply.data, {"content-type": reply.headers["content-type"]}
        )


def _status(status: int, reason: str) -> Response:
    failure = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "injected"}
    return Response.json(failure | {"code": status, "reason": reason}, status)
