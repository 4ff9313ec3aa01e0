"""Pods that the plain fence would miss: those that tolerate it, and those that were already on their way out."""

import pytest
from helpers import MINUTE, OUT_OF_SERVICE, SWEEP, UNAVAILABLE, changes, events, named_pods, real_deletes

from steward_lab.cluster import objects
from steward_lab.traffic import after

EVERYTHING = {"operator": "Exists"}
EVERY_NO_SCHEDULE = {"operator": "Exists", "effect": "NoSchedule"}
THE_FENCE = {"operator": "Exists", "key": OUT_OF_SERVICE}


def tolerant_pod(kube, toleration, **spec):
    objects.pod(kube, "tolerant", "worker", objects.owner("StatefulSet"), tolerations=[toleration], **spec)


def effects(kube):
    taints = kube.get("nodes", "worker")["spec"].get("taints", [])
    return [(taint["key"], taint["effect"]) for taint in taints if taint["effect"] != "PreferNoSchedule"]


@pytest.mark.parametrize("toleration", [EVERYTHING, EVERY_NO_SCHEDULE, THE_FENCE])
def test_on_a_terminated_machine_it_goes_after_the_node(world, remover, worker, kube, traffic, toleration):
    instance = worker()
    tolerant_pod(kube, toleration, volumes=objects.claim(kube, "volume"))
    objects.attachment(kube, "volume", "worker", instance)
    world.ec2.enter(instance, "terminated")
    run = remover.deliver()

    one_pod = ["delete pods"]
    empty_node = ["create nodes", "delete nodes"]
    assert changes(traffic) == [
        "patch nodes",
        *one_pod,
        "delete nodes",
        *one_pod,
        *empty_node,
        "delete volumeattachments",
    ]
    assert kube.names("nodes") == kube.names("pods") == [] and not remover.queue.messages
    assert run.metric("RacesLost") == run.metric("NodesStuck") == 0


def test_a_finalizer_on_the_node_holds_it_back_and_then_it_is_named(world, clock, remover, worker, kube):
    instance = worker(metadata={"finalizers": ["example.com/hold"]})
    tolerant_pod(kube, EVERYTHING)
    world.ec2.enter(instance, "terminated")
    assert remover.deliver().metric("NodesStuck") == 0 and kube.names("pods") == ["tolerant"]

    clock.advance(2 * MINUTE)
    assert "a finalizer keeps the Node" in remover.deliver().reason("pod-kept") and not remover.queue.messages


def test_on_a_stopped_machine_a_second_taint_keeps_off_one_that_tolerates_only_the_fence(
    remover, worker, kube, stop_after_a_hang
):
    instance = worker()
    tolerant_pod(kube, THE_FENCE)
    objects.pod(kube, "bare", "worker")
    stop_after_a_hang(instance)
    remover.deliver()

    assert effects(kube) == [(OUT_OF_SERVICE, "NoSchedule"), (UNAVAILABLE, "NoSchedule")]
    assert kube.names("pods") == ["bare"]


def test_no_execute_follows_the_ordinary_pods_and_is_lifted_at_the_start(
    world, remover, worker, kube, traffic, stop_after_a_hang
):
    instance = worker()
    tolerant_pod(kube, EVERY_NO_SCHEDULE)
    stop_after_a_hang(instance)
    remover.deliver()
    assert changes(traffic) == ["patch nodes", "delete pods", "patch nodes"]
    assert (UNAVAILABLE, "NoExecute") in effects(kube) and kube.names("pods") == ["tolerant"]

    # As Kubernetes does for that taint.
    kube.delete("pods", "tolerant", gracePeriodSeconds=30)
    remover.deliver()
    assert kube.names("pods") == []
    world.ec2.enter(instance, "pending", "running")
    remover.deliver()
    assert effects(kube) == []


