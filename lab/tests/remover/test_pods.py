"""Which pods go, what their controllers are told, and what is recorded of it."""

import json
import time

import pytest
from helpers import (
    MINUTE,
    OUT_OF_SERVICE,
    SWEEP,
    as_function,
    changes,
    events,
    forbid,
    injector,
    mark,
    named_pods,
    real_deletes,
    refusal_of,
    taints,
)

from steward_lab.cluster import objects
from steward_lab.traffic import after, before, lose_reply, refuse

HELD_BACK = {"finalizers": ["example.com/hold"]}


def job_pod(kube, name="job", **metadata):
    return objects.pod(kube, name, "worker", objects.owner("Job") | metadata, restartPolicy="Never")


def give_to_an_operator(kube, pod="worker-pod"):
    """Unlike a ReplicaSet's, such a pod is failed before it is deleted."""
    kube.patch("pods", pod, metadata=objects.owner("Database"))


def real_delete_of(name):
    return lambda call: call.name == "delete pods" and call.target == name and "dryRun" not in call.arguments


def test_a_hung_machine_loses_only_the_pods_that_will_be_replaced_and_names_the_rest(
    world, remover, worker, kube, stop_after_a_hang
):
    instance = worker(silent_for=MINUTE)
    job_pod(kube)
    objects.pod(kube, "bare", "worker")
    objects.pod(kube, "task", "worker", objects.owner("Workflow"), restartPolicy="Never")
    objects.pod(kube, "daemon", "worker", objects.owner("DaemonSet"))
    stop_after_a_hang(instance)
    planned, run = remover.invoke(world.ec2.event(instance, "stopping") | {"dryRun": True}), remover.deliver()

    assert kube.names("pods") == ["bare", "daemon", "task"]
    assert named_pods(planned, "would-delete-pod") == named_pods(run, "pod-deleted") == ["job", "worker-pod"]
    assert named_pods(planned, "pod-left") == named_pods(run, "pod-left") == ["bare", "daemon", "task"]
    assert named_pods(remover.invoke(SWEEP), "pod-left") == ["bare", "daemon", "task"]
    assert "default/bare: it has no controller" in events(kube)["PodsLeft"]
    assert "restartPolicy is not Always" in run.reason("pod-left") and run.metric("NodesStuck") == 0


