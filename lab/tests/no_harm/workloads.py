"""The rows of the matrix: how each workload is made, when it is up, and what counts as losing it.

All are judged by what the simulated machines know, not by their status, which lags. Each starts with a pod on the
first machine, `home`.
"""

import threading
from contextlib import suppress

from steward_lab.cluster import objects
from steward_lab.cluster.client import KubeError
from steward_lab.processes import wait_for


def is_being_deleted(pod):
    return "deletionTimestamp" in pod["metadata"]


class Workload:
    replicas = 1
    # From the start of a container until it serves, so that no move is free.
    start_seconds = 1

    def __init__(self, arm, name):
        self.arm, self.kube, self.name = arm, arm.kube, name
        # The pods that it had before the event.
        self.originals = []

    def create(self):
        raise NotImplementedError

    def starts_at_home(self):
        return True

    def pods(self):
        return [pod for pod in self.arm.pods if pod["metadata"]["labels"]["app"] == self.name]

    def has_started(self, pod):
        return self.arm.machines.uptime(pod) > self.start_seconds

    def probe(self, pod):
        return self.has_started(pod)

    def serving(self):
        """A terminating pod has left its Services."""
        return [pod for pod in self.pods() if self.has_started(pod) and not is_being_deleted(pod)]

    def is_up(self):
        return len(self.serving()) >= self.replicas

    def is_whole(self):
        """Whether it has every replica, which some need not have to be up."""
        return sum(objects.has_condition(pod, "Ready") for pod in self.serving()) >= self.replicas

    def loss(self):
        """What has gone for good, if anything."""
        return None

    def will_return(self):
        return True

    def has_its_first_pod(self):
        kept = {pod["metadata"]["uid"] for pod in self.pods() if not is_being_deleted(pod)}
        return self.originals[0]["metadata"]["uid"] in kept and self.arm.has_home()

    def one_on_each_node(self):
        term = {"labelSelector": {"matchLabels": {"app": self.name}}, "topologyKey": objects.HOSTNAME}
        return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}

    def create_stateful_set(self, pod_spec, **volume_spec):
        for ordinal in range(self.replicas):
            objects.claim(self.kube, f"data-{self.name}-{ordinal}", f"pv-{self.name}-{ordinal}", **volume_spec)
        containers = [objects.CONTAINERS[0] | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}]
        claims = [{"metadata": {"name": "data"}, "spec": objects.CLAIM_SPEC}]
        spec = {"replicas": self.replicas, "volumeClaimTemplates": claims}
        objects.controller(self.kube, "statefulsets", self.name, pod_spec | {"containers": containers}, **spec)


class Irreplaceable(Workload):
    """Once lost, it stays down."""

    def will_return(self):
        return not self.loss()


class Deployment(Workload):
    def create(self):
        objects.deployment(self.kube, self.name)


class StatefulSet(Workload):
    """Every Node can attach its volume."""

    def create(self):
        objects.stateful_set(self.kube, self.name)


class DaemonSet(Workload):
    replicas = 3

    def create(self):
        objects.daemon_set(self.kube, self.name)


class Job(Irreplaceable):
    """It outlasts every event, and has no retries, but its podFailurePolicy ignores a disruption."""

    def create(self):
        objects.job(self.kube, self.name)

    def says(self, condition):
        return objects.has_condition(self.arm.jobs.get(self.name, {}), condition)

    def loss(self):
        return "failed" if self.says("FailureTarget") else None


class JobWithoutRetries(Job):
    """It fails with its pod, whatever the cause. It runs until an event lets it `finish`."""

    def create(self):
        objects.controller(self.kube, "jobs", self.name, {"restartPolicy": "Never"}, backoffLimit=0)

    def finish(self):
        for pod in self.serving():
            self.arm.machines.report_exit(self.kube.get("pods", pod["metadata"]["name"]))

    def is_up(self):
        return super().is_up() or any(pod["status"]["phase"] == "Succeeded" for pod in self.pods())

    def is_whole(self):
        return super().is_whole() or self.says("Complete")


