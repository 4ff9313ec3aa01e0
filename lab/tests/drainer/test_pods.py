"""Which pods a drain ahead of time moves, when, and what it says of the others."""

import pytest
from helpers import (
    HOUR,
    LOAD_BALANCER_EXCLUSION,
    MINUTE,
    SWEEP,
    causes,
    changes,
    forbid,
    injector,
    is_cordoned,
    mark,
    named_pods,
)

from steward_lab.cloud.instance import ScheduledEvent
from steward_lab.cluster import objects
from steward_lab.runtime import Died
from steward_lab.traffic import after, refuse

REBALANCE = {"drain": {"rebalance": "drain"}}
# With no kubelet, only such a pod goes when it is evicted.
QUICK = {"terminationGracePeriodSeconds": 0}
REASONS = {
    "bare": "no controller",
    "db-0": "the local volume data-db-0",
    "job": "runs to completion",
    "picky": "nowhere else to go",
    "scratch": "emptyDir",
    "task": "runs to completion",
    "unusual": "may have nowhere else to go",
}


@pytest.fixture
def drainer(clock, stack):
    return stack.drainer


@pytest.fixture
def add_pod(kube):
    def add_pod(name, kind="ReplicaSet", node="worker", **spec):
        objects.pod(kube, name, node, kind and objects.owner(kind), **QUICK | spec)

    return add_pod


@pytest.fixture
def schedule(world):
    def schedule(instance, code, seconds):
        instance.scheduled.append(ScheduledEvent(code, world.clock.now() + seconds))

    return schedule


@pytest.fixture
def mixed(world, kube, add_pod):
    """The instance of a Node with a pod of every kind, beside an empty Node."""
    objects.node(kube, "other", world.launch())
    [instance] = objects.local_stateful_set(kube, "db", {"worker": world.launch()})
    add_pod("web")
    add_pod("daemon", "DaemonSet")
    add_pod("bare", None)
    add_pod("job", "Job", restartPolicy="Never")
    add_pod("task", "Workflow", restartPolicy="OnFailure")
    add_pod("scratch", volumes=[{"name": "scratch", "emptyDir": {}}])
    add_pod("picky", nodeSelector={objects.HOSTNAME: "worker"})
    add_pod("unusual", schedulerName="other")
    return instance


@pytest.fixture
def due(world, kube, schedule):
    """The Node `worker` has a reboot in an hour, and `other` is empty."""
    instance = world.launch()
    for name, its in [("worker", instance), ("other", world.launch())]:
        objects.node(kube, name, its, metadata={"labels": {objects.HOSTNAME: name}})
    schedule(instance, "system-reboot", HOUR)
    return instance


