"""Which pods leave a stopped machine at once: only those that the move helps."""

import json

import pytest
from helpers import MINUTE, OUT_OF_SERVICE, SWEEP, UNAVAILABLE, changes, forbid, injector, mark, named_pods, taints

from steward_lab.clock import rfc3339
from steward_lab.cluster import objects
from steward_lab.traffic import refuse

ZONE = "topology.kubernetes.io/zone"
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def replica(kube, name, node):
    """A Ready pod of the StatefulSet db, with a claim."""
    owned = {"ownerReferences": [objects.owner("StatefulSet")["ownerReferences"][0] | {"name": "db"}]}
    objects.pod(kube, name, node, owned, volumes=objects.claim(kube, name))
    kube.patch("pods", name, status=READY)


@pytest.fixture
def home(worker, kube):
    """A machine with the pods worker-pod and db-0, which is its StatefulSet's only replica."""
    objects.stateful_set(kube, "db")
    instance = worker()
    replica(kube, "db-0", "worker")
    return instance


@pytest.fixture
def second_replica(kube, peer, home):
    kube.patch("statefulsets", "db", spec={"replicas": 2})
    replica(kube, "db-1", "peer")


def stop(world, remover, instance):
    world.ec2.enter(instance, "stopping", "stopped")
    return remover.deliver()


def test_a_healthy_machine_loses_only_the_pods_whose_volumes_can_move(world, remover, kube, peer, home):
    scratch = {"name": "scratch", "emptyDir": {}}
    template = {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}
    ephemeral = {"name": "ephemeral", "ephemeral": {"volumeClaimTemplate": template}}
    for name, volumes in {
        "cache": [scratch],
        "operated": [*objects.claim(kube, "operated"), scratch],
        "build": [*objects.claim(kube, "build"), ephemeral],
    }.items():
        objects.pod(kube, name, "worker", objects.owner("Cluster"), volumes=volumes)
    objects.pod(kube, "job", "worker", objects.owner("Job"), restartPolicy="Never")
    world.ec2.enter(home, "stopped")
    planned, run = remover.invoke(world.ec2.event(home, "stopped") | {"dryRun": True}), remover.deliver()

    assert named_pods(planned, "would-delete-pod") == named_pods(run, "pod-deleted") == ["db-0", "operated"]
    assert kube.names("pods") == named_pods(run, "pod-left") == ["build", "cache", "job", "worker-pod"]
    assert mark(kube)["deletes"] == "stateful" and run.metric("NodesStuck") == 0


@pytest.mark.parametrize("others", ["there are none", "stopping", "stopped", "NotReady", "Fargate"])
@pytest.mark.parametrize("had_hung", [False, True])
def test_with_no_other_node_up_no_pod_goes(world, remover, kube, traffic, home, others, had_hung):
    if others in ("stopping", "stopped"):
        objects.node(kube, "other", world.launch(state=others))
    elif others == "NotReady":
        objects.node(kube, "other", world.launch(), ready="False")
    elif others == "Fargate":
        objects.node(kube, "other", "aws:///us-east-1a/task/fargate-ip-10-0-0-1")
    if had_hung:
        objects.fall_silent(kube, "worker", world.clock.now() - 5 * MINUTE)
    run = stop(world, remover, home)

    assert changes(traffic) == ["patch nodes"] and taints(kube) == [OUT_OF_SERVICE]
    assert "no other Node was up" in run.reason("pod-left") and run.metric("NodesStuck") == 0


def test_the_only_node_that_is_up_is_found_on_a_later_page(world, remover, kube, home):
    for number in range(120):
        objects.node(kube, f"node-{number:03}", world.launch(state="running" if number == 117 else "stopping"))

    assert named_pods(stop(world, remover, home), "pod-deleted") == ["db-0"]


def test_the_first_machine_to_start_in_the_morning_has_no_other_emptied(world, remover, kube, traffic, peer, home):
    peer.state = "stopped"
    stop(world, remover, home)
    peer.state = "running"
    remover.stop()

    assert named_pods(remover.invoke(SWEEP), "pod-left") == ["db-0", "worker-pod"]
    assert changes(traffic) == ["patch nodes"]


def test_the_choice_becomes_more_cautious_when_the_last_machine_stops(world, remover, kube, peer, home, second_replica):
    kube.patch("pods", "db-1", status={"conditions": [{"type": "Ready", "status": "False"}]})
    stop(world, remover, home)
    assert mark(kube)["deletes"] == "stateful"
    peer.state = "stopping"
    assert remover.deliver().metric("NodesFenced") == 0 and mark(kube)["deletes"] == "nothing"

    peer.state = "running"
    kube.patch("pods", "db-1", status=READY)
    assert "db-0" in named_pods(remover.invoke(SWEEP), "pod-left")


