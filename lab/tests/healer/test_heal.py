"""node-healer, and what the sweep says of hung machines without it. The guards' own tests are in Rust."""

import json
import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import (
    HEAL,
    MINUTE,
    OUT_OF_SERVICE,
    SWEEP,
    as_function,
    causes,
    events,
    hung_worker,
    refusal_of,
    store_kubeconfigs,
    taints,
)

from steward_lab.cloud.instance import ScheduledEvent, worker_tags
from steward_lab.cloud.protocol import AwsCall, AwsError
from steward_lab.cluster import objects
from steward_lab.tools import ROOT
from steward_lab.traffic import after, before, lose_reply, refuse

DRY_RUN = HEAL | {"dryRun": True}
# Leaves three seconds in which a run may wait for something.
BRIEF = 7
BY_EKS = {"aws:eks:cluster-name": "prod"}
NODE_ID = "openebs.io/custom-node-unique-id"


@pytest.fixture
def healer(world, stack, worker):
    """In a cluster of ten healthy Nodes. A machine that is switched off stays on its way down."""
    world.ec2.health.quick_stop_seconds = math.inf
    for number in range(10):
        worker(f"healthy-{number}", world.launch(zone_letter="ab"[number % 2]))
    return stack.healer


def briefly(healer):
    healer.timeout = BRIEF
    return healer.invoke(HEAL)


def slots(kube):
    text = kube.get("configmaps", "node-healer").get("data", {}).get("ledger")
    return [entry["node"] for entry in json.loads(text)["switchOffs"]] if text else []


def test_the_sweep_names_a_silent_node_and_a_dark_zone(world, remover, worker, kube, traffic):
    worker("healthy", world.launch(zone_letter="b"))
    hung_worker(world, kube, "rebooting", 4 * MINUTE, zone_letter="b")
    for name in ("one", "two"):
        hung_worker(world, kube, name, 6 * MINUTE)
    run = remover.invoke(SWEEP)

    assert {item["node"] for item in run.items if item["outcome"] == "silent" and item["attention"]} == {"one", "two"}
    assert "heal.silentAloneFor: 10m" in run.reason("silent")
    assert "2 of 2 Nodes in us-east-1a" in run.reason("zone-dark")
    assert (run.metric("NodesSilent"), run.metric("ZonesDark"), traffic.writes()) == (2, 1, [])


def test_a_quiet_minute_lists_no_node_and_asks_ec2_nothing(healer, traffic):
    assert healer.invoke(HEAL).outcomes() == ["quiet"]
    assert [call.name for call in traffic.calls] == ["eks:DescribeCluster", "get configmaps", "list leases"]


def test_a_hung_machine_is_stopped_and_the_remover_does_the_rest(world, stack, healer, kube, traffic):
    instance = hung_worker(world, kube)
    run = healer.invoke(HEAL)

    [stop] = traffic.named("ec2:StopInstances")
    assert stop.arguments["SkipOsShutdown"] == "true" and "Force" not in stop.arguments
    assert [call.name for call in traffic.calls if call.at < stop.at][-2:] == [
        "ec2:DescribeInstanceStatus",
        "get leases",
    ]
    assert traffic.writes() == ["patch configmaps", "ec2:StopInstances", "create events"]
    assert run.metric("MachinesSwitchedOff") == 1 and "instance check" in events(kube, "Warning")["SwitchedOff"]

    world.ec2.enter(instance, "stopped")
    stack.remover.deliver()
    assert taints(kube, "hung") == [OUT_OF_SERVICE] and not kube.get("pods", "hung-pod")


def test_spot_is_terminated_and_a_stop_that_fails_never_is(world, healer, kube, traffic):
    refusing, spot = hung_worker(world, kube, "refusing", 9 * MINUTE), hung_worker(world, kube, "spot", is_spot=True)
    traffic.on("ec2:StopInstances", refuse(400, "UnsupportedOperation"))
    run = healer.invoke(HEAL)

    assert (refusing.state, spot.state, slots(kube)) == ("running", "shutting-down", ["spot"])
    assert causes(run, node="refusing") == {"Rejected"} and run.metric("HealFailed") == 1
    assert [call.arguments["SkipOsShutdown"] for call in traffic.named("ec2:TerminateInstances")] == ["true"]