def refuse_to_schedule(kube, name, reason="Unschedulable"):
    kube.patch("pods", name, status={"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]})


def cpus(count):
    return [objects.CONTAINERS[0] | {"resources": {"requests": {"cpu": str(count)}}}]


def reasons(run):
    return {it["pod"].removeprefix("default/"): it["reason"] for it in run.items if it["outcome"] == "pod-left"}


def needing_attention(run):
    return sorted(it.get("pod", it["node"]).removeprefix("default/") for it in run.items if it.get("attention"))


def is_excluded(kube, name="worker"):
    return LOAD_BALANCER_EXCLUSION in kube.get("nodes", name)["metadata"].get("labels", {})


def test_before_a_reboot_each_pod_that_stays_has_its_reason_and_a_dry_run_says_the_same(
    clock, drainer, kube, mixed, schedule, traffic
):
    schedule(mixed, "system-reboot", 116 * MINUTE)
    dry = drainer.invoke(SWEEP | {"dryRun": True})
    assert named_pods(dry, "would-evict-pod") == ["web"] and changes(traffic) == []

    traffic.calls.clear()
    run = drainer.invoke(SWEEP)
    assert named_pods(run, "pod-evicted") == ["web"] and reasons(run) == reasons(dry)
    assert reasons(run).keys() == REASONS.keys() and all(why in reasons(run)[pod] for pod, why in REASONS.items())
    assert not is_cordoned(kube) and not is_excluded(kube) and len(traffic.named("list csinodes")) == 1

    clock.advance(114 * MINUTE)
    last = drainer.invoke(SWEEP)
    assert reasons(last) == reasons(run) and set(last.outcomes(node="worker")) == {"maintenance", "pod-left", "kept"}
    assert not needing_attention(drainer.all_so_far()) and not drainer.all_so_far().metric("NodesDrained")


@pytest.mark.parametrize("code", ["instance-stop", "instance-retirement"])
def test_before_a_stop_the_rest_go_in_the_last_ten_minutes_and_those_that_cannot_are_named_in_time(
    clock, drainer, kube, mixed, schedule, code
):
    # A reboot that EC2 still lists must not hide it.
    schedule(mixed, "system-reboot", -HOUR)
    schedule(mixed, code, 116 * MINUTE)
    run = drainer.invoke(SWEEP)
    assert named_pods(run, "pod-evicted") == ["scratch", "web"] and needing_attention(run) == ["bare", "db-0"]
    assert run.metric("DrainsTimedOut")

    clock.advance(105 * MINUTE)
    run = drainer.invoke(SWEEP)
    assert not named_pods(run, "pod-evicted") and needing_attention(run) == ["bare", "db-0", "job", "task"]

    clock.advance(5 * MINUTE)
    run = drainer.invoke(SWEEP)
    assert named_pods(run, "pod-evicted") == ["picky", "unusual"] and "timed-out" not in run.outcomes()
    assert kube.names("pods") == ["bare", "daemon", "db-0", "job", "task"] and not is_excluded(kube)


def test_a_rebalance_leaves_the_pods_with_nowhere_to_go_and_reads_the_cluster_once(world, deploy, kube, mixed, traffic):
    drainer = deploy(REBALANCE).drainer
    world.events.put(world.ec2.rebalance_recommendation(mixed))
    run = drainer.deliver_all()

    assert named_pods(run, "pod-evicted") == ["scratch", "web"] and reasons(run).keys() == REASONS.keys() - {"scratch"}
    assert not is_cordoned(kube) and not needing_attention(run) and len(traffic.named("list csinodes")) == 1


def test_a_rebalances_cordon_is_lifted_for_a_pod_that_waits(world, deploy, kube, add_pod):
    drainer, instance = deploy(REBALANCE).drainer, world.launch()
    objects.node(kube, "worker", instance), objects.node(kube, "other", world.launch())
    add_pod("web")
    world.events.put(world.ec2.rebalance_recommendation(instance))
    assert "drained" in drainer.deliver_all().outcomes()
    assert "restored" not in drainer.invoke(SWEEP).outcomes()

    for name, selector, reason in [("gated", {}, "SchedulingGated"), ("gpu", {"gpu": "true"}, "Unschedulable")]:
        add_pod(name, node="", nodeSelector=selector)
        refuse_to_schedule(kube, name, reason)
    assert "restored" not in drainer.invoke(SWEEP).outcomes()

    add_pod("waiting", node="")
    refuse_to_schedule(kube, "waiting")
    assert "restored" in drainer.invoke(SWEEP).outcomes() and not is_cordoned(kube)


def test_a_hook_and_a_spot_warning_evict_every_pod_and_never_ask_placement(world, drainer, mixed, scale_in, traffic):
    scale_in(mixed)
    world.events.put(world.ec2.spot_warning(mixed))

    assert set(named_pods(drainer.deliver(), "pod-evicted")) == {"web", *REASONS}
    assert not traffic.named("list namespaces")


@pytest.mark.parametrize("selector", [{}, {objects.HOSTNAME: "second"}], ids=["movable", "only in the final minutes"])
def test_a_node_over_the_cap_needs_attention_from_an_hour_before_its_retirement(
    world, clock, drainer, kube, add_pod, schedule, selector
):
    objects.node(kube, "other", world.launch())
    for name, minutes in [("first", 65), ("second", 66)]:
        instance = world.launch()
        objects.node(kube, name, instance, metadata={"labels": {objects.HOSTNAME: name}})
        add_pod(f"{name}-pod", node=name, nodeSelector=selector if name == "second" else {})
        schedule(instance, "instance-retirement", minutes * MINUTE)
    assert not needing_attention(drainer.invoke(SWEEP))

    for minutes in (7, 57):
        clock.advance(minutes * MINUTE)
        run = drainer.invoke(SWEEP)
        assert needing_attention(run) == ["second"] and "default/second-pod" in run.reason("waiting")
        assert run.metric("DrainsTimedOut") == 1 and not is_cordoned(kube, "second")


def test_a_node_with_nothing_to_evict_does_not_count_against_the_cap(world, drainer, kube, add_pod, schedule):
    instances = {name: world.launch() for name in ("jobs", "worker", "other")}
    for name, instance in instances.items():
        objects.node(kube, name, instance)
    add_pod("job", "Job", "jobs", restartPolicy="Never")
    add_pod("web")
    schedule(instances["jobs"], "system-reboot", HOUR)
    assert drainer.invoke(SWEEP).outcomes(node="jobs") == ["maintenance", "pod-left", "kept"]

    schedule(instances["worker"], "system-reboot", HOUR + MINUTE)
    assert drainer.invoke(SWEEP).metric("NodesDrained") == 1 and is_cordoned(kube)
    assert not is_cordoned(kube, "jobs") and mark(kube, "jobs", "node-drainer") is None


def test_a_brief_cordon_shows_in_a_dry_run_and_is_lifted_after_a_sweep_that_was_killed(
    world, clock, drainer, kube, add_pod, schedule, traffic
):
    instances = {name: world.launch() for name in ("worker", "next", "other")}
    for name, instance in instances.items():
        objects.node(kube, name, instance)
    add_pod("web")
    schedule(instances["worker"], "system-reboot", HOUR)
    schedule(instances["next"], "system-reboot", HOUR)
    assert drainer.invoke(SWEEP | {"dryRun": True}).outcomes(node="next") == ["maintenance", "would-cordon", "kept"]

    traffic.on("create pods/eviction", after(drainer.process().child.kill), times=1)
    with pytest.raises(Died):
        drainer.invoke(SWEEP)
    assert is_cordoned(kube, "next") and not is_excluded(kube, "next")

    clock.advance(5 * MINUTE)
    drainer.invoke(SWEEP)
    assert is_cordoned(kube) and not is_cordoned(kube, "next") and mark(kube, "next", "node-drainer") is None


def test_a_slow_pods_replacement_is_kept_off_its_node_until_a_later_sweep(drainer, kube, mixed, add_pod, schedule):
    # An operator's pod that is created with a nodeName would stay, so it is bound as the scheduler does.
    add_pod("slow", "Cluster", node="", terminationGracePeriodSeconds=600)
    binding = {"metadata": {"name": "slow"}, "target": {"kind": "Node", "name": "worker"}}
    kube.request("POST", kube.path("pods", "slow/binding"), binding)
    schedule(mixed, "system-reboot", HOUR)
    drainer.timeout = 7
    run = drainer.invoke(SWEEP)
    assert named_pods(run, "pod-evicted") == ["slow", "web"] and is_cordoned(kube), str(run.items)

    kube.delete("pods", "slow")
    assert "default/db-0" in drainer.invoke(SWEEP).reason("restored") and not is_cordoned(kube)


def test_nodes_that_are_drained_together_do_not_count_on_the_same_capacity(world, drainer, kube, add_pod, schedule):
    for number in range(17):
        objects.node(kube, f"full-{number}", world.launch(), spec={"unschedulable": True})
    objects.node(kube, "other", world.launch())
    for name, minutes in [("first", 70), ("second", 80)]:
        instance = world.launch()
        objects.node(kube, name, instance)
        add_pod(f"{name}-pod", node=name, containers=cpus(40))
        schedule(instance, "system-reboot", minutes * MINUTE)
    run = drainer.invoke(SWEEP)

    assert named_pods(run, "pod-evicted") == ["first-pod"] and named_pods(run, "pod-left") == ["second-pod"]


def test_no_pod_is_evicted_if_every_other_node_is_due_too(world, drainer, worker, schedule, traffic):
    for name in ("first", "second"):
        schedule(worker(name), "system-reboot", HOUR)

    assert named_pods(drainer.invoke(SWEEP), "pod-left") == ["first-pod", "second-pod"] and changes(traffic) == []


def test_without_the_rights_for_placement_pods_wait_for_the_final_minutes_and_the_file_is_named(
    clock, drainer, kube, mixed, schedule, traffic
):
    traffic.on("list namespaces", forbid)
    schedule(mixed, "instance-stop", HOUR)
    run = drainer.invoke(SWEEP)
    assert "infra/rbac/node-drainer.yaml" in run.reason("right-missing") and changes(traffic) == []

    clock.advance(51 * MINUTE)
    run = drainer.invoke(SWEEP)
    assert named_pods(run, "pod-evicted") == ["picky", "scratch", "unusual", "web"]
    assert "may have a local volume" in reasons(run)["db-0"] and "db-0" in needing_attention(run)


def test_a_cluster_that_cannot_be_listed_delays_an_early_eviction_but_not_the_final_minutes(
    clock, drainer, mixed, schedule, traffic
):
    traffic.on("list csinodes", refuse(500))
    schedule(mixed, "instance-stop", HOUR)
    assert causes(drainer.invoke(SWEEP)) == {"Unavailable"} and changes(traffic) == []

    clock.advance(51 * MINUTE)
    evicted = named_pods(drainer.invoke(SWEEP), "pod-evicted")
    assert "web" in evicted and "db-0" not in evicted


@pytest.mark.parametrize(("other_backend", "evicted"), [([], ["web"]), (["other"], ["injector-worker", "web"])])
def test_a_webhooks_last_backend_stays_before_a_reboot(drainer, kube, add_pod, due, other_backend, evicted):
    add_pod("web")
    with injector(kube, "worker", *other_backend):
        run = drainer.invoke(SWEEP | {"dryRun": True})

    assert named_pods(run, "would-evict-pod") == evicted
    assert ("the webhook default/injector" in run.reason("pod-left")) != bool(other_backend)


def test_no_pod_is_evicted_early_while_a_webhook_is_down(drainer, kube, add_pod, due):
    add_pod("web")
    with injector(kube, "other"):
        kube.patch("pods", "injector-other", status={"conditions": [{"type": "Ready", "status": "False"}]})
        assert "has no Ready backend" in reasons(drainer.invoke(SWEEP))["web"]


def test_a_reboot_keeps_a_host_path_and_so_its_pod_stays(drainer, kube, add_pod, due):
    add_pod("web", volumes=[{"name": "data", "hostPath": {"path": "/data"}}])

    assert "hostPath" in reasons(drainer.invoke(SWEEP))["web"] and kube.names("pods") == ["web"]


def test_a_volume_on_the_nodes_disk_is_local_whatever_its_affinity(drainer, kube, add_pod, schedule, due):
    add_pod("app", volumes=objects.claim(kube, "data", local={"path": "/mnt"}, **objects.pinned("pool", "db")))
    for name in ("worker", "other"):
        kube.patch("nodes", name, metadata={"labels": {"pool": "db"}})
    schedule(due, "instance-retirement", 9 * MINUTE)

    assert needing_attention(drainer.invoke(SWEEP)) == ["app"] and kube.names("pods") == ["app"]


@pytest.mark.parametrize(("is_first_ready", "evicted"), [(True, ["owner-1"]), (False, [])])
def test_a_stateful_set_moves_one_replica_at_a_time_and_only_when_whole(
    drainer, kube, add_pod, due, is_first_ready, evicted
):
    objects.controller(kube, "statefulsets", "owner", {}, replicas=3)
    for ordinal, node in enumerate(["other", "worker", "worker"]):
        add_pod(f"owner-{ordinal}", "StatefulSet", node)
        ready = {"type": "Ready", "status": str(ordinal > 0 or is_first_ready)}
        kube.patch("pods", f"owner-{ordinal}", status={"conditions": [ready]})
    for _ in range(2):
        drainer.invoke(SWEEP)

    assert named_pods(drainer.all_so_far(), "pod-evicted") == evicted


def test_a_critical_pod_with_nowhere_to_go_keeps_no_other(drainer, kube, add_pod, due):
    term = {"labelSelector": {"matchLabels": {"app": "scaler"}}, "topologyKey": objects.HOSTNAME}
    spec = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    metadata = objects.owner("ReplicaSet") | {"labels": {"app": "scaler"}}
    for node in ("worker", "other"):
        objects.pod(kube, f"scaler-{node}", node, metadata, priorityClassName="system-cluster-critical", **spec)
        add_pod(f"web-{node}", node=node)

    assert named_pods(drainer.invoke(SWEEP), "pod-evicted") == ["web-worker"]


def test_a_later_nodes_pod_does_not_take_the_only_capacity_of_an_earlier_ones(
    world, drainer, kube, add_pod, schedule, due
):
    for number in range(16):
        objects.node(kube, f"full-{number}", world.launch(), spec={"unschedulable": True})
    objects.node(kube, "spare", world.launch())
    objects.node(kube, "second", second := world.launch())
    schedule(second, "system-reboot", HOUR + MINUTE)
    add_pod("db", containers=cpus(40), nodeSelector={objects.HOSTNAME: "other"})
    add_pod("web", node="second", containers=cpus(30))
    run = drainer.invoke(SWEEP)

    assert named_pods(run, "pod-evicted") == ["db"] and "another Node's pods" in reasons(run)["web"]


def test_a_cordon_is_lifted_for_a_pod_though_the_cluster_cannot_be_listed(clock, drainer, kube, add_pod, due, traffic):
    add_pod("web"), add_pod("job", "Job", restartPolicy="Never")
    drainer.invoke(SWEEP)
    assert is_cordoned(kube)
    add_pod("waiting", node="")
    refuse_to_schedule(kube, "waiting")
    traffic.on("list csinodes", refuse(500))
    clock.advance(5 * MINUTE)

    assert causes(drainer.invoke(SWEEP)) == {"Unavailable"} and not is_cordoned(kube)


def test_a_critical_pod_that_waits_for_a_slow_one_raises_no_alarm(drainer, add_pod, schedule, due):
    add_pod("slow", terminationGracePeriodSeconds=120)
    add_pod("dns", priorityClassName="system-cluster-critical")
    schedule(due, "instance-stop", 55 * MINUTE)
    drainer.timeout = 8
    run = drainer.invoke(SWEEP)

    assert named_pods(run, "pod-evicted") == ["slow"] and not needing_attention(run)
