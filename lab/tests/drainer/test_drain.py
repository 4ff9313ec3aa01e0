"""The drainer, where only it and the test change the cluster. test_live.py adds the controllers."""

import itertools

import pytest
from helpers import HOUR, MINUTE, SWEEP, changes, is_cordoned, mark

from steward_lab.clock import rfc3339
from steward_lab.cluster import objects
from steward_lab.traffic import before, drop, refuse


@pytest.fixture
def drainer(stack):
    return stack.drainer


def evicted(traffic):
    return [call.target for call in traffic.named("create pods/eviction")]


def test_a_hook_with_no_node_is_completed_after_a_short_wait(world, clock, drainer, scale_in):
    action = scale_in(world.launch())
    assert drainer.deliver().outcomes() == ["waiting"] and action.result is None

    clock.advance(30)
    drainer.deliver()
    assert action.result == "CONTINUE" and not drainer.queue.messages


def test_a_node_that_registers_ten_seconds_late_is_drained(world, clock, drainer, scale_in, worker, kube, traffic):
    instance = world.launch()
    action = scale_in(instance)
    drainer.deliver()
    clock.advance(10)
    worker(instance=instance)
    drainer.deliver()

    assert is_cordoned(kube) and evicted(traffic) == ["worker-pod"] and action.result is None


def test_a_pod_that_the_scheduler_binds_after_the_cordon_is_evicted(world, drainer, worker, kube, traffic):
    warning = world.ec2.spot_warning(worker())
    world.events.put(warning | {"time": rfc3339(world.clock.now() - 5)})
    drainer.deliver()
    objects.pod(kube, "named", "worker")
    kube.create("pods", "scheduled", spec={"containers": objects.CONTAINERS})
    binding = {"metadata": {"name": "scheduled"}, "target": {"kind": "Node", "name": "worker"}}
    kube.request("POST", kube.path("pods", "scheduled/binding"), binding)
    drainer.deliver()

    assert evicted(traffic) == ["worker-pod", "scheduled"]


def test_it_evicts_as_kubectl_drain_does(drainer, scale_in, worker, kube, traffic):
    instance = worker()
    objects.pod(kube, "daemon", "worker", objects.owner("DaemonSet"))
    objects.pod(kube, "mirror", "worker", {"annotations": {"kubernetes.io/config.mirror": "hash"}})
    objects.pod(kube, "slow", "worker", terminationGracePeriodSeconds=300)
    scale_in(instance)
    drainer.deliver()

    assert sorted(evicted(traffic)) == ["slow", "worker-pod"]
    assert kube.get("pods", "slow")["metadata"]["deletionGracePeriodSeconds"] == 300


def test_the_hook_waits_for_a_slow_pod_and_then_for_its_volume(clock, drainer, scale_in, worker, kube):
    instance = worker()
    objects.attachment(kube, "volume", "worker", instance)
    action = scale_in(instance)
    for _ in range(7):
        assert "pod default/worker-pod is stopping" in drainer.deliver().reason("waiting")
        clock.advance(10)
    kube.delete("pods", "worker-pod")
    assert "volume volume is still attached" in drainer.deliver().reason("waiting") and action.result is None

    objects.detach(kube, "volume")
    drainer.stop()
    assert drainer.deliver().outcomes() == ["drained", "completed"] and action.result == "CONTINUE"
    assert kube.names("nodes") == ["worker"]


def test_a_daemon_sets_volume_is_not_waited_for(world, drainer, scale_in, kube):
    instance = world.launch()
    objects.node(kube, "worker", instance)
    objects.pod(kube, "daemon", "worker", objects.owner("DaemonSet"), volumes=objects.claim(kube, "volume"))
    objects.attachment(kube, "volume", "worker", instance)
    scale_in(instance)

    assert drainer.deliver().outcomes() == ["cordoned", "drained", "completed"]


@pytest.mark.parametrize(
    ("state", "labels"),
    [
        ("stopped", {}),
        ("terminated", {}),
        ("running", {"eks-steward/ignore": "true"}),
        ("running", {"karpenter.sh/nodepool": "default"}),
        ("running", {"eks.amazonaws.com/compute-type": "auto"}),
    ],
)
def test_a_machine_that_is_off_or_not_ours_only_has_its_hook_completed(world, drainer, scale_in, worker, state, labels):
    action = scale_in(worker(instance=world.launch(state=state), metadata={"labels": labels}))
    drainer.deliver()

    assert action.result == "CONTINUE" and all(name.startswith("autoscaling:") for name in changes(world.traffic))


def test_a_groups_node_with_one_of_karpenters_general_labels_is_drained(drainer, scale_in, worker, traffic):
    scale_in(worker(metadata={"labels": {"karpenter.sh/capacity-type": "spot"}}))
    drainer.deliver()

    assert evicted(traffic) == ["worker-pod"]


def test_another_tools_hook_is_never_touched(drainer, scale_in, worker, traffic):
    scale_in(worker(), hook="Terminate-LC-Hook")

    assert drainer.deliver().outcomes() == ["not-ours"] and traffic.calls == [] and not drainer.queue.messages


def test_an_unreachable_cluster_is_not_taken_for_no_node(clock, drainer, scale_in, worker, traffic):
    traffic.on(lambda call: call.party == "prod", drop)
    action = scale_in(worker(), timeout=HOUR)
    for _ in range(3):
        drainer.deliver()
        assert action.result is None
        clock.advance(5 * MINUTE)

    assert drainer.deliver().metric("DrainsTimedOut") == 1 and action.result == "CONTINUE"