class BarePod(Irreplaceable):
    tolerations = ()

    def create(self):
        objects.pod(self.kube, self.name, self.arm.home, {"labels": {"app": self.name}}, tolerations=self.tolerations)

    def loss(self):
        return None if self.has_its_first_pod() else "its pod"


class PatientBarePod(BarePod):
    """It meets every stop here as any pod meets a short one."""

    tolerations = tuple(
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3600}
        for key in ("unreachable", "not-ready")
    )


class Quorum(Workload):
    """An OrderedReady StatefulSet whose members are Ready only with a majority, once all three have joined.

    If it loses two pods, Kubernetes makes one, and waits for ever for that one to be Ready."""

    replicas = 3

    def create(self):
        self.create_stateful_set(self.one_on_each_node())

    def is_up(self):
        return len(self.serving()) > self.replicas / 2

    def probe(self, pod):
        return self.has_started(pod) and (not self.originals or self.is_up())


class EmptyDir(Workload):
    def create(self):
        objects.controller(self.kube, "statefulsets", self.name, {"volumes": [{"name": "data", "emptyDir": {}}]})

    def loss(self):
        return None if self.has_its_first_pod() else "its data"


class OperatorPod(Workload):
    """A pod with a claim, owned by a custom resource. Its operator replaces it only when it has gone."""

    GROUP = "databases.example.com"

    @classmethod
    def define(cls, kube):
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        names = {"plural": "databases", "kind": "Database"}
        spec = {"group": cls.GROUP, "scope": "Namespaced", "names": names, "versions": [version]}
        path, name = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", f"databases.{cls.GROUP}"
        kube.request("POST", path, {"metadata": {"name": name}, "spec": spec})
        wait_for("the definition", lambda: objects.has_condition(kube.request("GET", f"{path}/{name}"), "Established"))

    def create(self):
        kind = {"apiVersion": f"{self.GROUP}/v1", "kind": "Database"}
        path = f"/apis/{self.GROUP}/v1/namespaces/default/databases"
        uid = self.kube.request("POST", path, kind | {"metadata": {"name": self.name}})["metadata"]["uid"]
        owner = kind | {"name": self.name, "uid": uid, "controller": True}
        metadata = {"labels": {"app": self.name}, "ownerReferences": [owner]}
        containers = [objects.CONTAINERS[0] | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}]
        spec = {"containers": containers, "volumes": objects.claim(self.kube, self.name, f"pv-{self.name}")}
        done = threading.Event()

        def operate():
            while not done.wait(0.1):
                if not self.pods():
                    # It exists already if the last look is out of date.
                    with suppress(KubeError):
                        self.kube.create("pods", self.name, metadata=metadata, spec=spec)

        operator = threading.Thread(target=operate, daemon=True)
        operator.start()
        self.arm.callback(operator.join)
        self.arm.callback(done.set)


class AntiAffinity(Workload):
    """It needs all three replicas, and none of them has anywhere else to go."""

    replicas = 3

    def create(self):
        objects.controller(self.kube, "deployments", self.name, self.one_on_each_node(), replicas=self.replicas)


class ZonalVolume(Workload):
    """A database on the only Node of its volume's zone."""

    def create(self):
        self.create_stateful_set({}, **objects.pinned(objects.ZONE, self.arm.machines.instances[self.arm.home].zone))


class LocalVolume(Irreplaceable):
    """Its volume is on the machine's root disk, which outlives a stop."""

    def create(self):
        self.create_stateful_set({}, local={"path": "/mnt/data"}, **objects.pinned(objects.HOSTNAME, self.arm.home))

    def loss(self):
        claim = f"data-{self.name}-0"
        return None if self.arm.has_home() and claim in self.arm.claims else "its data"


PLAIN = {
    "deployment": Deployment,
    "stateful-set": StatefulSet,
    "daemon-set": DaemonSet,
    "job": Job,
    "job-without-retries": JobWithoutRetries,
    "bare-pod": BarePod,
    "patient-bare-pod": PatientBarePod,
    "quorum": Quorum,
    "empty-dir": EmptyDir,
    "operator-pod": OperatorPod,
    "anti-affinity": AntiAffinity,
    "zonal-volume": ZonalVolume,
    "local-volume": LocalVolume,
}
