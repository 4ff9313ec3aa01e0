"""A drain ahead of an event costs no pod more than the event would: with the real scheduler and controllers."""

import pytest
from helpers import LOAD_BALANCER_EXCLUSION, MINUTE, SWEEP, is_cordoned, named_pods

from steward_lab.cloud.instance import ScheduledEvent
from steward_lab.cluster import objects
from steward_lab.cluster.objects import ZONE
from steward_lab.processes import wait_for


@pytest.fixture
def cluster(world, live_plane):
    return world.cluster("prod", live_plane)


@pytest.fixture
def kube(machines):
    return machines.kube


@pytest.fixture
def join(world, machines, kube):
    """Adds a Node that is named after its zone."""

    def join(zone):
        instance = machines.join(zone, world.launch(zone_letter=zone))
        wait_for("the Node to be schedulable", lambda: not kube.get("nodes", zone)["spec"].get("taints"))
        return instance

    return join


def pod_of(machines, app):
    """The app's running pod, as its UID and its Node."""

    def running():
        pods = [it for it in machines.kube.all("pods") if it["metadata"]["labels"]["app"] == app]
        return [(it["metadata"]["uid"], it["spec"]["nodeName"]) for it in pods if machines.is_running(it)]

    return wait_for(f"{app} to run", running)[0]


def zonal_database(machines, instance):
    objects.stateful_set(machines.kube, "db")
    machines.kube.patch("persistentvolumes", "db", spec=objects.pinned(ZONE, instance.zone))
    machines.await_start("db-0")


def test_before_a_reboot_only_the_pod_that_gains_moves_and_the_node_goes_on_serving(world, stack, machines, kube, join):
    due = join("a")
    zonal_database(machines, due)
    objects.deployment(kube, "web")
    objects.deployment(kube, "cache", volumes=[{"name": "scratch", "emptyDir": {}}])
    objects.controller(kube, "jobs", "job", {"restartPolicy": "Never"}, backoffLimit=0)
    before = {app: pod_of(machines, app) for app in ("db", "cache", "job", "web")}
    join("b"), join("c")
    due.scheduled.append(ScheduledEvent("system-reboot", world.clock.now() + 110 * MINUTE))

    run = stack.drainer.invoke(SWEEP)
    assert pod_of(machines, "web")[1] != "a" and all(
        pod_of(machines, it) == before[it] for it in ("db", "cache", "job")
    )
    assert len(named_pods(run, "pod-left")) == 3 and "unable to mount volume db" in run.reason("pod-left")
    assert "drained" not in run.outcomes() and not any(item.get("attention") for item in run.items)
    assert LOAD_BALANCER_EXCLUSION not in kube.get("nodes", "a")["metadata"]["labels"]

    # Its owner replaces the database, and the Job ends.
    kube.request("DELETE", kube.path("pods", "db-0"))
    wait_for("the database to come back", lambda: pod_of(machines, "db") != before["db"])
    machines.report_exit(next(it for it in kube.all("pods") if it["metadata"]["labels"]["app"] == "job"))
    wait_for("the Job to succeed", lambda: kube.get("jobs", "job")["status"].get("succeeded"))
    assert not {"cordoned", "pod-evicted"} & {*stack.drainer.invoke(SWEEP).outcomes()}


def test_no_pod_moves_to_a_node_that_is_due_itself_and_a_pod_that_needs_a_drained_node_gets_it(
    world, stack, machines, kube, join
):
    first = join("a")
    for app in ("web", "api", "queue"):
        # The scheduler would choose the other Node that is due.
        preferred = {"weight": 100, "preference": {"matchExpressions": [{"key": "next", "operator": "Exists"}]}}
        affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preferred]}}
        objects.deployment(kube, app, affinity=affinity)
        pod_of(machines, app)
    second, _ = join("b"), join("c")
    kube.patch("nodes", "b", metadata={"labels": {"next": "true"}})
    for instance, minutes in [(first, 100), (second, 110)]:
        instance.scheduled.append(ScheduledEvent("system-reboot", world.clock.now() + minutes * MINUTE))

    assert "drained" in stack.drainer.invoke(SWEEP).outcomes(node="a")
    assert {pod_of(machines, app)[1] for app in ("web", "api", "queue")} == {"c"}
    assert is_cordoned(kube, "a") and not is_cordoned(kube, "b")

    objects.deployment(kube, "zonal", nodeSelector={ZONE: first.zone})
    wait_for("the scheduler to refuse its pod", lambda: "Unschedulable" in str(kube.all("pods")))
    assert "is waiting for a Node" in stack.drainer.invoke(SWEEP).reason("restored")
    assert pod_of(machines, "zonal")[1] == "a"


def test_a_pod_whose_template_names_the_node_is_never_evicted(world, stack, machines, kube, join):
    due, _ = join("a"), join("b")
    objects.deployment(kube, "named", nodeName="a")
    before = pod_of(machines, "named")
    due.scheduled.append(ScheduledEvent("instance-retirement", world.clock.now() + 9 * MINUTE))

    assert stack.drainer.invoke(SWEEP).metric("DrainsTimedOut") and pod_of(machines, "named") == before