@pytest.mark.parametrize(
    ("fields", "labels", "reason"),
    [
        ({"tags": {}}, {}, "tags don't name this cluster"),
        ({"tags": {"aws:eks:cluster-name": "other", "kubernetes.io/cluster/prod": "owned"}}, {}, "tags don't name"),
        ({"tags": BY_EKS}, {}, "aws:eks:cluster-name is not enough"),
        ({"tags": BY_EKS | {"eks:cluster-name": "other"}}, {}, "tags don't name"),
        ({"can_hibernate": True}, {}, "can hibernate"),
        ({"protections": {"disableApiStop"}}, {}, "protection"),
        ({"protections": {"disableApiTermination"}}, {}, "protection"),
        ({"instance_type": "m7i.metal-24xl"}, {}, "bare metal"),
        ({"managed": True}, {}, "Auto Mode"),
        ({}, {"eks.amazonaws.com/compute-type": "auto"}, "Auto Mode"),
        ({}, {"node-role.kubernetes.io/control-plane": ""}, "control-plane"),
    ],
)
def test_what_ec2_and_the_node_say_holds_a_machine_back(world, healer, kube, traffic, fields, labels, reason):
    hung_worker(world, kube, **fields)
    kube.patch("nodes", "hung", metadata={"labels": labels})
    run = healer.invoke(HEAL)

    assert reason in run.reason("held-back") and run.metric("HealsHeldBack") == 1 and traffic.writes() == []


def test_a_local_volume_holds_back_only_its_own_machine(world, healer, kube):
    [local] = objects.local_stateful_set(kube, "db", {"local": world.launch(tags=worker_tags("prod"))})
    objects.fall_silent(kube, "local", world.clock.now() - 9 * MINUTE)
    world.ec2.health.hang(local, seconds_ago=9 * MINUTE)
    assert "local volume data-db-0" in healer.invoke(HEAL).reason("held-back")

    other = hung_worker(world, kube)
    briefly(healer)
    assert (local.state, other.state) == ("running", "stopping")


@pytest.mark.parametrize(
    ("annotation", "reason"),
    [("karpenter.sh/do-not-repair", "do-not-repair"), ("eks-steward/node-remover", "unreadable")],
)
def test_an_annotation_holds_a_machine_back_until_it_is_removed(world, healer, kube, annotation, reason):
    instance = hung_worker(world, kube)
    kube.patch("nodes", "hung", metadata={"annotations": {annotation: "true"}})
    assert reason in healer.invoke(HEAL).reason("held-back") and instance.state == "running"

    kube.patch("nodes", "hung", metadata={"annotations": {annotation: None}})
    healer.invoke(HEAL)
    assert instance.state == "stopping"


@pytest.mark.parametrize(
    ("source", "key", "is_shared", "state"),
    [
        ({"local": {"path": "/mnt"}}, NODE_ID, False, "running"),
        ({"local": {"path": "/mnt"}}, "example.com/rack", True, "running"),
        ({"csi": {"driver": "local.csi.openebs.io", "volumeHandle": "h"}}, NODE_ID, False, "running"),
        ({"csi": {"driver": "san.example.com", "volumeHandle": "h"}}, "example.com/rack", True, "stopping"),
        ({"csi": {"driver": objects.DRIVER, "volumeHandle": "h"}}, "topology.kubernetes.io/zone", False, "stopping"),
    ],
)
def test_a_volume_is_local_whichever_label_pins_it(world, healer, kube, source, key, is_shared, state):
    instance = hung_worker(world, kube)
    kube.patch("nodes", "hung", metadata={"labels": {key: "7"}})
    objects.node(kube, "predecessor", world.launch(state="stopped"), ready="False", metadata={"labels": {key: "7"}})
    kube.patch("nodes", "healthy-0", metadata={"labels": {key: "7" if is_shared else "8"}})
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": ["7"]}]}
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], **source}
    spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    kube.create("persistentvolumes", "data", spec=spec | {"claimRef": {"namespace": "default", "name": "data"}})
    run = healer.invoke(HEAL)

    assert instance.state == state
    assert state == "stopping" or "local volume data" in run.reason("held-back")


