"""The empty Node that frees a deleted one's volumes, and its guards."""

from contextlib import suppress

import pytest
from helpers import MINUTE, SWEEP, as_function, changes, forbid, refusal_of

from steward_lab.cluster import objects
from steward_lab.runtime import Died
from steward_lab.traffic import after, before, lose_reply, refuse

NAME = "ip-10-0-0-1.ec2.internal"
LABEL = "eks-steward/empty-node"


@pytest.fixture
def dead(world, worker, kube):
    """A terminated instance with a volume, whose Node someone else has deleted."""
    instance = worker(NAME, silent_for=MINUTE)
    objects.attachment(kube, "volume", NAME, instance)
    kube.delete("nodes", NAME)
    world.ec2.enter(instance, "terminated")
    return instance


def is_detaching(kube):
    return "deletionTimestamp" in kube.get("volumeattachments", "volume")["metadata"]


def adopt(kube):
    kube.patch("nodes", NAME, status={"nodeInfo": {"systemUUID": "ec2-new", "kubeletVersion": "v1.34.3"}})


def crash_after_the_create(remover, traffic):
    traffic.on("create nodes", after(remover.process().child.kill), times=1)
    with suppress(Died):
        remover.deliver()


def test_it_is_empty_and_is_deleted_on_its_uid_and_version(remover, kube, traffic, dead):
    made = []
    traffic.on("create nodes", after(lambda: made.append(kube.get("nodes", NAME))))
    run = remover.deliver()

    [node], [delete] = made, traffic.named("delete nodes")
    assert (node["metadata"]["labels"], node["spec"]) == ({LABEL: dead.id}, {"unschedulable": True})
    assert not {"capacity", "allocatable"} & node["status"].keys()
    assert delete.arguments["preconditions"] == {key: node["metadata"][key] for key in ("uid", "resourceVersion")}
    assert {"empty-node-created", "empty-node-deleted"} <= {*run.outcomes()} and kube.names("nodes") == []


@pytest.mark.parametrize("doubt", ["pending", "stopped", "another's attachment", "EC2 fails", "a live Lease"])
def test_none_is_made_if_another_machine_may_use_the_name(world, remover, kube, traffic, dead, doubt):
    if doubt == "another's attachment":
        objects.node(kube, NAME, other := world.launch(state="stopped"))
        objects.attachment(kube, "theirs", NAME, other)
        kube.delete("nodes", NAME)
    elif doubt == "EC2 fails":
        traffic.on(lambda call: call.name.startswith("ec2") and "10.0.0.1" in call.arguments.values(), refuse(500))
    elif doubt == "a live Lease":
        objects.renew_lease(kube, NAME, world.clock.now() + MINUTE)
    else:
        world.launch(state=doubt, private_ip="10.0.0.1")
    run = remover.deliver()

    assert "create nodes" not in changes(traffic) and is_detaching(kube)
    assert kube.names("pods") == [f"{NAME}-pod"] if doubt == "a live Lease" else "no-empty-node" in run.outcomes()


def test_a_terminated_namesake_is_no_doubt(world, remover, traffic, dead):
    world.launch(state="terminated", private_ip="10.0.0.1")

    assert "empty-node-deleted" in remover.deliver().outcomes()


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_new_machine_that_registers_just_before_or_after_keeps_its_node(world, remover, kube, traffic, dead, when):
    def register():
        objects.node(kube, NAME, new)
        objects.renew_lease(kube, NAME, world.clock.now())
        objects.pod(kube, "theirs", NAME, objects.owner("ReplicaSet"))

    new = world.launch()
    call, moment = ("create nodes", before) if when == "before" else ("delete nodes", after)
    traffic.on(call, moment(register), times=1)
    remover.deliver_all()

    assert kube.get("nodes", NAME)["spec"] == {"providerID": new.provider_id} and is_detaching(kube)
    assert "theirs" in kube.names("pods")


def test_a_controllers_write_to_it_delays_nothing(remover, kube, traffic, dead):
    annotation = {"annotations": {"node.alpha.kubernetes.io/ttl": "0"}}
    traffic.on("create nodes", after(lambda: kube.patch("nodes", NAME, metadata=annotation)))
    remover.deliver()

    assert len(traffic.named("create nodes")) == 1 and kube.names("nodes") == [] and is_detaching(kube)


