"""The state table of docs/nodes.md, row by row."""

import pytest
from helpers import MINUTE, OUT_OF_SERVICE, SWEEP, UNAVAILABLE, changes, is_cordoned, mark, taints

from steward_lab.cluster import objects
from steward_lab.traffic import after, refuse

KARPENTER = {"labels": {"karpenter.sh/nodepool": "default"}}


def test_terminated_is_removed_though_still_ready_and_just_renewed(world, remover, worker, kube):
    # The lab's EC2 returns no tags, addresses or names, as the real one does for the dead.
    world.ec2.enter(worker("ip-10-0-0-1.ec2.internal", silent_for=0), "terminated")

    assert remover.deliver().reply == {"batchItemFailures": []}
    assert kube.names("nodes") == []


@pytest.mark.parametrize("claim", ["terminated", "stopped"])
def test_an_event_that_ec2_contradicts_is_acknowledged_and_changes_nothing(world, remover, worker, traffic, claim):
    world.events.put(world.ec2.event(worker(), claim))

    assert remover.deliver().outcomes() == ["kept"]
    assert traffic.writes() == [] and not remover.queue.messages


def test_a_machine_that_is_stopping_only_gets_no_new_pods(world, remover, worker, kube, traffic):
    world.ec2.enter(worker(), "stopping")
    remover.deliver()

    assert taints(kube) == [UNAVAILABLE] and changes(traffic) == ["patch nodes"]


def test_stopped_is_fenced_and_kept(remover, worker, kube, stop_after_a_hang):
    stop_after_a_hang(worker())
    remover.deliver()

    taint = kube.get("nodes", "worker")["spec"]["taints"][0]
    assert (taint["key"], taint["effect"]) == (OUT_OF_SERVICE, "NoSchedule")
    assert kube.names("pods") == [] and mark(kube)["reason"] == "EC2 says stopped"


@pytest.mark.parametrize(
    ("setting", "metadata", "expected"),
    [
        ("ignore", {}, []),
        ("delete", {}, ["patch nodes", "delete pods", "delete nodes"]),
        ("delete", KARPENTER, ["patch nodes", "delete pods"]),
    ],
)
def test_stopped_follows_the_setting_but_spares_karpenters_node(world, deploy, worker, setting, metadata, expected):
    remover = deploy({"nodes": {"stopped": setting}}).remover
    world.ec2.enter(worker(metadata=metadata), "stopped")
    remover.deliver()

    assert changes(world.traffic) == expected


def test_karpenters_node_is_removed_once_terminated(world, remover, worker, kube):
    world.ec2.enter(worker(metadata=KARPENTER), "terminated")
    remover.deliver_all()

    assert kube.names("nodes") == []


def test_a_machine_that_can_hibernate_is_never_fenced(world, remover, worker, kube):
    world.ec2.enter(worker(instance=world.launch(can_hibernate=True)), "stopped")
    remover.deliver()

    assert taints(kube) == [UNAVAILABLE] and kube.names("pods") == ["worker-pod"]


def test_a_start_lifts_our_marks_and_nobody_elses(world, remover, worker, kube):
    theirs = [{"key": "dedicated", "value": "db", "effect": "NoSchedule"}]
    instance = worker(spec={"taints": theirs, "unschedulable": True})
    for state in ("stopping", "stopped"):
        world.ec2.enter(instance, state)
        remover.deliver()
    assert taints(kube) == ["dedicated", OUT_OF_SERVICE]

    world.ec2.enter(instance, "pending", "running")
    remover.deliver()
    assert taints(kube) == ["dedicated"] and is_cordoned(kube) and mark(kube) is None


def test_a_start_just_after_the_taint_undoes_it_before_any_pod_goes(
    world, remover, worker, kube, traffic, stop_after_a_hang
):
    instance = worker()
    traffic.on("patch nodes", after(lambda: world.ec2.enter(instance, "pending")), times=1)
    stop_after_a_hang(instance)
    remover.deliver_all()

    assert taints(kube) == [] and kube.names("pods") == ["worker-pod"]


def test_an_event_ahead_of_ec2_is_looked_at_again(world, remover, worker, kube):
    instance = worker(instance=world.launch(state="shutting-down"))
    message = remover.queue.send(world.ec2.event(instance, "terminated"))
    remover.deliver()
    assert taints(kube) == [UNAVAILABLE] and message.visible_at <= world.clock.now() + 1

    instance.state = "terminated"
    remover.deliver()
    assert kube.names("nodes") == []