@pytest.mark.parametrize(
    ("phase", "policy", "state"),
    [("Available", "Retain", "stopping"), ("Released", "Delete", "stopping"), ("Released", "Retain", "running")],
)
def test_a_local_volume_that_nobody_claims_or_retains_holds_nothing_back(world, healer, kube, phase, policy, state):
    instance = hung_worker(world, kube)
    kube.patch("nodes", "hung", metadata={"labels": {objects.HOSTNAME: "hung"}})
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/mnt"}}
    spec |= objects.pinned(objects.HOSTNAME, "hung") | {"persistentVolumeReclaimPolicy": policy}
    if phase == "Released":
        spec["claimRef"] = {"namespace": "default", "name": "deleted"}
    kube.create("persistentvolumes", "spare", spec=spec)
    kube.patch("persistentvolumes", "spare", status={"phase": phase})
    healer.invoke(HEAL)

    assert instance.state == state


@pytest.mark.parametrize("key", ["kubernetes.io/cluster/prod", "eks:cluster-name", "eks:eks-cluster-name"])
@pytest.mark.parametrize("config", [None, {"heal": {}}], ids=["one cluster", "a config"])
def test_the_guard_and_iam_accept_each_launchers_tag(world, deploy, healer, kube, key, config):
    instance = hung_worker(world, kube, tags=BY_EKS | {key: "prod"})
    (deploy(config).healer if config else healer).invoke(HEAL)

    assert instance.state == "stopping"


@pytest.mark.parametrize("action", ["StopInstances", "TerminateInstances"])
def test_one_clusters_role_may_not_switch_off_an_instance_that_only_eks_has_tagged(world, healer, action):
    call = AwsCall("ec2", action, {"InstanceId": "i-0123abcd"}, healer.role, "us-east-1", ask_moto=None)
    world.cloud.iam.authorize(call, worker_tags("prod"))
    for tags in (BY_EKS, BY_EKS | {"eks:cluster-name": "other", "kubernetes.io/cluster/other": "owned"}):
        with pytest.raises(AwsError, match="UnauthorizedOperation"):
            world.cloud.iam.authorize(call, tags)


@pytest.mark.parametrize(
    ("cause", "when"), [("system-reboot", "impaired"), ("instance-reboot", "silent"), ("a dead host", "impaired")]
)
def test_ec2s_own_reboot_or_recovery_gets_twenty_minutes(world, clock, deploy, worker, kube, cause, when):
    world.ec2.health.impaired_after, world.ec2.health.quick_stop_seconds = 0, math.inf
    worker()
    instance = hung_worker(world, kube, seconds=250, check="system" if cause == "a dead host" else "instance")
    if cause != "a dead host":
        instance.scheduled = [ScheduledEvent(cause, clock.now() - 250)]
    healer = deploy({"heal": {"when": when}}).healer
    assert ("recovery" if cause == "a dead host" else "scheduled a reboot") in healer.invoke(HEAL).reason("held-back")

    # By then a recovered machine is on its new host, and booting.
    instance.failing_check = "instance"
    for minutes, state in [(14, "running"), (3, "stopping")]:
        clock.advance(minutes * MINUTE)
        healer.invoke(HEAL)
        assert instance.state == state