def test_the_longest_drain_keeps_its_heartbeat_and_never_becomes_a_dead_letter(clock, deploy, scale_in, worker):
    drainer = deploy({"drain": {"deadline": "2h"}}).drainer
    action = scale_in(worker())
    [message] = drainer.queue.messages.values()
    while drainer.deliver() and drainer.queue.messages:
        pause = round(message.visible_at - clock.now())
        assert pause < 30
        clock.advance(pause)

    assert action.result == "CONTINUE" and 100 <= action.heartbeats <= 121
    assert not drainer.queue.dead_letters


def test_a_sweep_in_the_middle_of_a_drain_leaves_the_cordon_until_it_expires(clock, stack, scale_in, worker, kube):
    scale_in(worker())
    stack.drainer.deliver()
    stack.remover.invoke(SWEEP)
    assert is_cordoned(kube)

    clock.advance(HOUR)
    stack.remover.invoke(SWEEP)
    assert not is_cordoned(kube) and mark(kube, function="node-drainer") is None


@pytest.mark.parametrize("way_back", ["restart", "restart without the remover", "never stopped"])
def test_an_instance_back_from_a_warm_pool_is_usable(world, clock, deploy, scale_in, kube, way_back):
    def deliver_everything():
        for function in set(stack.functions.values()) - {stack.refresher}:
            function.deliver()

    stack = deploy(EnableNodeRemover=str("without" not in way_back).lower(), EnableNodeHealer="false")
    instance = world.launch()
    objects.node(kube, "worker", instance)
    scale_in(instance, destination="WarmPool")
    deliver_everything()
    assert is_cordoned(kube)

    clock.advance(MINUTE)
    if way_back == "never stopped":
        world.cloud.autoscaling.leave_warm_pool(instance)
    else:
        world.ec2.enter(instance, "stopping", "stopped")
        deliver_everything()
        world.ec2.enter(instance, "pending", "running")
    deliver_everything()
    assert kube.get("nodes", "worker")["spec"].keys() == {"providerID"}


def test_a_new_machine_that_takes_the_name_is_not_drained(world, drainer, worker, kube, traffic):
    def take_the_name():
        kube.delete("nodes", "worker")
        kube.delete("pods", "worker-pod")
        worker()

    world.events.put(world.ec2.spot_warning(worker()))
    traffic.on("list pods", before(take_the_name), times=1)
    drainer.deliver_all()

    assert not is_cordoned(kube) and evicted(traffic) == []


def test_200_spot_warnings_are_each_cordoned_with_their_batch_before_any_eviction(
    world, drainer, worker, kube, traffic
):
    for instance in [worker(f"worker-{number}") for number in range(200)]:
        world.events.put(world.ec2.spot_warning(instance))
    calls = itertools.count()
    traffic.on(lambda call: call.party == "prod" and next(calls) % 7 == 0, refuse(429, "TooManyRequests"))

    # One delivery each: no Node waits for another's drain.
    for _ in range(20):
        traffic.calls.clear()
        run = drainer.deliver()
        assert run.metric("NodesCordoned") == 10, run.reason("failed")
        assert [name for name, _ in itertools.groupby(changes(traffic))] == ["patch nodes", "create pods/eviction"]
    assert all(node["spec"].get("unschedulable") for node in kube.all("nodes"))


def test_a_missing_kubeconfig_is_not_taken_for_no_node(world, clock, deploy, scale_in):
    config = {"clusters": [{"name": "edge", "kubeconfigSecret": "missing"}]}
    drainer = deploy(config, KubeconfigSecretArns="arn:aws:secretsmanager:*").drainer
    action = scale_in(world.launch())
    drainer.deliver()
    clock.advance(MINUTE)

    assert "has no secret missing" in drainer.deliver().reason("failed") and action.result is None


def test_an_instance_that_has_registered_again_has_its_new_node_drained(world, drainer, scale_in, worker, kube):
    instance = world.launch()
    objects.node(kube, "old-name", instance)
    world.events.put(world.ec2.spot_warning(world.launch()))
    drainer.deliver()
    action = scale_in(worker(instance=instance))
    drainer.deliver()

    assert evicted(world.traffic) == ["worker-pod"] and action.result is None


def test_a_spot_instance_that_goes_in_the_middle_of_its_drain_raises_the_alarm(world, drainer, worker):
    instance = worker()
    world.events.put(world.ec2.spot_warning(instance))
    drainer.deliver()
    instance.state = "shutting-down"
    run = drainer.deliver()

    assert "default/worker-pod had not left" in run.reason("timed-out") and run.metric("DrainsTimedOut") == 1


def test_a_strangers_spot_warning_raises_no_drain_alarm_while_a_cluster_is_down(world, clock, drainer, traffic):
    traffic.on(lambda call: call.party == "prod", drop)
    world.events.put(world.ec2.spot_warning(world.launch()))
    clock.advance(2 * MINUTE)

    assert drainer.deliver().metric("DrainsTimedOut") == 0 and not drainer.queue.messages


def test_a_hook_that_cannot_be_completed_is_let_go_once_it_has_lapsed(clock, drainer, scale_in, worker, traffic):
    traffic.on(lambda call: call.name.startswith("autoscaling:"), refuse(403, "AccessDenied"))
    scale_in(worker())
    for _ in range(3):
        assert drainer.deliver().reason("failed")
        clock.advance(11 * MINUTE)

    assert not drainer.queue.messages and not drainer.queue.dead_letters
