"""One of the two clusters: its machines, its workloads, and the last look at them."""

import time
from contextlib import ExitStack, closing
from datetime import datetime

from helpers import mark

from steward_lab.cluster import objects
from steward_lab.cluster.cloud_controller import deleting_dead_nodes
from steward_lab.cluster.machines import Machines

from .admission import ADMITTED
from .workloads import PLAIN, is_being_deleted

WORKLOADS = PLAIN | ADMITTED
CLUSTER = "prod"
TAGS = {"aws:eks:cluster-name": CLUSTER, f"kubernetes.io/cluster/{CLUSTER}": "owned"}
# Each machine's zone. `home` is alone in its own, until an event launches its `successor`.
ZONES = {"home": "a", "second": "b", "third": "c", "successor": "a"}
# Time for the taint eviction controller to see a taint, on a busy host too. `timeAdded` is rounded down to a second.
TAINT_SEEN_SECONDS = 3


def has_evictions_scheduled(node):
    """Kubernetes taints a Node a moment after it marks it NotReady, and evicts nothing from one that is deleted between
    the two. Its pods are then all collected at once, much later. The matrix compares with Kubernetes at its best."""
    taints = [it for it in node["spec"].get("taints", []) if it["effect"] == "NoExecute" and "timeAdded" in it]
    return any(time.time() - datetime.fromisoformat(it["timeAdded"]).timestamp() > TAINT_SEEN_SECONDS for it in taints)


class Arm(ExitStack):
    """The controllers remember Nodes and volumes, so each trial has a `number` for its names and addresses."""

    def __init__(self, world, plane, account, number, are_webhooks_at_home):
        super().__init__()
        self.are_webhooks_at_home = are_webhooks_at_home
        self.world, self.plane, self.kube, self.account, self.number = world, plane, plane.kube, account, number
        self.home = self.node("home")
        self.pods, self.jobs, self.claims = [], {}, set()
        self.workloads = {name: kind(self, f"{name}-{number}") for name, kind in WORKLOADS.items()}

    def start(self):
        """Only `home` has joined, so the workloads start there."""
        objects.clear(self.kube)
        self.machines = self.enter_context(closing(Machines(self.kube)))
        self.machines.probe = self._probe
        self.enter_context(deleting_dead_nodes(self.kube, self.machines.instances, only_if=has_evictions_scheduled))
        self.launch("home")
        for workload in self.workloads.values():
            workload.create()

    def _probe(self, pod):
        return any(it.name == pod["metadata"]["labels"]["app"] and it.probe(pod) for it in self.workloads.values())

    def _address(self, machine):
        return f"10.0.{self.number}.{list(ZONES).index(machine) + 4}"

    def node(self, machine):
        return f"ip-{self._address(machine).replace('.', '-')}.ec2.internal"

    def instance(self, machine):
        return self.machines.instances[self.node(machine)]

    def launch(self, machine):
        fields = {"private_ip": self._address(machine), "zone_letter": ZONES[machine], "tags": dict(TAGS)}
        self.machines.join(self.node(machine), self.world.launch(self.account, **fields))

    def look(self):
        self.pods = self.kube.all("pods")
        self.jobs = {job["metadata"]["name"]: job for job in self.kube.all("jobs")}
        claims = self.kube.all("persistentvolumeclaims")
        self.claims = {claim["metadata"]["name"] for claim in claims if not is_being_deleted(claim)}

    def has_home(self):
        return self.instance("home").state not in ("shutting-down", "terminated")

    def apps_at_home(self):
        """The workloads that have a pod there which is not terminating."""
        pods = [pod for pod in self.pods if pod["spec"].get("nodeName") == self.home and not is_being_deleted(pod)]
        apps = {pod["metadata"]["labels"]["app"] for pod in pods}
        return {name for name, workload in self.workloads.items() if workload.name in apps}

    def residents(self):
        return {name for name, workload in self.workloads.items() if workload.starts_at_home()}

    def is_ready(self, machine):
        return objects.has_condition(self.kube.get("nodes", self.node(machine)), "Ready")

    def is_marked_stopped(self, machine):
        found = mark(self.kube, self.node(machine)) or {}
        return found.get("state") == "stopped" and found["step"] != "noted"

    def has_open_nodes(self):
        """Whether the Nodes are those of the machines that are up, all Ready and open to pods."""
        nodes = self.kube.all("nodes")
        are_open = all(objects.has_condition(node, "Ready") and not node["spec"].get("taints") for node in nodes)
        return are_open and {node["metadata"]["name"] for node in nodes} == set(self.machines.up())

    def has_settled(self):
        return all(workload.is_whole() or not workload.will_return() for workload in self.workloads.values())