@pytest.mark.parametrize(
    "fields",
    [
        {"check": "system", "tags": worker_tags("prod") | {"aws:autoscaling:groupName": "workers"}},
        {"check": "system", "auto_recovery": "disabled"},
        {"scheduled": [ScheduledEvent("system-reboot", 0, "[Completed] Scheduled reboot")]},
        {"scheduled": [ScheduledEvent("system-reboot", 0, "[Canceled] Scheduled reboot")]},
        {"scheduled": [ScheduledEvent("instance-retirement", 0)]},
        {"is_spot": True, "can_hibernate": True},
    ],
    ids=["in a group", "no recovery", "an old reboot", "a cancelled reboot", "a retirement", "Spot that hibernates"],
)
def test_what_only_resembles_a_guards_case_is_switched_off(world, healer, kube, fields):
    hung_worker(world, kube, **fields)

    assert "switched-off" in healer.invoke(HEAL).outcomes()


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"nodes": {"stopped": "ignore"}}, "nodes.stopped is ignore"),
        ({"clusters": [{"name": "prod", "nodes": {"stopped": "ignore"}}]}, "nodes.stopped is ignore"),
        ({"nodes": {"stoped": "fence"}}, "the config has a fault"),
    ],
)
def test_a_config_under_which_the_remover_would_leave_the_pods(world, deploy, worker, kube, traffic, config, reason):
    worker()
    hung_worker(world, kube)

    assert reason in deploy(config).healer.invoke(HEAL).reason("held-back") and traffic.writes() == []


@pytest.mark.parametrize("peer", ["NotReady", "Ready, but stopped"])
def test_the_last_machine_is_left_on(world, stack, kube, traffic, peer):
    other = objects.worker(kube, "other", world.launch(), ready=str(peer != "NotReady"))
    other.state = "running" if peer == "NotReady" else "stopped"
    hung_worker(world, kube)

    assert "no other Node is Ready" in stack.healer.invoke(HEAL).reason("held-back") and traffic.writes() == []


@pytest.mark.parametrize("way", ["the stack", "the payload", "the label", "never", "a mistyped section"])
def test_each_way_to_forbid_it_leaves_the_machine_running(world, deploy, worker, kube, traffic, way):
    worker()
    hung_worker(world, kube)
    if way == "the label":
        kube.patch("nodes", "hung", metadata={"labels": {"eks-steward/ignore": "true"}})
    config = {"never": {"heal": {"when": "never"}}, "a mistyped section": {"heel": {"when": "never"}}}.get(way)
    healer = deploy(config, DryRun=str(way == "the stack").lower()).healer
    run = healer.invoke(DRY_RUN if way == "the payload" else HEAL)

    expected = {"the stack": "would-switch-off", "the payload": "would-switch-off", "the label": "kept"}
    assert run.outcomes()[-1] == expected.get(way, "quiet") and traffic.writes() == []


def test_a_dead_kubelet_on_a_live_machine_is_switched_off_only_if_that_is_chosen(world, deploy, healer, kube):
    instance = hung_worker(world, kube, check=None)
    assert "status checks have not failed" in healer.invoke(DRY_RUN).reason("waiting")

    deploy({"heal": {"when": "silent"}}).healer.invoke(HEAL)
    assert instance.state == "stopping"


def test_silence_alone_is_enough_only_after_its_wait_and_only_in_its_cluster(world, clock, deploy, healer, kube):
    instance = hung_worker(world, kube, seconds=9 * MINUTE, check=None)
    config = {"heal": {"silentAloneFor": "10m"}}
    assert "silent for heal.silentAloneFor" in deploy(config).healer.invoke(DRY_RUN).reason("waiting")

    clock.advance(MINUTE)
    briefly(deploy(config | {"clusters": [{"name": "prod", "heal": {"silentAloneFor": "off"}}]}).healer)
    assert instance.state == "running"
    assert "heal.silentAloneFor has passed" in deploy(config).healer.invoke(HEAL).reason("switched-off")


def test_a_failed_ebs_check_is_named_at_once_and_healed_after_fifteen_minutes(world, clock, healer, worker, kube):
    world.ec2.health.impaired_after = 0
    worker("other-zone", world.launch(zone_letter="b", has_stalled_volume=True))
    hung_worker(world, kube, "forgotten", known=False)
    world.launch(has_stalled_volume=True)
    instance = hung_worker(world, kube, seconds=MINUTE, check="attachedEbs")
    for minutes in (13, 1):
        assert "attached-EBS check has failed" in briefly(healer).reason("waiting") and instance.state == "running"
        clock.advance(minutes * MINUTE)

    assert "attached-EBS check has failed" in healer.invoke(HEAL).reason("switched-off")