def test_an_instance_that_ec2_never_confirms_is_left_to_the_sweep(world, clock, remover, worker, traffic):
    world.events.put(world.ec2.event(worker(instance=world.launch(known=False), ready="False"), "terminated"))
    remover.deliver()
    assert remover.queue.messages

    clock.advance(3 * MINUTE)
    assert "left-to-sweep" in remover.deliver().outcomes()
    assert not remover.queue.messages and changes(traffic) == []


def test_a_failed_host_with_only_ebs_volumes_is_not_polled(world, remover, worker, kube):
    instance = worker(ready="Unknown", silent_for=MINUTE)
    objects.attachment(kube, "volume", "worker", instance)
    world.ec2.enter(instance, "shutting-down")
    remover.deliver()

    # The second is the recheck before its pod's deletion.
    assert len(world.traffic.named("ec2:DescribeInstances")) == 2 and not remover.queue.messages


def test_a_failed_host_with_another_volume_is_polled_until_ec2_says_terminated(world, remover, worker, kube):
    instance = worker(ready="Unknown", silent_for=MINUTE)
    objects.attachment(kube, "volume", "worker", instance, driver="csi.example.com")
    world.ec2.enter(instance, "shutting-down")
    remover.deliver()
    assert len(world.traffic.named("ec2:DescribeInstances")) > 2 and taints(kube) == [UNAVAILABLE]

    instance.state = "terminated"
    remover.deliver()
    assert taints(kube) == [OUT_OF_SERVICE] and kube.names("pods") == []


def test_an_error_from_ec2_changes_nothing_and_is_retried(world, remover, worker, kube, traffic):
    outage = traffic.on("ec2:DescribeInstances", refuse(500))
    world.ec2.enter(worker(silent_for=MINUTE), "terminated")

    assert remover.deliver().metric("MessagesFailed") == remover.invoke(SWEEP).metric("SweepFailed") == 1
    assert changes(traffic) == []
    outage.times = 0
    remover.deliver()
    assert kube.names("nodes") == []


def test_the_fence_spares_daemon_mirror_and_finished_pods_that_hold_nothing_back(world, remover, worker, kube):
    instance = worker()
    objects.pod(kube, "daemon", "worker", objects.owner("DaemonSet"))
    objects.pod(kube, "mirror", "worker", {"annotations": {"kubernetes.io/config.mirror": "hash"}})
    objects.pod(kube, "tolerant", "worker", tolerations=[{"key": OUT_OF_SERVICE, "operator": "Exists"}])
    objects.pod(kube, "finished", "worker")
    kube.patch("pods", "finished", status={"phase": "Succeeded"})
    objects.pod(kube, "stopping", "worker")
    kube.delete("pods", "stopping", gracePeriodSeconds=600)
    world.ec2.enter(instance, "terminated")
    remover.deliver_all()

    assert kube.names("pods") == ["daemon", "finished", "mirror"]


def test_the_ignore_label_exempts_a_node(world, remover, worker, traffic):
    world.ec2.enter(worker(metadata={"labels": {"eks-steward/ignore": "true"}}, silent_for=MINUTE), "terminated")

    assert remover.deliver().outcomes() == remover.invoke(SWEEP).outcomes(node="worker") == ["kept"]
    assert traffic.writes() == []


def test_a_node_is_matched_by_any_provider_id_form_the_label_or_its_name(world, remover, kube):
    instances = [world.launch() for _ in range(7)]
    for number, prefix in enumerate(["aws:///us-east-1-bos-1a/", "aws://us-east-1a/", "aws:////", "aws:///", ""]):
        objects.node(kube, f"form-{number}", prefix + instances[number].id)
    objects.node(kube, "k3s", "k3s://k3s", metadata={"labels": {"eks-steward/instance-id": instances[5].id}})
    objects.node(kube, instances[6].id, "")
    objects.node(kube, "suffix", f"eks-hybrid:///us-east-1/prod/{instances[0].id}")
    for instance in instances:
        world.ec2.enter(instance, "terminated")
    remover.deliver_all()

    assert kube.names("nodes") == ["suffix"]


def test_a_finalizer_is_reported_and_the_delete_not_repeated(world, remover, worker, kube, traffic):
    instance = worker(metadata={"finalizers": ["example.com/hold"]})
    for _ in range(2):
        world.ec2.enter(instance, "terminated")
        assert "waiting on finalizer example.com/hold" in remover.deliver().reason("waiting")

    assert len(traffic.named("delete nodes")) == 1 and not remover.queue.messages
    assert kube.get("nodes", "worker")["metadata"]["finalizers"] == ["example.com/hold"]