def test_one_that_a_new_machine_adopts_at_once_is_held(remover, kube, traffic, dead):
    traffic.on("create nodes", after(lambda: adopt(kube)))

    for run in (remover.deliver(), remover.invoke(SWEEP)):
        assert "restart that machine's kubelet" in run.reason("held") and run.metric("NodesHeld") == 1
    assert kube.names("nodes") == [NAME] and not remover.queue.messages


@pytest.mark.parametrize("by", ["the message", "the sweep"])
def test_one_that_a_crash_left_is_cleared(remover, kube, traffic, dead, by):
    crash_after_the_create(remover, traffic)
    assert kube.names("nodes") == [NAME]
    if by == "the sweep":
        dead.known = False
        assert remover.invoke(SWEEP | {"dryRun": True}).outcomes(node=NAME) == ["would-remove"]
    remover.invoke(SWEEP) if by == "the sweep" else remover.deliver(within=remover.queue.visibility)

    assert kube.names("nodes") == [] and is_detaching(kube) == dead.known


@pytest.mark.parametrize("touch", ["nodeInfo", "Lease"])
def test_one_that_a_crash_left_is_held_if_a_kubelet_has_touched_it(remover, kube, traffic, dead, touch):
    crash_after_the_create(remover, traffic)
    owner = {"apiVersion": "v1", "kind": "Node", "name": NAME, "uid": kube.get("nodes", NAME)["metadata"]["uid"]}
    adopt(kube) if touch == "nodeInfo" else kube.patch("leases", NAME, metadata={"ownerReferences": [owner]})

    assert remover.invoke(SWEEP).outcomes(node=NAME) == ["held"] and kube.names("nodes") == [NAME]


@pytest.mark.parametrize("call", ["create nodes", "delete nodes"])
def test_a_lost_reply_leaves_none_behind(remover, kube, traffic, dead, call):
    traffic.on(call, lose_reply, times=1)

    assert {"empty-node-created", "empty-node-deleted"} <= {*remover.deliver().outcomes()}
    assert kube.names("nodes") == []


def test_without_the_right_the_volume_is_freed_as_before_and_the_files_are_named(remover, kube, traffic, dead):
    traffic.on("create nodes", forbid)
    run = remover.deliver()

    assert "Apply infra/empty-node.yaml, then infra/rbac/node-remover.yaml" in run.reason("right-missing")
    assert is_detaching(kube) and kube.names("pods") == [] and not remover.queue.messages


@pytest.mark.parametrize("process", ["cold", "has the Node in its index", "has since dropped it", "never saw it"])
def test_the_pods_of_a_deleted_node_without_volumes_are_freed(world, remover, worker, kube, traffic, process):
    if process == "never saw it":
        remover.invoke(SWEEP)
    instance = worker()
    if process.startswith("has"):
        remover.invoke(SWEEP)
    kube.delete("nodes", "worker")
    if process in ("has since dropped it", "never saw it"):
        world.ec2.enter(world.launch(), "terminated" if process == "never saw it" else "running")
        remover.deliver()
    world.ec2.enter(instance, "terminated")
    remover.deliver()

    assert changes(traffic) == ["delete pods"] and not remover.queue.messages


def test_a_throttled_search_for_namesakes_is_repeated(remover, kube, traffic, dead):
    def is_search(call):
        return call.name.startswith("ec2") and "10.0.0.1" in call.arguments.values()

    throttle = traffic.on(is_search, refuse(503, "RequestLimitExceeded"))
    assert "who may use the Node's name" in remover.deliver().reason("waiting") and not is_detaching(kube)

    traffic.rules.remove(throttle)
    assert "empty-node-deleted" in remover.deliver().outcomes() and is_detaching(kube)


def test_the_admission_policy_allows_only_such_a_node(plane, kube):
    as_remover = as_function(plane, "node-remover")
    empty = {"metadata": {"labels": {LABEL: "i-0123abcd"}}, "spec": {"unschedulable": True}}

    def create(**change):
        kube.delete("nodes")
        as_remover.create("nodes", "node", **empty | change)

    for change in (
        {"spec": {}},
        {"spec": {"unschedulable": True, "providerID": "aws:///i-0123abcd"}},
        {"metadata": {}},
        {"metadata": {"labels": {LABEL: "i-0123abcd", "karpenter.sh/nodepool": "default"}}},
        {"metadata": empty["metadata"] | {"finalizers": ["example.com/hold"]}},
        {"status": {"capacity": {"pods": "110"}}},
    ):
        assert "only an empty, unschedulable Node" in refusal_of(lambda change=change: create(**change))
    create()