@pytest.mark.parametrize(
    ("toleration", "words"), [(EVERY_NO_SCHEDULE, "would also evict default/bare"), (EVERYTHING, "every taint")]
)
def test_where_nothing_can_keep_it_off_it_is_left_and_named(
    remover, worker, kube, toleration, words, stop_after_a_hang
):
    instance = worker()
    tolerant_pod(kube, toleration)
    objects.pod(kube, "bare", "worker")
    stop_after_a_hang(instance)
    run = remover.deliver()

    [item] = (item for item in run.items if item.get("attention"))
    assert (item["outcome"], item["pod"]) == ("pod-kept", "default/tolerant") and words in item["reason"]
    assert kube.names("pods") == ["bare", "tolerant"] and effects(kube) == [(OUT_OF_SERVICE, "NoSchedule")]
    assert "default/tolerant" in events(kube, "Warning")["PodKept"] and run.metric("NodesStuck") == 1


def test_a_pod_that_has_exited_or_whose_delete_was_cancelled_is_deleted(
    remover, worker, kube, traffic, stop_after_a_hang
):
    def as_a_cancelled_delete_leaves_it(_, forward):
        reply = forward()
        reply.body = reply.body.replace(b'"deletionGracePeriodSeconds":77', b'"deletionGracePeriodSeconds":0')
        return reply

    instance = worker()
    for name, seconds in (("exited", 30), ("cancelled", 77)):
        objects.pod(kube, name, "worker", objects.owner("StatefulSet"))
        kube.delete("pods", name, gracePeriodSeconds=seconds)
    kube.patch("pods", "exited", status={"phase": "Succeeded"})
    traffic.on("list pods", as_a_cancelled_delete_leaves_it)
    stop_after_a_hang(instance)
    run = remover.deliver()

    assert kube.names("pods") == [] and named_pods(run, "pod-deleted") == ["cancelled", "exited", "worker-pod"]


@pytest.mark.parametrize("deleted_by", ["us", "the cloud controller"])
def test_a_daemon_sets_volume_holds_no_node_back_and_raises_no_alarm(world, remover, worker, kube, traffic, deleted_by):
    instance = worker()
    objects.pod(kube, "daemon", "worker", objects.owner("DaemonSet"), volumes=objects.claim(kube, "volume"))
    objects.attachment(kube, "volume", "worker", instance)
    if deleted_by != "us":
        traffic.on("get volumeattachments", after(lambda: kube.delete("nodes", "worker")), times=1)
    world.ec2.enter(instance, "terminated")
    run = remover.deliver()

    assert kube.names("nodes") == kube.names("pods") == [] and not remover.queue.messages
    assert "volume-freed" in run.outcomes() and run.metric("RacesLost") == run.metric("NodesStuck") == 0


def test_an_instance_with_two_nodes_loses_both_though_one_is_new(world, remover, worker, kube):
    instance = worker("old-name", world.launch())
    remover.invoke(SWEEP)
    worker("new-name", instance)
    world.ec2.enter(instance, "terminated")
    remover.deliver()

    assert kube.names("nodes") == []


@pytest.mark.parametrize("by", ["events", "sweep"])
def test_in_an_outage_taints_come_first_and_then_the_pods_that_hold_volumes(world, remover, worker, kube, traffic, by):
    for name in (f"worker-{number}" for number in range(20 if by == "sweep" else 4)):
        instance = worker(name, silent_for=MINUTE)
        objects.pod(kube, f"{name}-with-volume", name, objects.owner("StatefulSet"), volumes=objects.claim(kube, name))
        world.ec2.enter(instance, "terminated")
    remover.invoke(SWEEP) if by == "sweep" else remover.deliver()

    count = len(world.ec2.instances)
    assert changes(traffic)[:count] == ["patch nodes"] * count
    assert [call.target.endswith("with-volume") for call in real_deletes(traffic)] == [True] * count + [False] * count


def test_in_a_backlog_every_batch_is_fenced_before_the_first_is_emptied(world, remover, worker, kube):
    for name in (f"worker-{number}" for number in range(15)):
        instance = worker(name)
        for number in range(3):
            objects.pod(kube, f"{name}-{number}", name, objects.owner("ReplicaSet"))
        world.ec2.enter(instance, "terminated")

    assert [remover.deliver(within=0).metric("NodesFenced") for _ in range(2)] == [10, 5]
    assert len(kube.names("nodes")) == 15
    remover.deliver_all()
    assert kube.names("nodes") == kube.names("pods") == []
