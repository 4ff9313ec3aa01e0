"""Volumes, and everything that can change hands while the remover works."""

import pytest
from helpers import MINUTE, OUT_OF_SERVICE, SWEEP, changes, mark, taints

from steward_lab.cluster import objects
from steward_lab.traffic import after, before, refuse


@pytest.fixture
def with_volume(kube, worker):
    instance = worker()
    objects.attachment(kube, "volume", "worker", instance)
    return instance


def is_detaching(kube):
    attachment = kube.get("volumeattachments", "volume")["metadata"]
    assert attachment["finalizers"] == [objects.ATTACHER_FINALIZER]
    return "deletionTimestamp" in attachment


def test_waiting_for_a_volume_holds_up_no_other_node_and_survives_the_process(
    world, remover, worker, kube, with_volume
):
    for instance in (with_volume, worker("other")):
        world.ec2.enter(instance, "terminated")
    first = remover.deliver()
    assert kube.names("nodes") == ["worker"] and "volume" in first.reason("waiting")
    assert len(remover.queue.messages) == 1 and first.metric("MessagesFailed") == 0

    remover.stop()
    objects.detach(kube, "volume")
    remover.deliver()
    assert kube.names("nodes") == [] and not remover.queue.messages


def test_a_volume_still_attached_at_the_limit_is_named_and_the_node_deleted(world, clock, remover, kube, with_volume):
    world.ec2.enter(with_volume, "terminated")
    remover.deliver()
    clock.advance(2 * MINUTE)
    run = remover.deliver()

    assert "still attached after 2m: volume" in run.reason("removed") and run.metric("NodesStuck") == 1
    assert kube.names("nodes") == [] and not remover.queue.dead_letters


@pytest.mark.parametrize("call", ["ec2:DescribeInstances", "patch nodes", "list pods"])
def test_a_new_machine_that_takes_the_name_keeps_its_node_and_pods(world, remover, worker, kube, traffic, call):
    def take_the_name():
        kube.delete("nodes", "worker")
        kube.delete("pods", "worker-pod")
        worker()

    world.ec2.enter(worker(), "terminated")
    traffic.on(call, before(take_the_name), times=1)
    remover.deliver_all()

    assert taints(kube) == [] and kube.names("pods") == ["worker-pod"]
    assert not traffic.named("delete pods") and not traffic.named("delete nodes")


def test_a_node_replaced_at_the_last_moment_survives_the_delete(world, remover, worker, kube, traffic):
    def take_the_name():
        kube.delete("nodes", "worker")
        worker()

    world.ec2.enter(worker(), "terminated")
    traffic.on("delete nodes", before(take_the_name), times=1)
    remover.deliver_all()

    assert taints(kube) == [] and kube.names("pods") == ["worker-pod"]


def test_a_taint_added_between_our_read_and_our_write_is_kept(world, remover, worker, kube, traffic):
    theirs = {"taints": [{"key": "theirs", "effect": "NoSchedule"}]}
    world.ec2.enter(worker(), "stopped")
    traffic.on("patch nodes", before(lambda: kube.patch("nodes", "worker", spec=theirs)), times=1)
    remover.deliver()

    assert taints(kube) == ["theirs", OUT_OF_SERVICE]


def test_an_adopted_node_is_held_even_after_its_lease_lapses(world, clock, remover, worker, kube):
    world.ec2.enter(worker(), "terminated")
    clock.advance(MINUTE)
    objects.renew_lease(kube, "worker", clock.now())
    assert remover.deliver().metric("NodesHeld") == 1 and mark(kube)["step"] == "held"

    clock.advance(30 * MINUTE)
    remover.stop()
    assert remover.invoke(SWEEP).metric("NodesHeld") == 1
    assert taints(kube) == [] and kube.names("pods") == ["worker-pod"]


def test_a_node_adopted_during_the_fence_loses_the_taint_and_keeps_its_pods(world, remover, worker, kube, traffic):
    world.ec2.enter(worker(), "terminated")
    traffic.on("list pods", after(lambda: objects.renew_lease(kube, "worker", world.clock.now() + MINUTE)), times=1)

    assert "held" in remover.deliver_all().outcomes()
    assert taints(kube) == [] and kube.names("pods") == ["worker-pod"]


@pytest.mark.parametrize("call", ["eks:DescribeCluster", "patch nodes", "list pods"])
def test_a_race_lost_before_or_during_the_fence_still_frees_pods_and_volumes(world, remover, kube, with_volume, call):
    world.traffic.on(call, before(lambda: kube.delete("nodes", "worker")), times=1)
    world.ec2.enter(with_volume, "terminated")

    assert remover.deliver_all().metric("RacesLost") == 1
    assert kube.names("pods") == [] and is_detaching(kube)


def test_the_sweep_frees_a_volume_but_not_the_pods_of_a_new_node_of_that_name(remover, kube, worker, with_volume):
    kube.delete("nodes", "worker")
    kube.delete("pods", "worker-pod")
    with_volume.state = "terminated"
    worker()

    assert remover.invoke(SWEEP).outcomes(node="worker") == ["race-lost", "volume-freed"]
    assert kube.names("pods") == ["worker-pod"] and is_detaching(kube)


@pytest.mark.parametrize("fields", [{"state": "running"}, {"state": "stopped"}, {"known": False}])
def test_without_its_node_a_volume_is_freed_only_for_a_terminated_instance(remover, kube, with_volume, traffic, fields):
    kube.delete("nodes", "worker")
    vars(with_volume).update(fields)

    assert remover.invoke(SWEEP).outcomes(node="worker") == ["kept"]
    assert changes(traffic) == []


def test_a_pod_that_a_webhook_protects_holds_back_no_volume(world, remover, kube, with_volume, traffic):
    kube.delete("nodes", "worker")
    traffic.on("delete pods", refuse(403, "Forbidden"))
    world.ec2.enter(with_volume, "terminated")
    run = remover.deliver()

    assert "default/worker-pod is not deleted" in run.reason("pod-kept") and run.metric("NodesStuck") == 1
    assert is_detaching(kube)


def test_a_large_batch_does_its_waiting_in_the_queue(world, remover, worker, kube, traffic):
    for name in (f"worker-{number}" for number in range(10)):
        instance = worker(name)
        objects.attachment(kube, name, name, instance)
        world.ec2.enter(instance, "terminated")
    remover.deliver()

    assert kube.names("pods") == [] and len(remover.queue.messages) == 10
    assert len(traffic.named("get volumeattachments")) == 10


def test_the_race_goes_on_when_the_terminated_event_is_lost(world, remover, worker, kube):
    instance = worker(ready="False", silent_for=0)
    objects.attachment(kube, "volume", "worker", instance)
    objects.attachment(kube, "other", "worker", instance, driver="csi.example.com")
    world.ec2.enter(instance, "shutting-down")
    instance.state = "terminated"
    assert "noted" in remover.deliver().outcomes()

    kube.delete("nodes", "worker")
    assert remover.deliver().outcomes() == ["kept"] and kube.names("pods") == ["worker-pod"]

    objects.renew_lease(kube, "worker", world.clock.now() - MINUTE)
    assert remover.deliver().metric("RacesLost") == 1 and is_detaching(kube)
