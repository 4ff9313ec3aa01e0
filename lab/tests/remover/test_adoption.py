"""A new machine's kubelet takes over a dead one's Node. No live machine loses its Node or its pods."""

import pytest
from helpers import MINUTE, SWEEP, UNAVAILABLE, changes, mark, taints

from steward_lab.clock import rfc3339
from steward_lab.cluster import objects
from steward_lab.traffic import refuse

ADDRESS, FIXED = "ip-10-0-0-1.ec2.internal", "db-host"


def is_search(call):
    return call.arguments.get("Filter.1.Name") == "private-ip-address"


@pytest.fixture
def dying(world, clock, worker):
    """Adds a Node whose Lease has just been renewed, and returns its instance."""

    def dying(name):
        instance = world.launch(private_ip="10.0.0.1")
        status = {"nodeInfo": {"systemUUID": "ec2-old"}}
        return worker(name or f"{instance.id}.ec2.internal", instance, silent_for=0, status=status)

    return dying


@pytest.fixture
def adopt(world, kube):
    def adopt(name):
        world.launch(private_ip="10.0.0.1" if name == ADDRESS else "10.0.0.2")
        kube.patch("nodes", name, status={"nodeInfo": {"systemUUID": "ec2-new"}})
        objects.renew_lease(kube, name, world.clock.now())

    return adopt


def assert_held_while_the_lease_is_renewed(clock, remover, kube, traffic, name):
    for _ in range(4):
        remover.deliver()
        clock.advance(10)
        objects.renew_lease(kube, name, clock.now())
    assert remover.invoke(SWEEP).outcomes(node=name) == ["held"] and not remover.queue.messages
    assert taints(kube, name) == [] and set(changes(traffic)) == {"patch nodes"}


@pytest.mark.parametrize("name", [ADDRESS, FIXED])
@pytest.mark.parametrize("first_event", ["lost", "late", "in time"])
def test_a_node_adopted_during_the_shutdown_is_held(
    world, clock, remover, kube, traffic, dying, adopt, name, first_event
):
    old = dying(name)
    world.ec2.enter(old, "shutting-down")
    if first_event == "lost":
        remover.queue.messages.clear()
    elif first_event == "in time":
        # No other machine can have an address yet, so the old machine's pod is moved.
        assert ("pod-terminating" in remover.deliver().outcomes()) == (name == ADDRESS)
        traffic.calls.clear()
    clock.advance(2 * MINUTE)
    adopt(name)
    remover.deliver()
    world.ec2.enter(old, "terminated")

    assert_held_while_the_lease_is_renewed(clock, remover, kube, traffic, name)


def test_a_fixed_name_adopted_before_the_shutdown_is_held_however_prompt_the_mark(
    world, clock, remover, kube, traffic, dying, adopt
):
    old = dying(FIXED)
    adopt(FIXED)
    world.ec2.enter(old, "shutting-down")
    remover.deliver()
    world.ec2.enter(old, "terminated")

    assert_held_while_the_lease_is_renewed(clock, remover, kube, traffic, FIXED)


def test_a_newcomer_whose_clock_is_behind_is_not_taken_for_dead(world, remover, kube, dying):
    old = dying(FIXED)
    kube.delete("leases", FIXED)
    kube.create("leases", FIXED, spec={"renewTime": rfc3339(world.clock.now() - 10 * MINUTE, "microseconds")})
    world.ec2.enter(old, "terminated")

    assert "noted" in remover.deliver().outcomes() and kube.names("pods") == [f"{FIXED}-pod"]


@pytest.mark.parametrize("name", [ADDRESS, FIXED])
@pytest.mark.parametrize("has_lease", [True, False])
def test_a_newcomer_keeps_its_pods_though_someone_has_deleted_the_node(
    world, clock, remover, kube, traffic, dying, adopt, name, has_lease
):
    old = dying(name)
    objects.attachment(kube, "volume", name, old)
    adopt(name)
    kube.delete("nodes", name)
    if not has_lease:
        # The garbage collector takes it with its Node.
        kube.delete("leases", name)
    world.ec2.enter(old, "terminated")
    remover.deliver()
    assert changes(traffic) == []

    clock.advance(10)
    objects.renew_lease(kube, name, clock.now())
    remover.deliver()
    assert changes(traffic) == ["delete volumeattachments"] and not remover.queue.messages


@pytest.mark.parametrize("doubt", ["a fixed name", "a namesake in another VPC", "a failed search"])
def test_in_doubt_pods_are_kept_off_at_once_and_go_when_the_lease_is_quiet(
    world, clock, remover, kube, traffic, dying, doubt
):
    name = FIXED if doubt == "a fixed name" else ADDRESS
    old = dying(name)
    if doubt == "a namesake in another VPC":
        world.launch(private_ip="10.0.0.1")
    elif doubt == "a failed search":
        traffic.on(is_search, refuse(500))
    world.ec2.enter(old, "terminated")
    assert "waiting until its Lease has not been renewed for 15s" in remover.deliver().reason("noted")
    assert taints(kube, name) == [UNAVAILABLE] and changes(traffic) == ["patch nodes"]

    clock.advance(objects.QUIET)
    run = remover.deliver(within=0)
    assert kube.names("nodes") == kube.names("pods") == [] and run.metric("NodesHeld") == 0


@pytest.mark.parametrize(
    ("case", "searches"), [("an instance ID", 0), ("an address", 1), ("a terminated namesake", 1), ("a prompt mark", 0)]
)
def test_a_default_name_costs_no_wait(world, clock, remover, kube, traffic, dying, case, searches):
    old = dying(None if case == "an instance ID" else ADDRESS)
    if case == "a terminated namesake":
        world.launch(private_ip="10.0.0.1", state="terminated")
    elif case == "a prompt mark":
        world.launch(private_ip="10.0.0.1")
        world.ec2.enter(old, "shutting-down")
        remover.deliver()
        assert mark(kube, ADDRESS)["machineConfirmed"]
        clock.advance(MINUTE)
        objects.renew_lease(kube, ADDRESS, clock.now())
    world.ec2.enter(old, "terminated")
    remover.deliver()

    assert kube.names("nodes") == [] and len(list(filter(is_search, traffic.calls))) == searches


@pytest.mark.parametrize(("name", "waits"), [(ADDRESS, False), (FIXED, True)])
def test_a_lease_that_went_with_its_node_is_waited_for_only_in_doubt(world, clock, remover, kube, dying, name, waits):
    old = dying(name)
    objects.attachment(kube, "volume", name, old)
    kube.delete("nodes", name)
    kube.delete("leases", name)
    world.ec2.enter(old, "terminated")
    remover.deliver()
    assert bool(kube.names("pods")) == waits

    clock.advance(objects.QUIET)
    remover.deliver()
    assert kube.names("pods") == [] and not remover.queue.messages


def test_a_batch_shares_one_search_and_only_the_namesakes_node_waits(world, remover, worker, kube, traffic):
    for host in range(10):
        world.ec2.enter(worker(f"ip-10-0-0-{host}", silent_for=0), "terminated")
    world.launch(private_ip="10.0.0.7")
    remover.deliver()

    assert kube.names("nodes") == ["ip-10-0-0-7"] and len(list(filter(is_search, traffic.calls))) == 1
