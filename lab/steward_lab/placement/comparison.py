"""Asks placement about the loss of a Node, then has the real scheduler place the replacements."""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ..cluster.client import RESOURCES, Object
from ..cluster.control_plane import ControlPlane
from ..cluster.objects import CONTAINERS, HOSTNAME
from ..processes import wait_for
from .driver import KINDS, Answer, ask, everywhere
from .random_cluster import CORDON, NAMESPACES, PRIORITIES, RUNTIME_CLASS, Pod, RandomCluster, manifest

FLAGS: dict[str, Object] = {
    "etcd": {"unsafe-no-fsync": "true"},
    "kube-scheduler": {"kube-api-qps": 1000, "kube-api-burst": 1000},
}
# How long a pod may stay Pending after a yes, and how long any other may wait for its preemption to end.
YES_SECONDS, PREEMPTION_SECONDS = 20, 1


@dataclass
class Case:
    seed: int
    is_gone: bool
    pod: str
    answer: Answer
    is_placed: bool
    scheduler_says: str


def condition(pod: Object) -> Object:
    return next((each for each in pod["status"].get("conditions", []) if each["type"] == "PodScheduled"), {})


class Trial:
    """One seed. One Node is deleted and another is drained, in either order. Pending pods remain between the two."""

    def __init__(self, plane: ControlPlane, seed: int, program: Path | None) -> None:
        self.kube, self.seed, self.cluster = plane.kube, seed, RandomCluster(seed)
        self.random, self.program = self.cluster.random, program
        # The pods that should exist. One that is preempted is created again, as its controller would.
        self.wanted = {pod.name: pod for pod in self.cluster.pods if not pod.is_terminating}
        self.barriers = 0

    def run(self) -> list[Case]:
        self._create()
        first, *others = [node["metadata"]["name"] for node in self.cluster.nodes]
        is_gone = self.seed % 2 == 0
        cases = self._lose(first, is_gone) + self._lose(self.random.choice(others), not is_gone)
        for kind in reversed(KINDS[1:]):
            for namespace in [*NAMESPACES, "default"] if RESOURCES[kind][1] else [None]:
                self.kube.delete(kind, namespace=namespace)
        return cases

    def _create(self) -> None:
        for kind, namespace, each in [*(("nodes", None, node) for node in self.cluster.nodes), *self.cluster.storage]:
            self.kube.create(kind, each["metadata"]["name"], namespace, **each)
        for pod in self.cluster.pods:
            # A gate keeps a pod Pending until the replacements compete with it.
            where = {"nodeName": pod.node} if pod.node else {"schedulingGates": [{"name": "lab"}]}
            self.kube.create("pods", pod.name, pod.namespace, **manifest(pod, **where))
            if pod.nominated:
                self.kube.patch("pods", pod.name, pod.namespace, status={"nominatedNodeName": pod.nominated})
            if pod.is_terminating:
                self.kube.delete("pods", pod.name, pod.namespace, gracePeriodSeconds=3600)

    def _pods(self) -> dict[str, Object]:
        return {pod["metadata"]["name"]: pod for pod in everywhere(self.kube, "pods")}

    def _lose(self, node: str, is_gone: bool) -> list[Case]:
        before = self._pods().values()
        on_node = [pod["metadata"] for pod in before if pod["spec"].get("nodeName") == node]
        asked = [each for each in on_node if each["name"] in self.wanted and self.random.random() < 0.9]
        found = ask(self.kube, node, is_gone, [each["uid"] for each in asked], self.program)
        answers = {each["name"]: answer for each, answer in zip(asked, found, strict=True)}

        if is_gone:
            self.kube.delete("nodes", node)
        else:
            taints = self.kube.get("nodes", node)["spec"].get("taints", [])
            taints += [] if CORDON in taints else [CORDON]
            self.kube.patch("nodes", node, spec={"unschedulable": True, "taints": taints})
            # A yes must also hold if a disruption budget keeps some of the others where they are.
            answers = {name: answer for name, answer in answers.items() if self.random.random() < 0.9}
        self._catch_up()
        leaving = [each for each in on_node if is_gone or each["name"] in answers]
        old = {each["name"]: self.wanted.pop(each["name"], None) for each in leaving}
        for each in leaving:
            self.kube.delete("pods", each["name"], each["namespace"])
        self._catch_up()

        # The worst case for a yes: the other pods go first, and prefer the Node that the answer names.
        promised = [answer.node for answer in answers.values() if answer.node]
        for pod in before:
            if pod["spec"].get("schedulingGates"):
                name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
                self.kube.patch("pods", name, namespace, spec={"schedulingGates": None})
        order = sorted(answers, key=lambda name: (answers[name].verdict == "yes", self.random.random()))
        for name in order:
            self._replace(old[name], self.random.choice(promised or [node]))
        pods = self._settle({f"{name}-r" for name in answers if answers[name].verdict == "yes"})
        after = {name: pods[f"{name}-r"] for name in answers}
        return [
            Case(self.seed, is_gone, name, answers[name], "nodeName" in it["spec"], condition(it).get("message", ""))
            for name, it in after.items()
        ]

    def _replace(self, old: Pod | None, preferred: str) -> None:
        assert old
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [preferred]}]}
        soft = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
        affinity = old.spec["affinity"] | {"nodeAffinity": old.spec["affinity"].get("nodeAffinity", {}) | soft}
        pod = replace(old, name=f"{old.name}-r", spec=old.spec | {"affinity": affinity})
        self.wanted[pod.name] = pod
        self.kube.create("pods", pod.name, pod.namespace, **manifest(pod))

    def _catch_up(self) -> None:
        """Returns once the scheduler has seen every change so far: it has then bound a new pod to a new Node."""
        self.barriers += 1
        name = f"{self.cluster.prefix}-barrier-{self.barriers}"
        room, taint = {"pods": "1"}, {"key": "barrier", "effect": "NoSchedule"}
        # The Node has no topology label, and no room but this pod's, so it changes nothing for other pods.
        spec = {"containers": CONTAINERS, "nodeSelector": {"barrier": name}, "tolerations": [{"operator": "Exists"}]}
        self.kube.create("pods", name, spec=spec | {"priorityClassName": "system-node-critical"})
        parts = {"metadata": {"labels": {"barrier": name}}, "spec": {"taints": [taint]}}
        self.kube.create("nodes", name, None, **parts, status={"capacity": room, "allocatable": room})
        wait_for("the scheduler", lambda: self.kube.get("pods", name)["spec"].get("nodeName"), every=0.005)

    def _settle(self, promised: set[str]) -> dict[str, Object]:
        """The pods, once the scheduler has tried each and has stopped binding any."""
        started, before = time.monotonic(), None

        def is_settled(name: str, pod: Object) -> bool:
            waited = time.monotonic() - started
            if "nodeName" in pod["spec"] or pod["spec"]["schedulerName"] != "default-scheduler":
                return True
            if name in promised:
                return waited > YES_SECONDS
            if pod["status"].get("nominatedNodeName") or pod["spec"].get("resourceClaims"):
                return waited > PREEMPTION_SECONDS
            return condition(pod).get("reason") in ("Unschedulable", "SchedulerError")

        def pods_if_settled() -> dict[str, Object] | None:
            nonlocal before
            pods = self._pods()
            for name in self.wanted.keys() - pods.keys():
                self.kube.create("pods", name, self.wanted[name].namespace, **manifest(self.wanted[name]))
            is_done = all(name in pods and is_settled(name, pods[name]) for name in self.wanted)
            versions = {name: pod["metadata"]["resourceVersion"] for name, pod in pods.items()}
            is_quiet, before = versions == before, versions
            return pods if is_done and is_quiet else None

        return wait_for(f"the scheduler to settle in seed {self.seed}", pods_if_settled, every=0.04)


def compare(seeds: Iterable[int], program: Path | None = None) -> list[Case]:
    with closing(ControlPlane(flags=FLAGS, infra=None)) as plane:
        plane.start_scheduler()
        for name, labels in NAMESPACES.items():
            plane.kube.create("namespaces", name, metadata={"labels": labels})
        for name, value in PRIORITIES.items():
            body: Object = {"metadata": {"name": name}, "value": value}
            plane.kube.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", body)
        body = {"metadata": {"name": RUNTIME_CLASS}, "handler": "sandbox", "overhead": {"podFixed": {"cpu": "250m"}}}
        plane.kube.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", body)
        return [case for seed in seeds for case in Trial(plane, seed, program).run()]


def wrong_yeses(cases: list[Case]) -> list[Case]:
    return [case for case in cases if case.answer.verdict == "yes" and not case.is_placed]


def rules_met(cases: list[Case]) -> Counter[str]:
    """How often each rule contributed to a no that the scheduler confirmed."""
    confirmed = [case for case in cases if case.answer.verdict == "no" and not case.is_placed]
    return Counter(rule.split("(")[0] for case in confirmed for rule in case.answer.rules)