def test_a_zonal_ebs_event_holds_a_machine_back_until_well_after_its_end(world, clock, healer, worker, kube):
    neighbor = worker("neighbor", world.launch(has_stalled_volume=True))
    instance = hung_worker(world, kube, seconds=15 * MINUTE, check="attachedEbs")
    assert "zonal EBS event" in healer.invoke(HEAL).reason("held-back")

    neighbor.has_stalled_volume = False
    healer.invoke(HEAL)
    assert instance.state == "running"
    clock.advance(15 * MINUTE)
    healer.invoke(HEAL)
    assert instance.state == "stopping"


@pytest.mark.parametrize(("was_silent", "state"), [(False, "stopping"), (True, "running")])
def test_a_neighbor_that_has_just_become_ready_counts_only_if_it_was_silent(
    world, clock, stack, worker, kube, was_silent, state
):
    world.ec2.health.quick_stop_seconds = math.inf
    for number in range(5):
        worker(f"healthy-{number}", world.launch(zone_letter="ab"[number % 2]))
    booted = clock.now()
    clock.advance(20 * MINUTE)
    instance, changed = hung_worker(world, kube), clock.now() - 20
    # A kubelet's restart changes only Ready. Its return from a silence changes every condition.
    pressure = objects.ready_condition("False", changed if was_silent else booted)
    conditions = [pressure | {"type": f"{kind}Pressure"} for kind in ("Memory", "Disk", "PID")]
    kube.patch("nodes", "healthy-0", status={"conditions": [*conditions, objects.ready_condition("True", changed)]})
    stack.healer.invoke(HEAL)

    assert instance.state == state


def test_a_kubelet_whose_clock_is_behind_is_not_silent(world, healer, kube, traffic):
    hung_worker(world, kube)
    kube.patch("nodes", "hung", status={"conditions": [objects.ready_condition("True", 0)]})

    assert healer.invoke(HEAL).outcomes() == ["quiet"] and traffic.writes() == []


@pytest.mark.parametrize("last", ["the silence", "the check"])
def test_one_run_waits_for_the_last_condition(world, healer, kube, traffic, last):
    world.ec2.health.impaired_after = 0 if last == "the silence" else 5 * MINUTE + 6
    hung_worker(world, kube, seconds=3 * MINUTE - 6 if last == "the silence" else 5 * MINUTE)

    assert healer.invoke(HEAL).outcomes(node="hung") == ["waiting", "switched-off"]
    # One attempt that waits, one that acts, its recheck, and one for a next machine.
    assert len(traffic.named("list nodes")) == 4


@pytest.mark.parametrize("sign", ["the Lease", "the check"])
def test_a_sign_of_life_at_the_last_moment_saves_it_and_frees_its_slot(world, healer, kube, traffic, sign):
    instance = hung_worker(world, kube)

    def revive():
        if sign == "the Lease":
            objects.renew_lease(kube, "hung")
        else:
            instance.failing_check = None

    # In the recheck, after it has listed the Leases and first read the checks.
    traffic.on(lambda call: call.name == "list persistentvolumes" and bool(traffic.writes()), after(revive), times=1)
    briefly(healer)

    assert instance.state == "running" and slots(kube) == [] and len(traffic.named("patch configmaps")) == 2


def test_two_runs_at_once_cannot_both_reserve_the_last_slot(world, healer, kube, traffic):
    first, second = hung_worker(world, kube, "first", 9 * MINUTE), hung_worker(world, kube, "second")
    # Each has planned before either writes, and they have chosen different machines.
    traffic.on("patch configmaps", before(lambda: time.sleep(2)), times=2)
    healer.timeout = 12
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(healer.invoke, HEAL, healer.start())]
        while not traffic.named("patch configmaps") and not runs[0].done():
            time.sleep(0.01)
        objects.fall_silent(kube, "second", world.clock.now() - 10 * MINUTE)
        runs.append(pool.submit(healer.invoke, HEAL, healer.start()))

    assert sorted([first.state, second.state]) == ["running", "stopping"] and len(slots(kube)) == 1
    assert any("heal.maxAtOnce" in run.result().reason("held-back") for run in runs)


