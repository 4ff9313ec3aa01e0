"""The minute in which a machine is `shutting-down`. kubelet_tests/ shows the same with real containers."""

import pytest
from helpers import MINUTE, SWEEP, UNAVAILABLE, changes, events, named_pods, taints

from steward_lab.cluster import objects
from steward_lab.traffic import after, lose_reply, refuse

NAME = "ip-10-0-0-1.ec2.internal"


def grace_periods(kube):
    """Of the pods that are terminating."""
    all_metadata = (pod["metadata"] for pod in kube.all("pods"))
    return {it["name"]: it["deletionGracePeriodSeconds"] for it in all_metadata if "deletionTimestamp" in it}


def live_worker(worker, name=NAME):
    return worker(name, silent_for=0, status={"nodeInfo": {"systemUUID": "ec2-old"}})


def test_replaceable_pods_terminate_gracefully_and_are_force_deleted_once_it_is_off(world, remover, worker, kube):
    instance, stateful = live_worker(worker), objects.owner("StatefulSet")
    objects.pod(kube, "db", NAME, stateful, volumes=objects.claim(kube, "db"), terminationGracePeriodSeconds=0)
    objects.pod(kube, "patient", NAME, objects.owner("ReplicaSet"), terminationGracePeriodSeconds=600)
    objects.pod(kube, "shared", NAME, objects.owner("ReplicaSet"), volumes=objects.claim(kube, "efs"))
    objects.pod(kube, "tolerant", NAME, stateful, tolerations=[{"operator": "Exists"}])
    objects.pod(kube, "agent", NAME, objects.owner("DaemonSet"))
    objects.pod(kube, "job", NAME, objects.owner("Job"), restartPolicy="Never")
    objects.pod(kube, "bare", NAME)
    world.ec2.enter(instance, "shutting-down")
    run = remover.deliver()

    assert grace_periods(kube) == {"db": 1, "patient": 600, f"{NAME}-pod": 30} and taints(kube, NAME) == [UNAVAILABLE]
    assert named_pods(run, "pod-terminating") == sorted(grace_periods(kube)) and not remover.queue.messages
    assert "default/" in events(kube)["PodsTerminating"] and run.metric("PodsDeleted") == 0
    assert "pod-terminating" not in remover.invoke(SWEEP).outcomes()

    world.ec2.enter(instance, "terminated")
    remover.deliver_all()
    assert kube.names("pods") == ["agent"] and kube.names("nodes") == []


def test_only_a_pod_whose_inline_volumes_take_no_shared_writes_moves(world, remover, worker, kube):
    private = {
        "config": {"configMap": {"name": "a"}},
        "secret": {"secret": {"secretName": "a"}},
        "token": {"projected": {"sources": []}},
        "labels": {"downwardAPI": {}},
        "scratch": {"emptyDir": {}},
        "logs": {"hostPath": {"path": "/var/log"}},
        "secrets-store": {"csi": {"driver": "secrets-store.csi.k8s.io", "readOnly": True}},
    }
    shared = {
        "nfs": {"nfs": {"server": "files.example.com", "path": "/"}},
        "ceph": {"cephfs": {"monitors": ["ceph.example.com:6789"]}},
        "nfs-csi": {"csi": {"driver": "nfs.csi.k8s.io"}},
    }
    instance = worker()
    for name, source in (private | shared).items():
        objects.pod(kube, name, "worker", objects.owner("ReplicaSet"), volumes=[{"name": "data", **source}])
    world.ec2.enter(instance, "shutting-down")
    remover.deliver()

    assert grace_periods(kube).keys() == {*private, "worker-pod"}


def test_a_dry_run_names_the_pods(world, remover, worker, traffic):
    instance = live_worker(worker)
    instance.state = "shutting-down"
    run = remover.invoke(world.ec2.event(instance, "shutting-down") | {"dryRun": True})

    assert run.outcomes() == ["would-cordon", "would-delete-pod"] and traffic.writes() == []


@pytest.mark.parametrize("doubt", ["a fixed name", "a late event"])
def test_pods_stay_while_another_machine_may_be_renewing_the_lease(world, clock, remover, worker, kube, doubt):
    name = "fixed" if doubt == "a fixed name" else NAME
    world.ec2.enter(live_worker(worker, name), "shutting-down")
    if doubt == "a late event":
        clock.advance(MINUTE)
        objects.renew_lease(kube, name, clock.now())
    assert "may have adopted" in remover.deliver().reason("cordoned") and grace_periods(kube) == {}

    clock.advance(objects.QUIET + 1)
    remover.deliver()
    assert grace_periods(kube) == {f"{name}-pod": 30} and not remover.queue.messages


def test_a_machine_that_adopts_the_node_just_after_the_taint_keeps_its_pods(world, remover, worker, kube, traffic):
    world.ec2.enter(live_worker(worker), "shutting-down")
    adopted = {"nodeInfo": {"systemUUID": "ec2-new"}}
    traffic.on("list pods", after(lambda: kube.patch("nodes", NAME, status=adopted)), times=1)

    assert "held" in remover.deliver().outcomes() and "delete pods" not in changes(traffic)


def test_a_deletion_whose_reply_is_lost_is_recorded(world, remover, worker, traffic):
    traffic.on("delete pods", lose_reply, times=1)
    world.ec2.enter(worker(), "shutting-down")

    assert remover.deliver().outcomes() == ["cordoned", "pod-terminating"]


def test_a_webhooks_refusal_raises_no_alarm_before_the_machine_is_off(world, remover, worker, traffic):
    traffic.on("delete pods", refuse(403, "Forbidden"))
    world.ec2.enter(worker(), "shutting-down")
    run = remover.deliver()

    assert "is not deleted" in run.reason("pod-left") and run.metric("NodesStuck") == 0 and not remover.queue.messages