@pytest.mark.parametrize("other", ["Ready", "not Ready", "missing", "on a machine that is stopping"])
def test_a_replica_goes_only_if_the_others_are_up(world, remover, kube, peer, home, second_replica, other):
    objects.node(kube, "spare", world.launch())
    if other == "not Ready":
        kube.patch("pods", "db-1", status={"conditions": [{"type": "Ready", "status": "False"}]})
    elif other == "missing":
        kube.delete("pods", "db-1")
    elif other != "Ready":
        peer.state = "stopping"

    assert named_pods(stop(world, remover, home), "pod-deleted") == (["db-0"] if other == "Ready" else [])


@pytest.mark.parametrize(("zone", "goes"), [("us-east-1a", True), ("us-east-1b", False)])
def test_a_zonal_volume_needs_a_node_in_its_zone(world, remover, kube, home, zone, goes):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["us-east-1a"]}]}
    kube.patch("persistentvolumes", "db-0", spec={"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
    kube.patch("nodes", "worker", metadata={"labels": {ZONE: "us-east-1a"}})
    objects.node(kube, "other", world.launch(), metadata={"labels": {ZONE: zone}})

    assert named_pods(stop(world, remover, home), "pod-deleted") == (["db-0"] if goes else [])


@pytest.mark.parametrize(
    ("backends", "policy", "goes"),
    [(["going"], "Ignore", False), (["worker", "peer"], "Fail", True), ([], "Fail", False), ([], "Ignore", True)],
)
def test_a_pod_stays_if_its_replacement_would_meet_a_webhook_that_is_down(
    world, remover, kube, peer, home, backends, policy, goes
):
    objects.node(kube, "going", world.launch(state="stopping"))
    with injector(kube, *backends, policy=policy):
        run = stop(world, remover, home)

    assert named_pods(run, "pod-deleted") == (["db-0"] if goes else [])
    assert ("admission webhook" in run.reason("pod-left")) != goes


@pytest.mark.parametrize("policy", ["Ignore", "Fail"])
def test_the_fence_waits_until_a_webhook_has_left_the_stopped_machine(world, remover, kube, peer, home, policy):
    with injector(kube, "worker", policy=policy):
        assert "the webhook default/injector" in stop(world, remover, home).reason("cordoned")
        # Kubernetes evicts them all, and the injector's ReplicaSet replaces it.
        kube.delete("pods", gracePeriodSeconds=30)
        objects.pod(kube, "new", "peer", {"labels": {"app": "injector"}})
        remover.invoke(SWEEP)
        assert taints(kube) == [UNAVAILABLE] and "db-0" in kube.names("pods")

        kube.patch("pods", "new", status=READY)
        remover.invoke(SWEEP)
        assert taints(kube) == [OUT_OF_SERVICE] and kube.names("pods") == ["new"]


@pytest.mark.parametrize("claim", ["being deleted", "missing"])
def test_a_pod_stays_with_a_claim_that_would_not_outlive_it(world, remover, kube, peer, home, claim):
    if claim == "being deleted":
        kube.patch("persistentvolumeclaims", "db-0", metadata={"finalizers": ["kubernetes.io/pvc-protection"]})
    kube.delete("persistentvolumeclaims", "db-0")

    assert "one of its claims" in stop(world, remover, home).reason("pod-left") and "db-0" in kube.names("pods")


@pytest.mark.parametrize(
    ("node_spec", "pod_spec", "goes"),
    [
        ({"unschedulable": True}, {}, False),
        ({"taints": [{"key": "system", "effect": "NoSchedule"}]}, {}, False),
        ({"taints": [{"key": "system", "effect": "NoSchedule"}]}, {"tolerations": [{"key": "system"}]}, True),
        ({}, {"nodeSelector": {"pool": "db"}}, False),
    ],
)
def test_a_pod_needs_a_node_that_is_open_to_it(world, remover, worker, kube, node_spec, pod_spec, goes):
    instance = worker()
    objects.node(kube, "other", world.launch(), spec=node_spec)
    objects.pod(kube, "app", "worker", objects.owner("Cluster"), volumes=objects.claim(kube, "app"), **pod_spec)

    assert named_pods(stop(world, remover, instance), "pod-deleted") == (["app"] if goes else [])


def test_a_pod_that_could_not_move_at_the_stop_is_not_moved_when_its_peers_start(
    world, clock, remover, kube, peer, home, second_replica
):
    objects.node(kube, "last-to-stop", world.launch())
    peer.state = "stopped"
    stop(world, remover, home)
    clock.advance(2 * MINUTE)
    peer.state = "running"

    assert "db-0" in named_pods(remover.invoke(SWEEP), "pod-left") and mark(kube)["deletes"] == "stateful"


def test_a_tolerant_pod_waits_for_kubernetes_beside_the_others_and_raises_no_alarm(world, remover, worker, kube, peer):
    instance, tolerations = worker(), [{"operator": "Exists", "effect": "NoSchedule"}]
    volumes = objects.claim(kube, "app")
    objects.pod(kube, "app", "worker", objects.owner("Cluster"), volumes=volumes, tolerations=tolerations)
    run = stop(world, remover, instance)

    assert named_pods(run, "pod-left") == ["app", "worker-pod"] and run.metric("NodesStuck") == 0


def test_a_host_path_volume_keeps_its_pod_though_it_admits_every_node(world, remover, worker, kube, peer):
    instance, volumes = worker(), objects.claim(kube, "data")
    spec = kube.get("persistentvolumes", "data")["spec"] | {"csi": None, "hostPath": {"path": "/data"}}
    kube.delete("persistentvolumes", "data")
    kube.create("persistentvolumes", "data", spec=spec)
    objects.pod(kube, "app", "worker", objects.owner("ReplicaSet"), volumes=volumes)

    assert "app" in named_pods(stop(world, remover, instance), "pod-left")


@pytest.mark.parametrize("events", ["together", "apart", "the first is lost"])
def test_a_machine_that_is_known_to_have_hung_loses_every_pod(world, remover, kube, peer, home, events):
    objects.fall_silent(kube, "worker", world.clock.now() - 5 * MINUTE)
    if events != "the first is lost":
        world.ec2.enter(home, "stopping")
    if events == "apart":
        remover.deliver()
        remover.queue.messages.clear()
    world.ec2.enter(home, "stopped")
    remover.deliver()

    assert kube.names("pods") == (["worker-pod"] if events == "the first is lost" else [])


def test_a_node_that_falls_silent_during_a_slow_stop_had_not_hung(world, clock, remover, kube, peer, home):
    world.ec2.enter(home, "stopping")
    remover.deliver()
    objects.fall_silent(kube, "worker", clock.now())
    clock.advance(4 * MINUTE)
    world.ec2.enter(home, "stopped")
    remover.deliver()

    assert kube.names("pods") == ["worker-pod"]


def test_the_sweep_finishes_a_deletion_that_kubernetes_has_begun(world, remover, kube, home):
    stop(world, remover, home)
    kube.delete("pods", "worker-pod", gracePeriodSeconds=30)

    assert named_pods(remover.invoke(SWEEP), "pod-deleted") == ["worker-pod"] and kube.names("pods") == ["db-0"]


def test_a_pod_that_a_graceful_shutdown_has_ended_goes_unless_it_has_been_replaced(world, remover, worker, kube, peer):
    instance = worker()
    for name, kind in (("operated", "Cluster"), ("replaced", "ReplicaSet")):
        objects.pod(kube, name, "worker", objects.owner(kind), volumes=objects.claim(kube, name))
        kube.patch("pods", name, status={"phase": "Succeeded"})

    assert named_pods(stop(world, remover, instance), "pod-deleted") == ["operated"]


@pytest.mark.parametrize("call", ["get statefulsets", "list mutatingwebhookconfigurations"])
def test_without_a_right_that_a_condition_needs_the_pod_stays(world, remover, kube, traffic, peer, home, call):
    traffic.on(call, forbid)

    assert "Apply infra/rbac/node-remover.yaml" in stop(world, remover, home).reason("right-missing")
    assert changes(traffic) == ["patch nodes"]


@pytest.mark.parametrize("call", ["get statefulsets", "get persistentvolumes"])
def test_a_failed_read_moves_no_pod_and_is_retried(world, remover, kube, traffic, peer, home, call):
    outage = traffic.on(call, refuse(500))
    stop(world, remover, home)
    assert changes(traffic) == ["patch nodes"]

    outage.times = 0
    assert named_pods(remover.deliver(), "pod-deleted") == ["db-0"]


@pytest.mark.parametrize("state", ["stopping", "stopped", "shutting-down"])
def test_a_tainted_node_is_no_template_for_cluster_autoscaler(world, remover, worker, kube, state):
    instance = worker()
    world.ec2.enter(instance, state)
    remover.deliver()
    spec = kube.get("nodes", "worker")["spec"]
    [soft] = (it for it in spec["taints"] if it["key"].startswith("ignore-taint.cluster-autoscaler.kubernetes.io/"))
    assert soft["effect"] == "PreferNoSchedule" and "unschedulable" not in spec

    world.ec2.enter(instance, "pending", "running")
    remover.deliver()
    assert "taints" not in kube.get("nodes", "worker")["spec"]


def test_a_fence_of_the_last_release_gains_what_it_lacks_and_is_not_counted_again(world, remover, kube, peer, home):
    home.state, then = "stopped", rfc3339(world.clock.now() - MINUTE)
    old = {
        "format": "v1",
        "step": "fenced",
        "instance": home.id,
        "state": "stopped",
        "launched": rfc3339(home.launched),
    }
    old |= {"at": then, "offBy": then, "machine": None, "reason": "EC2 says stopped"}
    objects.renew_lease(kube, "worker", world.clock.now() - 2 * MINUTE)
    taint = {"key": OUT_OF_SERVICE, "value": "eks-steward", "effect": "NoSchedule"}
    annotations = {"eks-steward/node-remover": json.dumps(old)}
    kube.patch("nodes", "worker", metadata={"annotations": annotations}, spec={"taints": [taint]})

    assert remover.invoke(SWEEP).metric("NodesFenced") == 0
    assert mark(kube) == old | {"deletes": "stateful"} and len(kube.get("nodes", "worker")["spec"]["taints"]) == 2
