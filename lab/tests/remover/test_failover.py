"""The main job, with the real controller manager and scheduler."""

import pytest
from helpers import SWEEP, changes, injector, named_pods

from steward_lab.cluster import objects
from steward_lab.cluster.attacher import EbsSeconds
from steward_lab.cluster.webhook import deletion_webhook
from steward_lab.processes import wait_for
from steward_lab.traffic import before, refuse


@pytest.fixture
def cluster(world, live_plane):
    return world.cluster("prod", live_plane)


@pytest.fixture
def home(world, machines):
    """The Node on which the pod db-0 is running, with its volume."""
    machines.attacher.seconds = EbsSeconds(detach=1)
    return machines.start_stateful_set("db", world.workers(2))


def test_a_stateful_pod_moves_and_the_node_goes_last(world, remover, machines, home, traffic):
    kube, attached_at_the_end = machines.kube, []

    def look():
        attached_at_the_end.extend(each["spec"]["nodeName"] for each in kube.all("volumeattachments"))

    traffic.on("delete nodes", before(look))
    world.ec2.enter(machines.instances[home], "terminated")
    remover.deliver_all()

    assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != home
    assert home not in kube.names("nodes") + attached_at_the_end
    writes = changes(traffic)
    # The controllers also write to the Node, so its taint or its deletion may take a second try.
    deletion = writes.index("delete pods")
    assert set(writes[:deletion]) == {"patch nodes"} and set(writes[deletion + 1 :]) == {"delete nodes"}


def test_a_stateful_pod_moves_after_a_lost_race(world, remover, machines, home, traffic):
    machines.frozen.add(home)
    machines.kube.delete("nodes", home)
    world.ec2.enter(machines.instances[home], "terminated")
    # Without this the attachment's deletion would move it too, at a resync. So only the empty Node can.
    traffic.on("delete volumeattachments", refuse(404, "NotFound"))

    run = remover.deliver_all()
    assert run.metric("RacesLost") == 1 and "empty-node-deleted" in run.outcomes(), run.items
    assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != home
    assert home not in machines.kube.names("nodes")


def test_a_volume_moves_though_kubernetes_collects_a_pod_that_waits_for_an_injector(world, remover, machines, home):
    kube = machines.kube
    machines.frozen.add(home)
    kube.delete("nodes", home)
    objects.pod(kube, "starting", "has-no-kubelet", {"labels": {"app": "injector"}})
    with injector(kube, policy="Ignore"):
        world.ec2.enter(machines.instances[home], "terminated")
        run = remover.deliver()
    assert "the webhook default/injector" in run.reason("waiting") and named_pods(run, "pod-deleted") == []

    # The remover is not called again, so only its empty Node can have freed the volume.
    kube.delete("pods", "db-0")
    assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != home


@pytest.mark.parametrize(("state", "effect"), [("terminated", ""), ("stopped", "NoSchedule")])
def test_a_stateful_pod_with_a_blanket_toleration_moves(world, remover, machines, state, effect):
    for name, instance in world.workers(2).items():
        machines.join(name, instance)
    objects.stateful_set(machines.kube, "db", tolerations=[{"operator": "Exists", "effect": effect}])
    home = machines.await_start("db-0")
    with remover.polling():
        world.ec2.enter(machines.instances[home], state)
        assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != home

    runs = remover.all_so_far()
    assert named_pods(runs, "pod-deleted") == ["db-0"] and runs.metric("NodesStuck") == runs.metric("RacesLost") == 0


@pytest.mark.parametrize("race", ["won", "lost"])
@pytest.mark.parametrize("attach", ["is going on", "has just ended"])
def test_a_machine_that_dies_in_mid_attach_holds_no_volume(world, remover, machines, traffic, attach, race):
    kube, attacher = machines.kube, machines.attacher
    attacher.seconds = EbsSeconds(attach=3 if attach == "is going on" else 0)
    for name, instance in world.workers(2).items():
        machines.join(name, instance)
    remover.invoke(SWEEP)
    objects.stateful_set(kube, "db")
    attachments = (event["object"] for event in kube.watch("volumeattachments"))
    is_reached = {
        "is going on": lambda it: "annotations" in it["metadata"],
        "has just ended": lambda it: it["status"]["attached"],
    }[attach]
    home = next(filter(is_reached, attachments))["spec"]["nodeName"]
    machines.frozen.add(home)
    if race == "lost":
        kube.delete("nodes", home)
    remover.largest_batch = 1
    with remover.polling():
        world.ec2.enter(machines.instances[home], "shutting-down", "terminated")
        # Kubernetes gives up on an attach after two minutes, which is more than this waits.
        assert wait_for("the pod to run", lambda: machines.running_on("db-0")) != home

    assert ("race-lost" in remover.all_so_far().outcomes()) == (race == "lost")


@pytest.mark.parametrize("race", ["won", "lost"])
def test_a_webhook_that_is_down_delays_the_pod_only_until_it_is_back(world, live_plane, remover, machines, home, race):
    kube, is_up = machines.kube, False
    with deletion_webhook(live_plane, ["db"], lambda _: is_up):
        world.ec2.enter(machines.instances[home], "terminated")
        if race == "lost":
            kube.delete("nodes", home)
        for _ in range(2):
            run = remover.deliver()
            assert "webhook that is down" in run.reason("waiting") and not {"pod-kept", "failed"} & {*run.outcomes()}
        [attachment] = kube.all("volumeattachments")
        assert "deletionTimestamp" not in attachment["metadata"] and (home in kube.names("nodes")) == (race == "won")

        is_up = True
        assert named_pods(remover.deliver_all(), "pod-deleted") == ["db-0"]
        assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != home


def test_a_stateful_pod_moves_after_a_graceful_shutdown(world, remover, machines, home):
    with remover.polling():
        machines.shut_down_gracefully(home)
        world.ec2.enter(machines.instances[home], "shutting-down")
        wait_for("the replacement", lambda: machines.kube.get("pods", "db-0").get("spec", {}).get("nodeName") != home)
        world.ec2.enter(machines.instances[home], "terminated")
        assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != home

    assert remover.all_so_far().metric("NodesStuck") == 0


def test_a_finished_jobs_pod_keeps_no_tolerant_database_on_a_stopped_machine(world, remover, machines):
    kube, tolerations = machines.kube, [{"operator": "Exists", "effect": "NoSchedule"}]
    for name, instance in world.workers(2).items():
        machines.join(name, instance)
    objects.stateful_set(kube, "db", tolerations=tolerations)
    home = machines.await_start("db-0")
    objects.job(kube, "report", nodeSelector={objects.HOSTNAME: home})
    wait_for("the Job to start", lambda: machines.starts.get("report"))
    machines.report_exit(next(pod for pod in kube.all("pods") if pod["metadata"]["labels"]["app"] == "report"))
    with remover.polling():
        world.ec2.enter(machines.instances[home], "stopping", "stopped")
        assert wait_for("the pod to run again", lambda: machines.running_on("db-0")) != home

    assert remover.all_so_far().metric("NodesStuck") == 0
