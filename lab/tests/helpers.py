import json
import re
from collections import defaultdict
from contextlib import contextmanager

from steward_lab import tools
from steward_lab.cloud.instance import worker_tags
from steward_lab.cluster import objects
from steward_lab.cluster.client import Kube, KubeError
from steward_lab.processes import wait_for
from steward_lab.world import ACCOUNT, World

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
UNAVAILABLE = "eks-steward/unavailable"
LOAD_BALANCER_EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"
OTHER_ACCOUNT = "111122223333"
ACCESS_ROLE = f"arn:aws:iam::{OTHER_ACCOUNT}:role/eks-steward-{{function}}"
AWS_SECRET = "eks-steward/prod/token"
MANAGER = {"namespace": "argocd", "name": "manager"}
SWEEP, CHECK, HEAL = {"action": "sweep"}, {"action": "check"}, {"action": "heal"}
EVERY_FUNCTION = {"EnableNodeDrainer": "true", "EnableNodeHealer": "true"}
MINUTE, HOUR = 60, 3600
# EKS tokens and JWTs, plain or in base64, the lab's session tokens, and private keys.
CREDENTIAL = re.compile(r"k8s-aws-v1\.\w|azhzLWF3cy12MS|eyJhbGci|ZXlKaGJHY2|session\+token|session%2Btoken|PRIVATE KEY")


@contextmanager
def scanned_world():
    """Whatever else a test shows, it also shows that no credential got into a log or a reply."""
    with World() as world:
        yield world
        functions = [function for stack in world.stacks for function in stack.functions.values()]
        replies = [json.dumps(invocation.reply) for function in functions for invocation in function.history]
        logs = [log.read_text() for log in world.folder.glob("function-*.log")]
        leaks = [line for text in replies + logs for line in text.splitlines() if CREDENTIAL.search(line)]
        assert not leaks, leaks


def hung_worker(world, kube, name="hung", seconds=5 * MINUTE, cluster="prod", check="instance", **fields):
    """A Node whose machine hung so long ago."""
    instance = world.launch(**{"tags": worker_tags(cluster)} | fields)
    objects.worker(kube, name, instance)
    objects.fall_silent(kube, name, world.clock.now() - seconds)
    world.ec2.health.hang(instance, check, seconds)
    return instance


def taints(kube, name="worker"):
    """The keys of those that keep pods off."""
    return [it["key"] for it in kube.get("nodes", name)["spec"].get("taints", []) if it["effect"] != "PreferNoSchedule"]


def is_cordoned(kube, name="worker"):
    return kube.get("nodes", name)["spec"].get("unschedulable", False)


def mark(kube, name="worker", function="node-remover"):
    return json.loads(kube.get("nodes", name)["metadata"]["annotations"].get(f"eks-steward/{function}", "null"))


def changes(traffic):
    """The writes, less those that only report, reschedule or ask what would happen."""
    writes = [call.name for call in traffic.calls if call.is_write and "dryRun" not in call.arguments]
    return [name for name in writes if name not in ("create events", "sqs:ChangeMessageVisibility", "sqs:SendMessage")]


def stored_writes(audit):
    """The addresses of the audited requests that change something, as reviews and dry runs don't."""
    writes = [it["requestURI"] for it in audit if it["verb"] not in ("get", "list", "watch")]
    return [uri for uri in writes if "/selfsubject" not in uri and "dryRun=All" not in uri]


def real_deletes(traffic):
    return [call for call in traffic.named("delete pods") if "dryRun" not in call.arguments]


def named_pods(invocation, outcome):
    return sorted(item["pod"].removeprefix("default/") for item in invocation.items if item["outcome"] == outcome)


def events(kube, kind="Normal"):
    """The messages of each reason."""
    found = defaultdict(str)
    for event in kube.all("events"):
        if event["type"] == kind:
            found[event["reason"]] += event["message"] + "\n"
    return dict(found)


def forbid(call, _):
    """A fault: RBAC's refusal, as in a cluster that has yet to be upgraded."""
    reply = call.error(403, "Forbidden")
    reply.body = reply.body.replace(b"injected", f"cannot {call.name.split()[0]} resource".encode())
    return reply


def as_function(plane, name):
    """A client with a function's rights."""
    login = plane.authority.issue(f"CN={name},O=eks-steward:{name}")
    return Kube(plane.url, plane.authority.client_context(login))


def refusal_of(request):
    """It is tried until it is refused, since a new policy takes the API server a moment to load."""

    def attempt():
        try:
            request()
        except KubeError as error:
            return str(error)

    return wait_for("a refusal", attempt, seconds=20)


def causes(invocation, **subject):
    return {item["cause"] for item in invocation.items if "cause" in item and subject.items() <= item.items()}


def store_kubeconfigs(world, plane, account=ACCOUNT):
    """Makes `plane` the self-managed cluster `edge`. Returns its config entry and the secrets' ARN."""
    for function in tools.FUNCTIONS:
        text = plane.kubeconfig(plane.authority.issue(f"CN={function},O=eks-steward:{function}"))
        world.client("secretsmanager", account).create_secret(Name=f"kubeconfigs/{function}", SecretString=text)
    entry = {"name": "edge", "kubeconfigSecret": "kubeconfigs/{function}"}
    return entry, f"arn:aws:secretsmanager:us-east-1:{account}:secret:kubeconfigs/*"


@contextmanager
def injector(kube, *nodes, policy="Fail"):
    """A mutating webhook for new pods, with a Ready backend on each of these Nodes. It selects no pod of the lab's."""
    selector, path = {"app": "injector"}, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    for node in nodes:
        objects.pod(kube, f"injector-{node}", node, objects.owner("ReplicaSet") | {"labels": selector})
        kube.patch("pods", f"injector-{node}", status={"conditions": [{"type": "Ready", "status": "True"}]})
    kube.create("services", "injector", spec={"selector": selector, "ports": [{"port": 443}]})
    webhook = {
        "name": "injector.example.com",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "objectSelector": {"matchLabels": {"inject": "true"}},
        "clientConfig": {"service": {"namespace": "default", "name": "injector"}},
        "failurePolicy": policy,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kube.request("POST", path, {"metadata": {"name": "injector"}, "webhooks": [webhook]})
    try:
        yield
    finally:
        kube.request("DELETE", f"{path}/injector")
        kube.delete("services", "injector")
