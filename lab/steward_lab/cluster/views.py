"""Lets one API server play many clusters, each at its own address and with its own Nodes.

It passes bytes on without parsing them, so it handles several times the calls that the recording proxy can."""

import asyncio
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from .control_plane import ControlPlane

# Says which of the clusters a Node is in.
CLUSTER_LABEL = "lab.example.com/cluster"
LIST_OR_WATCH = b"GET /api/v1/nodes?"
PATCH = re.compile(rb"PATCH /api/v1/nodes/([^?]+)")
TOKEN = re.compile(rb"authorization: Bearer (\S+)")


class Views:
    def __init__(self, plane: ControlPlane) -> None:
        self._port, self._shown_to = urlsplit(plane.url).port, plane.shown_to
        self._as_server, self._as_client = plane.authority.server_context(), plane.authority.client_context()
        # When each Node was first patched.
        self.patched: dict[str, float] = {}
        self._servers: list[asyncio.Server] = []
        # The loop itself holds its tasks only weakly.
        self._open: set[object] = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def add(self, cluster: str) -> str:
        """Returns its URL."""
        start = asyncio.start_server(partial(self._serve, cluster), "127.0.0.1", 0, ssl=self._as_server)
        self._servers.append(asyncio.run_coroutine_threadsafe(start, self._loop).result())
        return f"https://127.0.0.1:{self._servers[-1].sockets[0].getsockname()[1]}"

    def close(self) -> None:
        for server in self._servers:
            self._loop.call_soon_threadsafe(server.close)

    async def _serve(self, cluster: str, requests: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
        def narrow(chunk: bytes) -> bytes:
            if token := TOKEN.search(chunk):
                self._shown_to[token[1].decode()] = cluster
            if patch := PATCH.match(chunk):
                self.patched.setdefault(patch[1].decode(), time.monotonic())
            return chunk.replace(LIST_OR_WATCH, LIST_OR_WATCH + f"labelSelector={CLUSTER_LABEL}%3D{cluster}".encode())

        replies, server = await asyncio.open_connection("127.0.0.1", self._port, ssl=self._as_client)
        both_ways = asyncio.gather(_pass_on(requests, server, narrow), _pass_on(replies, caller, bytes))
        self._open.add(both_ways)
        await both_ways
        self._open.remove(both_ways)


async def _pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter, change: Callable[[bytes], bytes]) -> None:
    with suppress(OSError):
        while chunk := await source.read(2**16):
            sink.write(change(chunk))
    sink.close()
