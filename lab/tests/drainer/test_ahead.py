"""Load balancers, maintenance, rebalance recommendations, reboots, and the order of evictions."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import HOUR, LOAD_BALANCER_EXCLUSION, MINUTE, SWEEP, causes, is_cordoned, mark, named_pods

from steward_lab.cloud.instance import ScheduledEvent
from steward_lab.cluster import objects
from steward_lab.processes import wait_for
from steward_lab.rate_limit import RateLimit
from steward_lab.traffic import before, refuse

REBALANCE = {"drain": {"rebalance": "drain"}}


@pytest.fixture
def drainer(stack):
    return stack.drainer


@pytest.fixture
def idle(world, kube):
    """Adds a Node whose maintenance is so many seconds away. Only such a Node has a pod, which stops at once."""

    def idle(name="worker", due_in=None, code="system-reboot", **more):
        instance = world.launch()
        objects.node(kube, name, instance, status={"nodeInfo": {"bootID": "first"}}, **more)
        if due_in is not None:
            instance.scheduled.append(ScheduledEvent(code, world.clock.now() + due_in))
            add_quick_pod(kube, name)
        return instance

    return idle


def add_quick_pod(kube, node):
    objects.pod(kube, f"{node}-pod", node, objects.owner("ReplicaSet"), terminationGracePeriodSeconds=0)


def exclusion(kube, name="worker"):
    return kube.get("nodes", name)["metadata"].get("labels", {}).get(LOAD_BALANCER_EXCLUSION)


def cordoned(kube):
    return [node["metadata"]["name"] for node in kube.all("nodes") if node["spec"].get("unschedulable")]


def evicted(traffic):
    return [call.target for call in traffic.named("create pods/eviction")]


def reboot(kube, name="worker"):
    kube.patch("nodes", name, status={"nodeInfo": {"bootID": "second"}})


@pytest.mark.parametrize("theirs", [None, "true"])
@pytest.mark.parametrize("lifter", ["node-remover", "node-drainer"])
def test_a_node_leaves_its_load_balancers_first_and_only_our_label_is_taken_back(
    world, clock, stack, worker, kube, traffic, lifter, theirs
):
    seen = []
    world.events.put(
        world.ec2.spot_warning(worker(metadata={"labels": {LOAD_BALANCER_EXCLUSION: theirs} if theirs else {}}))
    )
    traffic.on("create pods/eviction", before(lambda: seen.append(exclusion(kube))))
    stack.drainer.deliver()
    clock.advance(HOUR)
    stack.functions[lifter].invoke(SWEEP)

    assert seen == [theirs or "eks-steward"] and exclusion(kube) == theirs and not is_cordoned(kube)


@pytest.mark.parametrize("end", ["[Completed]", "[Canceled]", "postponed", "rebooted", "stopped"])
def test_a_node_is_drained_only_shortly_before_its_maintenance_and_comes_back(clock, drainer, idle, kube, end):
    idle("other")
    instance = idle(due_in=3 * HOUR)
    [event] = instance.scheduled
    assert drainer.invoke(SWEEP).outcomes(node="worker") == ["maintenance"] and not is_cordoned(kube)

    clock.advance(HOUR + MINUTE)
    dry_run = drainer.invoke(SWEEP | {"dryRun": True})
    assert dry_run.outcomes(node="worker") == ["maintenance", "would-drain", "would-evict-pod"]
    outcomes = drainer.invoke(SWEEP).outcomes(node="worker")
    assert outcomes == ["maintenance", "cordoned", "pod-evicted", "waiting", "drained"] and exclusion(kube)
    clock.advance(2 * HOUR)
    assert drainer.invoke(SWEEP).outcomes(node="worker") == ["maintenance", "kept"] and is_cordoned(kube)

    if end == "rebooted":
        reboot(kube)
    elif end == "stopped":
        instance.state = "stopped"
    elif end == "postponed":
        event.not_before += 24 * HOUR
    else:
        event.description = f"{end} {event.description}"
    assert "restored" in drainer.invoke(SWEEP).outcomes()
    drainer.invoke(SWEEP)
    assert (cordoned(kube), exclusion(kube), mark(kube, function="node-drainer")) == ([], None, None)


def test_neither_an_earlier_reboot_nor_a_mistyped_config_ends_a_maintenance_drain(clock, deploy, drainer, idle, kube):
    idle("other")
    idle(due_in=HOUR)
    drainer.invoke(SWEEP)
    reboot(kube)
    drainer.invoke(SWEEP)
    clock.advance(HOUR + MINUTE)
    drainer.invoke(SWEEP)
    deploy({"nodez": {}}).drainer.invoke(SWEEP)

    assert is_cordoned(kube)


def test_our_label_is_taken_back_though_its_annotation_has_gone(drainer, idle, kube):
    idle(metadata={"labels": {LOAD_BALANCER_EXCLUSION: "eks-steward"}}, spec={"unschedulable": True})
    drainer.invoke(SWEEP)

    assert exclusion(kube) is None and is_cordoned(kube)


def test_a_tenth_of_the_nodes_are_drained_at_a_time_earliest_first(drainer, idle, kube):
    idle("other")
    instances = [idle(f"node-{number:02}", due_in=HOUR - number * MINUTE) for number in range(20)]
    assert "2 of the cluster's 21" in drainer.invoke(SWEEP).reason("waiting") and cordoned(kube) == [
        "node-18",
        "node-19",
    ]

    instances[19].scheduled.clear()
    drainer.invoke(SWEEP)
    assert cordoned(kube) == ["node-17", "node-18"]


def test_the_last_schedulable_node_is_never_drained_and_off_means_off(deploy, drainer, idle, kube):
    idle(due_in=HOUR)
    idle("other", spec={"unschedulable": True})
    assert "nowhere else to go" in drainer.invoke(SWEEP).reason("pod-left")

    idle("third")
    assert deploy({"drain": {"maintenanceLead": "off"}}).drainer.invoke(SWEEP).outcomes(node="worker") == [
        "maintenance"
    ]
    assert cordoned(kube) == ["other"]


def test_a_blocked_node_goes_back_into_its_load_balancers_and_raises_the_alarm_at_its_deadline(
    clock, drainer, idle, kube, traffic
):
    idle("other")
    idle(due_in=2 * HOUR)
    traffic.on("create pods/eviction", refuse(429, "TooManyRequests"))
    drainer.timeout = 7
    outcomes = drainer.invoke(SWEEP).outcomes()
    assert "included" in outcomes and "timed-out" not in outcomes

    clock.advance(15 * MINUTE)
    for _ in range(2):
        run = drainer.invoke(SWEEP)
        assert "default/worker-pod" in run.reason("timed-out") and run.metric("DrainsTimedOut") == 1
        assert exclusion(kube) is None and is_cordoned(kube) and "cordoned" not in run.outcomes()


def test_a_blocked_drain_leaves_no_cordon_on_a_node_that_a_local_volumes_pod_needs(
    world, clock, drainer, idle, kube, traffic
):
    idle("other")
    [instance] = objects.local_stateful_set(kube, "db", {"worker": world.launch()})
    instance.scheduled.append(ScheduledEvent("instance-retirement", clock.now() + HOUR))
    objects.pod(kube, "guarded", "worker", objects.owner("ReplicaSet"))
    seen = set()
    traffic.on("create pods/eviction", refuse(429, "TooManyRequests"))
    traffic.on("list pods", before(lambda: seen.add(exclusion(kube))))
    drainer.timeout = 7
    run = drainer.invoke(SWEEP)

    assert named_pods(run, "pod-left") == ["db-0"] and "default/guarded" in run.reason("timed-out")
    assert set(evicted(traffic)) == {"guarded"} and seen == {None} and not is_cordoned(kube)


def test_a_maintenance_cordon_stays_while_the_scheduled_events_cannot_be_read(drainer, idle, kube, traffic):
    idle("other")
    idle(due_in=HOUR)
    drainer.invoke(SWEEP)
    traffic.on("ec2:DescribeInstanceStatus", refuse(403, "UnauthorizedOperation"))

    assert causes(drainer.invoke(SWEEP)) == {"MissingIamRight"} and is_cordoned(kube)


def test_a_rebalance_is_ignored_by_default_capped_and_ends_by_itself(world, clock, deploy, idle, kube):
    first, second, _ = map(idle, ["first", "second", "third"])
    add_quick_pod(kube, "first"), add_quick_pod(kube, "second")
    assert deploy().drainer.invoke(world.ec2.rebalance_recommendation(first)).outcomes() == ["not-ours"]

    drainer = deploy(REBALANCE).drainer
    for instance in (first, second):
        world.events.put(world.ec2.rebalance_recommendation(instance))
    assert "1 of the cluster's 3" in drainer.deliver().reason("waiting") and cordoned(kube) == ["first"]

    clock.advance(26 * MINUTE)
    drainer.invoke(SWEEP)
    drainer.deliver()
    assert cordoned(kube) == [] and not drainer.queue.messages


def test_two_processes_cannot_both_take_the_caps_last_slot(world, deploy, worker, kube, traffic):
    drainer = deploy(REBALANCE).drainer
    events = [world.ec2.rebalance_recommendation(worker(name)) for name in "abc"][:2]
    traffic.on("patch nodes", before(threading.Barrier(2, timeout=30).wait), times=2)

    def deliver(event):
        drainer.queue.send(event)
        records = drainer.queue.receive(1)
        return drainer.invoke({"Records": records}, drainer.start())

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(deliver, events))
    assert len(cordoned(kube)) <= 1 and len(evicted(traffic)) <= 1 and len(traffic.named("patch nodes")) >= 3


def test_a_machine_that_only_reboots_is_uncordoned_without_the_remover(world, deploy, idle, kube):
    drainer = deploy(EnableNodeRemover="false", EnableNodeHealer="false").drainer
    action = world.cloud.autoscaling.begin(idle(), destination="AutoScalingGroup")
    world.events.put(action.event)
    drainer.deliver()
    drainer.invoke(SWEEP)
    assert action.result == "CONTINUE" and is_cordoned(kube)

    reboot(kube)
    assert "has rebooted" in drainer.invoke(SWEEP).reason("restored") and (cordoned(kube), exclusion(kube)) == (
        [],
        None,
    )


def test_critical_pods_go_last_but_within_a_spot_warnings_first_minute(world, clock, drainer, worker, kube, traffic):
    instance = worker()
    objects.pod(kube, "dns", "worker", objects.owner("ReplicaSet"), priorityClassName="system-cluster-critical")
    world.events.put(world.ec2.spot_warning(instance))
    drainer.deliver()
    assert evicted(traffic) == ["worker-pod"]

    clock.advance(MINUTE)
    drainer.deliver()
    assert evicted(traffic) == ["worker-pod", "dns"]


@pytest.mark.slow
def test_a_scale_in_of_100_nodes_under_a_throttle_completes_every_hook_and_none_early(
    world, drainer, worker, kube, traffic
):
    instances = {f"node-{number}": worker(f"node-{number}") for number in range(100)}
    names, limit, early = {it.id: name for name, it in instances.items()}, RateLimit(world.clock, 10), []

    def throttled(call, forward):
        if call.name == "autoscaling:CompleteLifecycleAction":
            name = names[actions[call.arguments["LifecycleActionToken"]].event["detail"]["EC2InstanceId"]]
            early.extend(filter(None, [kube.get("pods", f"{name}-pod")]))
        return limit(call, forward)

    def stop_evicted_pods():
        for pod in kube.all("pods"):
            if "deletionTimestamp" in pod["metadata"]:
                kube.delete("pods", pod["metadata"]["name"])
        return all(action.result for action in actions.values())

    begun = map(world.cloud.autoscaling.begin, instances.values())
    actions = {action.event["detail"]["LifecycleActionToken"]: action for action in begun}
    traffic.on(lambda call: call.name.startswith("autoscaling:"), throttled)
    for action in actions.values():
        world.events.put(action.event)
    with drainer.polling([drainer.start() for _ in range(3)]):
        wait_for("every hook to be completed", stop_evicted_pods, seconds=240, every=3)

    assert limit.throttled and not early and not drainer.all_so_far().metric("DrainsTimedOut")