@pytest.mark.parametrize("state", ["stopped", "terminated"])
def test_a_pod_is_failed_as_disrupted_before_it_is_deleted(world, remover, worker, kube, stop_after_a_hang, state):
    instance = worker()
    job_pod(kube, **HELD_BACK)
    kube.patch("pods", "job", status={"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
    stop_after_a_hang(instance) if state == "stopped" else world.ec2.enter(instance, state)
    remover.deliver()

    pod = kube.get("pods", "job")
    assert pod["status"]["phase"] == "Failed" and pod["metadata"]["deletionGracePeriodSeconds"] == 0
    assert {it["type"]: it["status"] for it in pod["status"]["conditions"]} == {
        "Ready": "True",
        "DisruptionTarget": "True",
    }


@pytest.mark.parametrize("replacement", ["becomes Ready", "never does"])
def test_an_injector_that_died_with_the_node_is_replaced_first(
    world, clock, remover, worker, kube, traffic, replacement
):
    def replace():
        objects.pod(kube, "new", "other", {"labels": {"app": "injector"}})

    instance = worker()
    traffic.on(real_delete_of("injector-worker"), before(replace), times=1)
    with injector(kube, "worker", policy="Ignore"):
        world.ec2.enter(instance, "terminated")
        assert "the webhook default/injector" in remover.deliver().reason("waiting")
        assert kube.names("pods") == ["new", "worker-pod"] and kube.names("nodes") == ["worker"]

        if replacement == "becomes Ready":
            kube.patch("pods", "new", status={"conditions": [{"type": "Ready", "status": "True"}]})
        else:
            clock.advance(MINUTE)
        remover.deliver()

    assert kube.names("pods") == ["new"] and kube.names("nodes") == []


@pytest.mark.parametrize("replacement", ["becomes Ready", "never does"])
@pytest.mark.parametrize("has_volume", [True, False], ids=["with a volume", "without"])
@pytest.mark.parametrize("node_is_deleted", ["before the fence", "during the wait"])
def test_pods_wait_for_the_injector_though_eks_deletes_their_node(
    world, clock, remover, worker, kube, traffic, node_is_deleted, has_volume, replacement
):
    def replace():
        objects.pod(kube, "new", "other", {"labels": {"app": "injector"}})

    instance = worker(silent_for=MINUTE)
    if has_volume:
        objects.attachment(kube, "volume", "worker", instance)
    traffic.on(real_delete_of("injector-worker"), before(replace), times=1)
    with injector(kube, "worker", policy="Ignore"):
        world.ec2.enter(instance, "terminated")
        if node_is_deleted == "during the wait":
            remover.deliver()
        kube.delete("nodes", "worker")
        for _ in range(2):
            remover.stop()
            run = remover.deliver()
            assert kube.names("pods") == ["new", "worker-pod"] and not traffic.named("delete volumeattachments")
            assert "the webhook default/injector" in run.reason("waiting") and run.metric("RacesLost") == 0
            assert ("empty-node-deleted" in run.outcomes()) == has_volume

        if replacement == "becomes Ready":
            kube.patch("pods", "new", status={"conditions": [{"type": "Ready", "status": "True"}]})
        else:
            clock.advance(MINUTE)
        run = remover.deliver()

    assert kube.names("pods") == ["new"] and run.metric("RacesLost") == 1
    assert len(traffic.named("delete volumeattachments")) == has_volume


def test_a_sweep_lets_a_deleted_nodes_pods_wait_for_the_injector(clock, remover, worker, kube, traffic):
    instance = worker(silent_for=MINUTE)
    objects.attachment(kube, "volume", "worker", instance)
    kube.delete("nodes", "worker")
    instance.state = "terminated"
    objects.pod(kube, "new", "other", {"labels": {"app": "injector"}})
    with injector(kube, policy="Ignore"):
        assert "the webhook default/injector" in remover.invoke(SWEEP).reason("waiting")
        assert kube.names("pods") == ["new", "worker-pod"]

        clock.advance(5 * MINUTE)
        remover.invoke(SWEEP)

    assert kube.names("pods") == ["new"] and traffic.named("delete volumeattachments")


def test_a_jobs_pod_that_has_yet_to_start_waits_for_its_stopped_machine(remover, worker, kube, stop_after_a_hang):
    instance = worker()
    job_pod(kube)
    kube.patch("pods", "job", status={"conditions": [{"type": "PodScheduled", "status": "True"}]})
    stop_after_a_hang(instance)

    assert "yet to start" in remover.deliver().reason("pod-left") and kube.names("pods") == ["job"]


def test_a_pod_that_finishes_after_the_list_keeps_its_result(remover, worker, kube, traffic, stop_after_a_hang):
    instance = worker()
    job_pod(kube)
    traffic.on("list pods", after(lambda: kube.patch("pods", "job", status={"phase": "Succeeded"})), times=1)
    stop_after_a_hang(instance)
    run = remover.deliver()

    assert kube.get("pods", "job")["status"]["phase"] == "Succeeded"
    # The write was refused for its version. The admission policy's refusal would be reported.
    assert named_pods(run, "pod-left") == ["job"] and not {"pod-kept", "right-missing"} & {*run.outcomes()}


def test_a_pod_that_a_webhook_protects_is_not_failed(remover, worker, kube, traffic, stop_after_a_hang):
    traffic.on("delete pods", refuse(403, "Forbidden"))
    stop_after_a_hang(worker())
    give_to_an_operator(kube)

    assert named_pods(remover.deliver(), "pod-kept") == ["worker-pod"]
    assert kube.get("pods", "worker-pod")["status"]["phase"] == "Pending"
    assert "default/worker-pod is not deleted" in events(kube, "Warning")["PodKept"]


def test_without_the_right_to_fail_pods_it_fences_and_leaves_only_the_jobs_pod(
    remover, worker, kube, traffic, stop_after_a_hang
):
    instance = worker()
    job_pod(kube)
    traffic.on("patch pods/status", forbid)
    stop_after_a_hang(instance)
    run = remover.deliver()

    assert taints(kube) == [OUT_OF_SERVICE] and kube.names("pods") == named_pods(run, "pod-kept") == ["job"]
    assert "pods/status. Apply infra/pod-disruption.yaml, then infra/rbac/node-remover" in run.reason("right-missing")


def test_the_admission_policy_allows_only_the_disruption(plane, kube):
    as_remover, failed = as_function(plane, "node-remover"), {"phase": "Failed"}

    def patch(phase="Running", **change):
        kube.delete("pods")
        objects.pod(kube, "pod", "worker")
        kube.patch("pods", "pod", status={"phase": phase, "message": "kept"})
        as_remover.patch("pods", "pod", **change)

    assert "has not finished" in refusal_of(lambda: patch(status={"phase": "Succeeded"}))
    assert "has not finished" in refusal_of(lambda: patch("Succeeded", status=failed))
    for change in (
        {"status": failed | {"podIP": "192.0.2.1"}},
        {"status": failed | {"message": None}},
        {"status": failed | {"conditions": [{"type": "Ready", "status": "True"}]}},
        {"status": failed, "metadata": {"labels": {"app": "db"}}},
    ):
        assert "may change only" in refusal_of(lambda change=change: patch(**change))
    patch(status=failed | {"conditions": [{"type": "DisruptionTarget", "status": "True"}]})


def test_no_pod_is_deleted_on_old_proof_however_long_the_queue(remover, worker, kube, traffic, stop_after_a_hang):
    def slowly(call, forward):
        # Longer than proof lasts, so each delete that is sent after the start has had to ask EC2 again.
        if "dryRun" not in call.arguments and call.target.startswith("restarts") and not started:
            started.append(time.monotonic())
            restarting.state = "pending"
        time.sleep(1.1)
        return forward()

    started, restarting = [], worker("restarts")
    for number in range(40):
        objects.pod(kube, f"restarts-{number}", "restarts", objects.owner("ReplicaSet"))
    traffic.on("delete pods", slowly)
    stop_after_a_hang(restarting, "restarts")
    stop_after_a_hang(worker("stays-off"), "stays-off")
    run = remover.deliver()

    # Only the first 16 were under way when it started.
    assert len([call for call in real_deletes(traffic) if call.target.startswith("restarts")]) <= 16
    assert "restored" in run.outcomes(node="restarts") and not kube.get("pods", "stays-off-pod")
    assert len([pod for pod in kube.all("pods") if pod["status"]["phase"] == "Pending"]) >= 25


def test_each_deletion_is_recorded_though_another_fails(world, remover, worker, kube, traffic):
    instance = worker()
    names = [objects.pod(kube, f"pod-{number}", "worker")["metadata"]["name"] for number in range(9)]
    give_to_an_operator(kube)
    outage = traffic.on(real_delete_of("worker-pod"), refuse(500))
    world.ec2.enter(instance, "terminated")
    first = remover.deliver()

    assert named_pods(first, "pod-deleted") == names and first.metric("PodsDeleted") == 9
    assert "worker-pod" in named_pods(first, "pod-disrupted") and "default/worker-pod" in json.dumps(first.items[-1])
    assert all(f"default/{name}" in events(kube)["PodsDeleted"] for name in names) and first.metric("NodesFenced") == 1
    outage.times = 0
    assert named_pods(remover.deliver(), "pod-deleted") == ["worker-pod"] and kube.names("nodes") == []


@pytest.mark.parametrize("call", ["patch nodes", "patch pods/status", real_delete_of("worker-pod"), "delete nodes"])
def test_a_write_whose_reply_is_lost_is_recorded(world, remover, worker, kube, traffic, call):
    traffic.on(call, lose_reply, times=1)
    world.ec2.enter(worker(), "terminated")
    give_to_an_operator(kube)

    assert remover.deliver().outcomes() == ["fenced", "pod-disrupted", "pod-deleted", "removed"]
    assert events(kube).keys() == {"Fenced", "FollowingPods", "PodsDeleted", "Removed"}


@pytest.mark.parametrize("state", ["stopping", "stopped"])
def test_a_mark_left_on_a_stale_answer_is_lifted_by_its_own_message(world, clock, remover, worker, kube, state):
    instance = worker()
    world.ec2.enter(instance, state)
    remover.deliver()
    [message] = remover.queue.messages.values()
    assert taints(kube) and message.visible_at <= clock.now() + 10

    instance.state, instance.launched = "running", clock.now() + 1
    remover.deliver()
    assert taints(kube) == [] and not remover.queue.messages


def test_a_machine_that_stays_stopped_is_soon_left_to_the_sweep(world, clock, remover, worker):
    world.ec2.enter(worker(), "stopped")
    remover.deliver()
    clock.advance(MINUTE)
    remover.deliver()

    assert not remover.queue.messages


def test_a_stack_in_dry_run_lifts_its_marks_but_an_operators_look_does_not(world, stack, worker, kube, traffic):
    fenced, drained = worker(), worker("drained")
    world.ec2.enter(fenced, "stopped")
    world.events.put(world.ec2.spot_warning(drained))
    for function in (stack.remover, stack.drainer):
        function.deliver()
        function.queue.messages.clear()
        function.stop()
        function.env["DRY_RUN"] = "true"
    world.clock.advance(2)
    world.ec2.enter(fenced, "pending", "running")
    world.cloud.autoscaling.leave_warm_pool(drained)
    traffic.calls.clear()
    assert stack.remover.invoke(SWEEP | {"dryRun": True}).outcomes(node="worker") == ["would-restore"]
    assert traffic.writes() == []

    assert stack.remover.deliver().outcomes() == stack.drainer.deliver().outcomes() == ["restored"]
    assert taints(kube) == [] and mark(kube, "drained", "node-drainer") is None
    assert changes(traffic) == ["patch nodes"] * 2


def test_a_drainer_annotation_of_a_later_format_is_left_alone_and_alarmed(world, stack, worker, kube, traffic):
    later = {"annotations": {"eks-steward/node-drainer": '{"format":"v2"}'}}
    world.events.put(world.ec2.spot_warning(worker(metadata=later, spec={"unschedulable": True})))

    for run in (stack.drainer.deliver(), stack.remover.invoke(SWEEP)):
        assert "eks-steward/node-drainer is unreadable" in run.reason("kept") and run.metric("NodesStuck") == 1
    assert changes(traffic) == [] and "unreadable" in events(kube, "Warning")["Stuck"]


def test_each_eviction_is_recorded_though_another_fails(world, stack, worker, kube, traffic):
    instance = worker()
    objects.pod(kube, "other", "worker")
    warning = world.ec2.spot_warning(instance)
    assert named_pods(stack.drainer.invoke(warning | {"dryRun": True}), "would-evict-pod") == ["other", "worker-pod"]

    traffic.on(lambda call: call.target == "other", refuse(401, "Unauthorized"))
    traffic.on("create pods/eviction", lose_reply)
    world.events.put(warning)
    run = stack.drainer.deliver()
    assert named_pods(run, "pod-evicted") == ["worker-pod"] and "default/worker-pod" in events(kube)["PodsEvicted"]


def test_a_held_node_gets_a_warning(world, remover, worker, kube, traffic):
    traffic.on("get leases", before(lambda: objects.renew_lease(kube, "worker", world.clock.now() + MINUTE)))
    world.ec2.enter(worker(), "terminated")
    remover.deliver()

    assert events(kube, "Warning").keys() == {"Held"}
