"""A database and a web service in real containers, and what their clients see."""

import http.client
import itertools
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import urllib3

from ..cluster import objects
from ..cluster.client import Object
from ..processes import free_port, wait_for
from .cluster import RealCluster
from .machine import Machine
from .programs import IMAGE

# Like a database with its log, it reads its position once. Two writers would overwrite each other's records.
WRITER = """
writer=$(cat /proc/sys/kernel/random/uuid) node=$(hostname) position=$(ls /data | wc -l)
while echo $writer > /data/$position; do
    read now _ < /proc/uptime
    echo $position $writer $node $now >> /acknowledged
    position=$((position + 1))
    sleep 0.1
done
"""
REQUEST_INTERVAL, REQUEST_TIMEOUT = 0.1, 0.5


def _pod_spec(script: str, home: Machine, others: Sequence[Machine], **container: object) -> Object:
    """It starts on `home`, and its replacement may go to the `others`."""

    def on(*machines: Machine) -> Object:
        return {
            "matchExpressions": [{"key": objects.HOSTNAME, "operator": "In", "values": [it.name for it in machines]}]
        }

    # The kubelet would expand `$(` itself.
    command = ["/bin/busybox", "sh", "-c", "trap exit TERM\n" + script.replace("$(", "$$(")]
    affinity = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on(home, *others)]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on(home)}],
    }
    return {
        "containers": [{"name": "main", "image": IMAGE, "command": command, **container}],
        "affinity": {"nodeAffinity": affinity},
        "hostNetwork": True,
        "dnsPolicy": "Default",
        "automountServiceAccountToken": False,
    }


class Write(NamedTuple):
    position: str
    # One run of the container.
    writer: str
    node: str
    # By `time.monotonic`.
    at: float


class Database:
    """A StatefulSet of one, which writes to its volume ten times a second and acknowledges each write to the lab."""

    def __init__(self, cluster: RealCluster, name: str, home: Machine, others: Sequence[Machine]) -> None:
        self.name, self.pod = name, f"{name}-0"
        self._volume, self._log = cluster.folder / "volumes" / name, cluster.folder / f"{name}.acknowledged"
        self._log.touch()
        mounts = [{"name": "data", "mountPath": "/data"}, {"name": "log", "mountPath": "/acknowledged"}]
        volumes = [*objects.claim(cluster.kube, name), {"name": "log", "hostPath": {"path": str(self._log)}}]
        spec = _pod_spec(WRITER, home, others, volumeMounts=mounts) | {"volumes": volumes}
        objects.controller(cluster.kube, "statefulsets", name, spec)

    def writes(self) -> list[Write]:
        """Those that were acknowledged."""
        suspended = time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()
        lines = map(str.split, self._log.read_text().split("\n")[:-1])
        return [Write(position, writer, node, float(at) - suspended) for position, writer, node, at in lines]

    def writers(self) -> list[Write]:
        """The first write after each change of writer."""
        return [next(writes) for _, writes in itertools.groupby(self.writes(), lambda write: write.writer)]

    def wait_for_writer(self, number: int, seconds: float = 120) -> Write:
        """The first is 0."""
        return wait_for(f"{self.name} to write", lambda: self.writers()[number:], seconds, every=0.5)[0]

    def wait_for_more_writes(self, count: int) -> None:
        wanted = len(self.writes()) + count
        wait_for(f"{self.name} to go on writing", lambda: len(self.writes()) >= wanted, every=0.5)

    def lost_writes(self) -> list[Write]:
        return [it for it in self.writes() if (self._volume / it.position).read_text().strip() != it.writer]

    def has_overlapped(self) -> bool:
        """Whether a writer wrote again after another had begun."""
        writers = [write.writer for write in self.writers()]
        return len(set(writers)) < len(writers)


class WebService:
    """Two replicas on different Nodes, and a client. Like kube-proxy, it uses the Service's ready endpoints in turn."""

    def __init__(self, cluster: RealCluster, name: str, home: Machine, others: Sequence[Machine]) -> None:
        self.name, self._kube, self._port = name, cluster.kube, free_port()
        self.endpoints: list[str] = []
        self._failures: list[tuple[float, float]] = []
        self._closed = threading.Event()
        script = f"echo ok > /index.html; httpd -f -p $ADDRESS:{self._port} -h / & wait"
        address = {"name": "ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        spec = _pod_spec(script, home, others, env=[address])
        apart = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": objects.HOSTNAME}
        spec["affinity"]["podAntiAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
        objects.controller(self._kube, "deployments", name, spec, replicas=2)
        self._kube.create("services", name, spec={"selector": {"app": name}, "ports": [{"port": self._port}]})
        threading.Thread(target=self._follow_endpoints, daemon=True).start()

    def start_client(self) -> None:
        """Waits until both replicas answer."""
        wait_for(f"{self.name} to serve", lambda: sum(map(self._answers, self.endpoints)) == 2, 180, every=0.5)
        threading.Thread(target=self._send_requests, daemon=True).start()

    def failing_seconds(self) -> float:
        """From the start of the first request that failed to the end of the last one's interval."""
        return self._failures[-1][1] - self._failures[0][0] if self._failures else 0

    def close(self) -> None:
        self._closed.set()

    def _follow_endpoints(self) -> None:
        with suppress(urllib3.exceptions.HTTPError):
            for event in self._kube.watch("endpointslices"):
                if event["object"]["metadata"]["labels"]["kubernetes.io/service-name"] == self.name:
                    endpoints = event["object"]["endpoints"] or []
                    self.endpoints = [it["addresses"][0] for it in endpoints if it["conditions"]["ready"]]
                if self._closed.is_set():
                    return

    def _send_requests(self) -> None:
        for turn in itertools.count():
            began, endpoints = time.monotonic(), self.endpoints
            if not (endpoints and self._answers(endpoints[turn % len(endpoints)])):
                self._failures.append((began, time.monotonic() + REQUEST_INTERVAL))
            if self._closed.wait(REQUEST_INTERVAL):
                return

    def _answers(self, address: str) -> bool:
        connection = http.client.HTTPConnection(address, self._port, timeout=REQUEST_TIMEOUT)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/")
            return connection.getresponse().status == 200
        return False