def test_the_hourly_count_survives_new_processes_deleted_nodes_and_a_new_apply(world, clock, plane, deploy, kube):
    def heal(name):
        for each in range(2):
            objects.renew_lease(kube, f"healthy-{each}", clock.now())
        instance, healer = hung_worker(world, kube, name), deploy({"heal": {"maxPerHour": 2}}).healer
        run, instance.state = healer.invoke(HEAL), "terminated"
        kube.delete("nodes", name)
        return run

    for each in range(2):
        objects.worker(kube, f"healthy-{each}", world.launch())
    world.ec2.health.quick_stop_seconds = math.inf
    assert [heal(name).metric("MachinesSwitchedOff") for name in "ab"] == [1, 1]
    plane.kubectl("apply", "-f", ROOT / "infra/rbac/node-healer.yaml")
    assert "heal.maxPerHour" in heal("c").reason("held-back")
    clock.advance(63 * MINUTE)
    assert heal("d").metric("MachinesSwitchedOff") == 1


def test_a_stop_whose_reply_is_lost_keeps_its_slot_and_alarms_if_it_never_ends(world, clock, healer, kube, traffic):
    hung_worker(world, kube)
    traffic.on("ec2:StopInstances", lose_reply)
    assert causes(healer.invoke(HEAL)) == {"Unavailable"} and slots(kube) == ["hung"]

    kube.delete("nodes", "hung")
    clock.advance(11 * MINUTE)
    assert healer.invoke(HEAL).metric("MachinesStillStopping") == 1 and len(traffic.named("ec2:StopInstances")) == 1


def test_after_a_partition_the_last_node_back_gets_the_whole_wait(world, clock, healer, kube):
    straggler, *_ = (hung_worker(world, kube, f"cut-{number}") for number in range(4))
    assert "4 of 14 running Nodes are silent" in healer.invoke(HEAL).reason("held-back")

    for number in range(1, 4):
        kube.patch("nodes", f"cut-{number}", status={"conditions": [objects.ready_condition("True", clock.now())]})
    assert "has until" in healer.invoke(HEAL).reason("waiting") and straggler.state == "running"
    clock.advance(3 * MINUTE)
    healer.invoke(HEAL)
    assert straggler.state == "stopping"


def test_an_unreadable_ledger_stops_everything_and_is_not_overwritten(world, healer, kube, traffic):
    hung_worker(world, kube)
    kube.patch("configmaps", "node-healer", data={"ledger": '{"format":"v2"}'})

    assert "Remove its key `ledger`" in healer.invoke(HEAL).reason("failed") and traffic.writes() == []


def test_a_self_managed_clusters_machines_take_a_policy_of_their_own(world, plane, worker, kube):
    edge, kubeconfigs = store_kubeconfigs(world, plane)
    healer = world.deploy(config={"clusters": [edge]}, KubeconfigSecretArns=kubeconfigs, EnableNodeHealer="true").healer
    worker()
    instance = hung_worker(world, kube, tags={"kubernetes.io/cluster/edge": "owned"})
    assert "Allow ec2:DescribeInstanceAttribute" in healer.invoke(HEAL).reason("held-back")

    world.allow_healing("edge", healer.role)
    healer.invoke(HEAL)
    assert instance.state == "stopping"


def test_it_may_neither_delete_nor_change_a_node_or_a_pod(plane, worker):
    worker()
    kube = as_function(plane, "node-healer")
    for request in [
        lambda: kube.delete("nodes", "worker"),
        lambda: kube.patch("nodes", "worker", spec={"unschedulable": True}),
        lambda: kube.delete("pods", "worker-pod"),
        lambda: kube.delete("configmaps", "node-healer"),
    ]:
        assert "403" in refusal_of(request)
