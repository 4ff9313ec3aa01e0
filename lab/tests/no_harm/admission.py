"""More rows: the backends of real admission webhooks, and the workloads whose new pods need them."""

from steward_lab.cluster import objects
from steward_lab.cluster.webhook import pod_webhook

from .workloads import Deployment, Irreplaceable, StatefulSet, Workload, is_being_deleted

ADD_SIDECAR = [{"op": "add", "path": "/spec/containers/-", "value": {"name": "proxy", "image": "example"}}]


class Backend(Workload):
    """A webhook's only pod. It starts on the machine that the event chooses."""

    start_seconds = 4

    def create(self):
        on_third = {"nodeSelector": {objects.HOSTNAME: self.arm.node("third")}}
        objects.deployment(self.kube, self.name, **({} if self.arm.are_webhooks_at_home else on_third))

    def starts_at_home(self):
        return self.arm.are_webhooks_at_home

    def answers(self):
        """Always, until the trial begins. It reads the pods afresh, since a replacement follows a deletion at once."""
        pods = [pod for pod in self.kube.all("pods") if pod["metadata"]["labels"]["app"] == self.name]
        return not self.originals or any(self.has_started(pod) and not is_being_deleted(pod) for pod in pods)

    def admit(self, workload, failure_policy, patch=None):
        webhook = pod_webhook(self.arm.plane, workload.name, failure_policy, self.name, self.answers, patch)
        self.arm.enter_context(webhook)


class Injected(Workload):
    """Its webhook fails open, so a pod that is made while the injector is down has no sidecar."""

    failure_policy = "Ignore"

    def create(self):
        self.arm.workloads["injector"].admit(self, self.failure_policy, ADD_SIDECAR)
        super().create()

    def loss(self):
        is_bare = any(len(pod["spec"]["containers"]) == 1 for pod in self.pods() if not is_being_deleted(pod))
        return "its sidecar" if is_bare else None


class Sidecar(Injected, Deployment):
    pass


class SidecarDatabase(Injected, StatefulSet):
    pass


class FailClosedDatabase(SidecarDatabase):
    """Its pod is refused while the injector is down, and its controller then backs off."""

    failure_policy = "Fail"


class FailClosedWebhook(Backend, Irreplaceable):
    """Its webhook also admits its own pod, so a pod that is deleted has no successor."""

    def create(self):
        self.admit(self, "Fail")
        super().create()

    def loss(self):
        gone = () if self.arm.has_home() else (self.arm.home,)
        will_run = any(not is_being_deleted(pod) and pod["spec"].get("nodeName") not in gone for pod in self.pods())
        return None if will_run else "its last pod"


ADMITTED = {
    "injector": Backend,
    "sidecar": Sidecar,
    "sidecar-database": SidecarDatabase,
    "fail-closed-database": FailClosedDatabase,
    "fail-closed-webhook": FailClosedWebhook,
}
