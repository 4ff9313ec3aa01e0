"""A small, tight cluster from a seed. Each uses only a few rules, or nearly every pod would fit nowhere."""

import random
from dataclasses import dataclass
from typing import Any

from ..cluster import objects
from ..cluster.client import Object
from ..cluster.objects import DRIVER, HOSTNAME

ZONE, RACK, GPU = "topology.kubernetes.io/zone", "example.com/rack", "example.com/gpu"
NAMESPACES = {"red": {"team": "a"}, "blue": {"team": "b"}}
PRIORITIES = {"low": -10, "high": 1000}
RUNTIME_CLASS = "sandbox"
CORDON: Object = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
NOT_READY: Object = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# Those that are listed twice have the most cases.
RULES = """requests requests init overhead pod-level extended pod-limit selector node-affinity taints unavailable ports
volumes volumes attach-limit affinity affinity anti-affinity anti-affinity spread spread spread waiting priority
unmodelled""".split()  # noqa: SIM905


@dataclass
class Pod:
    name: str
    namespace: str
    labels: dict[str, str]
    # As in a template: without the Node.
    spec: Object
    node: str = ""
    is_terminating: bool = False
    nominated: str = ""


def expression(key: str, operator: str, *values: str) -> Object:
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


class RandomCluster:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        # The seeds take the rules in turn, so that a short run of them has a cluster for each.
        self.focus = RULES[seed % len(RULES)]
        self.rules = {self.focus, *self.random.sample(RULES, self._one_of(0, 0, 1, 2, 4))}
        # The scheduler remembers objects by name, so no two seeds share one.
        self.prefix = f"s{seed}"
        self.nodes = [self._node(f"{self.prefix}-n{number}") for number in range(self._one_of(2, 3, 3, 4, 6))]
        self.pods: list[Pod] = []
        # Resource, namespace and object, in the order of creation.
        self.storage: list[tuple[str, str | None, Object]] = []
        self.apps = [f"app{number}" for number in range(self.random.randint(2, 4))]
        for app in self.apps:
            self._add_workload(app)
        for node in self.nodes:
            self._size(node)

    def uses(self, rule: str, chance: float = 0.6) -> bool:
        return rule in self.rules and self.random.random() < chance * (1.3 if rule == self.focus else 1)

    def _one_of(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def _node(self, name: str) -> Object:
        labels = {HOSTNAME: name, ZONE: self._one_of(*"abc"), RACK: self._one_of(*"12"), "disk": self._one_of(*"159")}
        for key in (ZONE, RACK, "disk"):
            if self.random.random() < 0.07:
                del labels[key]
        taints, is_ready, is_cordoned = [], not self.uses("unavailable", 0.2), self.uses("unavailable", 0.25)
        if self.uses("taints", 0.5):
            effect = self._one_of("NoSchedule", "NoExecute", "PreferNoSchedule")
            taints.append({"key": "dedicated", "value": self._one_of("x", "y"), "effect": effect})
        # As the node lifecycle controller would add them.
        taints += [CORDON] * is_cordoned + [NOT_READY] * (not is_ready)
        return {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": taints, "unschedulable": is_cordoned},
            "status": {"conditions": [{"type": "Ready", "status": str(is_ready)}]},
        }

    def _size(self, node: Object) -> None:
        """Gives a Node about as much as its pods use, and a little more."""
        name = node["metadata"]["name"]
        pods = [pod for pod in self.pods if pod.node == name]
        is_tight = self.rules & {"requests", "init", "overhead", "pod-level", "priority", "waiting"}
        units = 3 * len(pods) + self.random.randint(0, 7) if is_tight else 1000
        room = {
            "cpu": f"{100 * units}m",
            "memory": f"{64 * (units + self.random.randint(0, 3))}Mi",
            "pods": str(len(pods) + self.random.randint(0, 2) if self.uses("pod-limit", 0.9) else 110),
        }
        if self.uses("extended", 0.7):
            room[GPU] = str(self.random.randint(1, 3))
        node["status"] |= {"capacity": room, "allocatable": room}
        driver: Object = {"name": DRIVER, "nodeID": name}
        if "attach-limit" in self.rules:
            in_use = sum(len(pod.spec.get("volumes", [])) for pod in pods)
            driver["allocatable"] = {"count": in_use + self._one_of(0, 0, 1, 2)}
            if self.uses("attach-limit", 0.3):
                volume = self._volume(f"{name}-left", {"csi": {"driver": DRIVER, "volumeHandle": f"{name}-left"}})
                spec = {"attacher": DRIVER, "nodeName": name, "source": {"persistentVolumeName": volume}}
                self.storage.append(("volumeattachments", None, {"metadata": {"name": volume}, "spec": spec}))
        self.storage.append(("csinodes", None, {"metadata": {"name": name}, "spec": {"drivers": [driver]}}))

    def _add_workload(self, app: str) -> None:
        namespace = self._one_of("red", "red", "blue")
        spec = self._resources() | self._node_rules() | self._pod_rules(app) | self._unmodelled()
        has_volumes = self.uses("volumes") or self.uses("attach-limit", 0.8)
        for number in range(self.random.randint(1, 5)):
            # The first Node is the first to be lost, so it gets more than its share.
            node = self._one_of(self.nodes[0], *self.nodes)
            labels = {"app": app, "version": self._one_of("1", "1", "2")}
            pod = Pod(f"{self.prefix}-{app}-{number}", namespace, labels, dict(spec), node["metadata"]["name"])
            if has_volumes:
                count = self._one_of(1, 1, 2)
                pod.spec["volumes"] = [self._claim(pod, f"{pod.name}-{each}", node) for each in range(count)]
            if self.uses("waiting", 0.25):
                pod.node, pod.nominated = "", self._one_of("", self._one_of(*self.nodes)["metadata"]["name"])
            pod.is_terminating = bool(pod.node) and self.uses("waiting", 0.2)
            self.pods.append(pod)

    def _container(self, name: str, most: int) -> Object:
        cpu, memory = self.random.randint(0, most), self.random.randint(0, most)
        requests = {"cpu": self._one_of(f"{100 * cpu}m", str(cpu / 10)), "memory": f"{64 * memory}Mi"}
        container: Object = {"name": name, "image": "example", "resources": {"requests": requests}}
        if name != "init" and self.uses("ports"):
            port = self._one_of(80, 81) + (10 if name == "sidecar" else 0)
            address, protocol = self._one_of("", "", "10.0.0.1", "10.0.0.2"), self._one_of("TCP", "TCP", "UDP")
            container["ports"] = [{"containerPort": port, "hostPort": port, "hostIP": address, "protocol": protocol}]
        return container

    def _resources(self) -> Object:
        spec: Object = {"containers": [self._container("main", 4)], "terminationGracePeriodSeconds": 0}
        if self.uses("extended"):
            spec["containers"][0]["resources"]["limits"] = {GPU: "1"}
        if self.uses("init", 0.8):
            both = [self._container("init", 7), self._container("sidecar", 3) | {"restartPolicy": "Always"}]
            spec["initContainers"] = self.random.sample(both, self.random.randint(1, 2))
        elif self.uses("pod-level"):
            spec["resources"] = {"requests": {"cpu": f"{self.random.randint(4, 7)}00m"}}
        if self.uses("overhead"):
            spec["runtimeClassName"] = RUNTIME_CLASS
        if self.uses("priority"):
            spec["priorityClassName"] = self._one_of(*PRIORITIES)
        return spec

    def _node_rules(self) -> Object:
        spec: Object = {}
        if self.uses("selector"):
            spec["nodeSelector"] = self._one_of({ZONE: self._one_of(*"abc")}, {RACK: "1"}, {RACK: "2", "disk": "5"})
        if self.uses("taints") or self.uses("unavailable", 0.2):
            dedicated = {"key": "dedicated", "operator": "Exists"}
            choices = [dedicated, dedicated | {"effect": "NoSchedule"}, {"key": "dedicated", "value": "x"}]
            spec["tolerations"] = [self._one_of(*choices, {"operator": "Exists"})]
        return spec

    def _node_term(self) -> Object:
        if self.random.random() < 0.15:
            name = self._one_of(*self.nodes)["metadata"]["name"]
            return {"matchFields": [expression("metadata.name", self._one_of("In", "NotIn"), name)]}
        choices = [
            expression(ZONE, self._one_of("In", "NotIn"), *self.random.sample("abc", self.random.randint(1, 2))),
            expression("disk", self._one_of("Gt", "Lt"), "5"),
            expression(RACK, self._one_of("Exists", "Exists", "DoesNotExist")),
        ]
        return {"matchExpressions": self.random.sample(choices, self.random.randint(1, 2))}

    def _selector(self, app: str) -> Object:
        own = {"matchLabels": {"app": app}}
        other = {"matchLabels": {"app": self._one_of(*self.apps)}}
        several = {"matchExpressions": [expression("app", self._one_of("In", "NotIn"), *self.apps[:2])]}
        selector = self._one_of(own, own, own, other, other, several, {})
        return {"labelSelector": selector} | ({"matchLabelKeys": ["version"]} if self.random.random() < 0.2 else {})

    def _pod_terms(self, app: str, *keys: str) -> Object:
        def term() -> Object:
            team = {"namespaceSelector": {"matchLabels": {"team": self._one_of("a", "b")}}}
            scope = self._one_of({}, {}, {}, {"namespaces": ["red", "blue"]}, {"namespaceSelector": {}}, team)
            return {"topologyKey": self._one_of(*keys), **self._selector(app), **scope}

        return {REQUIRED: [term() for _ in range(self._one_of(1, 1, 1, 2))]}

    def _pod_rules(self, app: str) -> Object:
        affinity: Object = {}
        if self.uses("node-affinity"):
            terms = [self._node_term() for _ in range(self.random.randint(1, 2))]
            affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
        if self.uses("affinity"):
            affinity["podAffinity"] = self._pod_terms(app, HOSTNAME, ZONE, ZONE, RACK)
        if self.uses("anti-affinity", 0.45):
            affinity["podAntiAffinity"] = self._pod_terms(app, HOSTNAME, HOSTNAME, ZONE, RACK)
        keys = self.random.sample([HOSTNAME, ZONE, RACK], self._one_of(1, 1, 2)) if self.uses("spread", 0.8) else []
        constraints = [
            {
                "topologyKey": key,
                "maxSkew": self._one_of(1, 1, 2),
                "whenUnsatisfiable": "DoNotSchedule",
                "nodeAffinityPolicy": self._one_of(None, "Honor", "Ignore"),
                "nodeTaintsPolicy": self._one_of(None, "Honor", "Ignore"),
                **self._selector(app),
                **self._one_of({}, {}, {}, {"minDomains": 3}, {"whenUnsatisfiable": "ScheduleAnyway"}),
            }
            for key in keys
        ]
        return {"affinity": affinity, "topologySpreadConstraints": constraints}

    def _unmodelled(self) -> Object:
        """Each of these leaves a replacement Pending in the lab, so a yes would be caught."""
        if not self.uses("unmodelled", 0.4):
            return {}
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        rule: Object = self._one_of(
            {"schedulerName": "another"},
            {"resourceClaims": [{"name": "device", "resourceClaimName": "absent"}]},
            {"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]},
            {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]},
        )
        return rule

    def _volume(self, name: str, spec: Object, labels: dict[str, str] | None = None) -> str:
        spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]} | spec
        metadata = {"name": name, "labels": labels or {}}
        self.storage.append(("persistentvolumes", None, {"metadata": metadata, "spec": spec}))
        return name

    def _claim(self, pod: Pod, name: str, node: Object) -> Object:
        """A new claim with a volume that this Node can reach, or now and then another pod's claim."""
        claims = [each for kind, namespace, each in self.storage if namespace == pod.namespace]
        if claims and self.uses("volumes", 0.1):
            shared = self._one_of(*claims)["metadata"]["name"]
            return {"name": name, "persistentVolumeClaim": {"claimName": shared}}

        def only(key: str) -> Object:
            term = {"matchExpressions": [expression(key, "In", node["metadata"]["labels"].get(key, "none"))]}
            return {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}

        ebs: Object = {"csi": {"driver": DRIVER, "volumeHandle": name}}
        spec, labels = ebs, {}
        if "volumes" in self.rules:
            zone = node["metadata"]["labels"].get(ZONE, "a")
            key = self._one_of(ZONE, "failure-domain.beta.kubernetes.io/zone")
            spec, labels = self._one_of(
                *[(ebs | only(ZONE), {})] * 4,
                (ebs, {key: self._one_of(zone, f"{zone}__c")}),
                ({"local": {"path": "/mnt"}} | only(HOSTNAME), {}),
            )
        modes = {"accessModes": [self._one_of("ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany")]}
        self._volume(name, spec | modes, labels)
        metadata = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        wanted = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name} | modes
        self.storage.append(("persistentvolumeclaims", pod.namespace, {"metadata": metadata, "spec": wanted}))
        return {"name": name, "persistentVolumeClaim": {"claimName": name}}


def manifest(pod: Pod, **spec: Any) -> Object:
    metadata = {"labels": pod.labels} | objects.owner("ReplicaSet")
    return {"metadata": metadata, "spec": pod.spec | spec}
