"""The Node functions while something else is slow, throttled or huge."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import MINUTE, OUT_OF_SERVICE, SWEEP, UNAVAILABLE, causes, mark, real_deletes, taints

from steward_lab.cluster import objects
from steward_lab.cluster.webhook import hanging_webhook
from steward_lab.traffic import hang, refuse

# Past the limit on a read. The default of 10 would only make the tests longer.
WEBHOOK_SECONDS = 6
END_OF_TIME = "9999-12-31T23:59:59Z"


def test_pods_go_past_a_hanging_webhook_and_no_other_node_waits(world, plane, remover, worker, kube, traffic):
    names = ["guarded", *(f"other-{number}" for number in range(5))]
    for name in names:
        instance = worker(name)
        # In a batch this large, a Node with this many pods takes more than one attempt.
        for number in range(0 if name == "guarded" else 3):
            objects.pod(kube, f"{name}-{number}", name, objects.owner("ReplicaSet"))
        world.ec2.enter(instance, "terminated")
    with hanging_webhook(plane, "DELETE", "pods", "guarded", WEBHOOK_SECONDS):
        run = remover.deliver()

    assert kube.names("nodes") == kube.names("pods") == [] and not causes(run)
    [guarded] = [call for call in real_deletes(traffic) if call.target == "guarded-pod"]
    answered = guarded.at + WEBHOOK_SECONDS
    assert [call.target for call in traffic.named("delete nodes") if call.at > answered] == ["guarded"]


def test_a_node_is_fenced_past_a_hanging_webhook(plane, remover, worker, kube, stop_after_a_hang):
    stop_after_a_hang(worker())
    with hanging_webhook(plane, "UPDATE", "nodes", "worker", WEBHOOK_SECONDS):
        assert not causes(remover.deliver())

    assert taints(kube) == [OUT_OF_SERVICE] and kube.names("pods") == []


def test_a_pod_is_evicted_past_a_hanging_webhook(world, plane, stack, worker):
    world.events.put(world.ec2.spot_warning(worker()))
    with hanging_webhook(plane, "CREATE", "pods/eviction", "worker", WEBHOOK_SECONDS):
        run = stack.drainer.deliver()

    assert "pod-evicted" in run.outcomes() and not causes(run)


@pytest.mark.parametrize("name", ["list nodes", "ec2:DescribeInstances", "patch nodes", "delete pods"])
def test_a_sweep_waits_out_a_throttle_that_outlasts_a_call(world, remover, worker, kube, traffic, name):
    worker(instance=world.launch(state="terminated"), silent_for=MINUTE)
    traffic.on(lambda call: call.name == name and call.at < traffic.named(name)[0].at + 6, refuse(429))

    assert not remover.invoke(SWEEP).error and kube.names("nodes") == []


def test_a_reschedule_that_hangs_is_tried_again(world, stack, worker, traffic):
    world.events.put(world.ec2.spot_warning(worker()))
    traffic.on("sqs:ChangeMessageVisibility", hang, times=1)

    assert not stack.drainer.deliver().metric("MessagesFailed")
    assert len(stack.drainer.queue.messages) == 1 and stack.drainer.queue.longest_delay() <= 10


@pytest.mark.parametrize(("occasion", "ec2"), [("events", "fails"), ("sweep", "fails"), ("sweep", "hangs")])
def test_a_disrupted_zone_stops_no_work_in_the_others(world, clock, remover, worker, kube, traffic, occasion, ec2):
    dark, dead = (worker(name, world.launch(zone_letter=zone)) for name, zone in [("dark", "a"), ("dead", "b")])
    forgotten = worker("forgotten", world.launch(zone_letter="b", known=False), ready="Unknown")
    clock.advance(60 * MINUTE)
    world.ec2.disrupted_zones.add(dark.zone)
    if ec2 == "hangs":
        traffic.on(lambda call: "Filter.1.Name" in call.arguments or dark.id in call.arguments.values(), hang)
    for instance in (dark, dead, forgotten):
        world.ec2.enter(instance, "terminated")
    run = remover.deliver() if occasion == "events" else remover.invoke(SWEEP)

    assert kube.names("nodes") == ["dark", "forgotten"] and taints(kube, "dark") == []
    assert causes(run) == {"Unavailable"}


def test_an_event_waits_for_an_api_that_lags(world, remover, worker, kube):
    instance = worker()
    world.ec2.enter(instance, "shutting-down")
    remover.deliver()
    world.ec2.lag = 3
    world.ec2.enter(instance, "terminated")

    assert "left-to-sweep" not in remover.deliver_all().outcomes() and kube.names("nodes") == []


def test_a_graceful_shutdown_of_150_seconds_ends_in_a_removal(world, clock, remover, worker, kube):
    instance = worker(ready="False")
    objects.attachment(kube, "volume", "worker", instance, driver="other.example.com")
    world.ec2.enter(instance, "shutting-down")
    for _ in range(3):
        remover.deliver()
        assert taints(kube) == [UNAVAILABLE] and kube.names("pods") == ["worker-pod"]
        clock.advance(50)
        objects.renew_lease(kube, "worker", clock.now())
    objects.detach(kube, "volume")
    world.ec2.enter(instance, "terminated")
    remover.deliver_all()

    assert kube.names("nodes") == kube.names("pods") == [] and not remover.queue.dead_letters


def test_finished_pods_are_read_in_pages_and_only_some_are_named(remover, worker, kube, traffic, stop_after_a_hang):
    def finished(number):
        objects.pod(kube, f"done-{number}", "worker", objects.owner("Job"))
        kube.patch("pods", f"done-{number}", status={"phase": "Succeeded"})

    instance = worker()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(finished, range(510)))
    stop_after_a_hang(instance)
    run = remover.deliver()

    # Its name puts it on the second page.
    assert not kube.get("pods", "worker-pod") and "continue" in traffic.named("list pods")[1].arguments
    assert run.outcomes().count("pod-left") == 200


def test_a_date_at_the_end_of_time_concerns_only_its_own_node(world, remover, worker, kube):
    def stopped(name, silent_for=MINUTE, **more):
        worker(name, world.launch(state="stopped"), silent_for, **more)
        # Kubernetes has evicted it.
        kube.delete("pods", f"{name}-pod", gracePeriodSeconds=30)

    odd_taint = {"key": "odd", "effect": "NoExecute", "timeAdded": END_OF_TIME}
    stopped("tainted", spec={"taints": [odd_taint]})
    stopped(
        "reported", status={"conditions": [objects.ready_condition("True", 0) | {"lastHeartbeatTime": END_OF_TIME}]}
    )
    stopped("marked")
    stopped("renewed")
    kube.patch("leases", "renewed", spec={"renewTime": END_OF_TIME.replace("Z", ".000000Z")})
    remover.invoke(SWEEP)
    late = json.dumps(mark(kube, "marked") | {"at": "9999-12-30T21:59:59Z"})
    kube.patch("nodes", "marked", metadata={"annotations": {"eks-steward/node-remover": late}})
    stopped("plain")
    run = remover.invoke(SWEEP)

    assert not run.error and kube.names("pods") == ["renewed-pod"]
    assert {item["node"] for item in run.items if item.get("attention")} == {"marked", "renewed"}
    assert kube.get("nodes", "tainted")["spec"]["taints"][0] == odd_taint


@pytest.fixture
def fleet(world, plane):
    """Deploys a stack for so many clusters. One API server plays them all."""

    def fleet(size):
        stack = world.deploy(config={"clusters": [{"tags": {"fleet": "yes"}}]})
        for number in range(size):
            world.admit(world.cluster(f"cluster-{number}", plane, tags={"fleet": "yes"}), stack.role_parameters())
        return stack.remover

    return fleet


def test_connections_to_many_clusters_fit_lambdas_limit_on_open_files(world, fleet, worker, traffic):
    remover = fleet(70)
    # Ignored Nodes are read, each with its Lease, and stay for the next cluster.
    for number in range(11):
        worker(f"off-{number}", world.launch(state="stopped"), metadata={"labels": {"eks-steward/ignore": "true"}})
    replies = {}

    def replay(call, forward):
        """Spares the API server, and takes long enough that each call needs a connection of its own."""
        time.sleep(0.3)
        if (call.name, call.target) not in replies:
            replies[call.name, call.target] = forward()
        return replies[call.name, call.target]

    traffic.on(lambda call: call.name in ("get nodes", "get leases"), replay)
    # On a busy machine the lab itself can be too slow for a call's limit.
    assert any(remover.invoke(SWEEP).outcomes().count("kept") == 70 * 11 for _ in range(3))
    assert "open files" not in json.dumps([run.items for run in remover.history])
    assert remover.process().child.open_files() < 800


def test_the_cluster_that_is_known_to_have_the_node_is_asked_first(world, fleet, worker, other_plane, traffic):
    remover = fleet(5)
    last = world.cluster("last", other_plane, tags={"fleet": "yes"})
    world.admit(last, world.stacks[0].role_parameters())
    instance = objects.worker(other_plane.kube, "worker", world.launch())
    remover.invoke(SWEEP)
    traffic.calls.clear()
    world.ec2.enter(world.launch(), "terminated")
    world.ec2.enter(instance, "terminated")
    remover.deliver()

    first = next(call for call in traffic.calls if not call.name.startswith("ec2:"))
    assert first.party == "last" and other_plane.kube.names("nodes") == []


def test_a_batch_does_not_wait_for_a_look_up_that_stays_throttled(world, fleet, worker, kube, traffic):
    remover = fleet(2)
    traffic.on(lambda call: call.name == "eks:DescribeCluster" and call.target.endswith("/cluster-1"), refuse(429))
    for instance in (worker(), world.launch()):
        world.ec2.enter(instance, "terminated")
    run = remover.deliver()

    assert kube.names("nodes") == [] and len(remover.queue.messages) == 1
    assert causes(run) == {"Unavailable"} and "too busy" in run.reason("failed")
