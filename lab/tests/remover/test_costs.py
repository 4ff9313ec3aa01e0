"""How many calls events cost. The benchmarks measure the time."""

from helpers import HOUR

from steward_lab.cluster import objects
from steward_lab.traffic import refuse


def full_lists(traffic, resource="nodes"):
    calls = traffic.named(f"list {resource}")
    return sum(call.arguments.get("limit") != "1" and "continue" not in call.arguments for call in calls)


def test_a_thousand_unrelated_events_cost_no_ec2_call_and_one_list(world, remover, worker, traffic):
    worker()
    for _ in range(1000):
        world.ec2.enter(world.launch(), "terminated")

    assert set(remover.deliver_all().outcomes()) == {"no-node"} and not remover.queue.dead_letters
    assert not traffic.named("ec2:DescribeInstances")
    assert full_lists(traffic) == full_lists(traffic, "volumeattachments") == 1


def test_a_batch_costs_one_ec2_call(world, remover, worker, kube, traffic):
    for number in range(30):
        world.ec2.enter(worker(f"worker-{number}"), "terminated")
    remover.deliver_all()

    assert kube.names("nodes") == [] and len(traffic.named("ec2:DescribeInstances")) == 3
    assert full_lists(traffic) == full_lists(traffic, "volumeattachments") == 1


def test_a_node_that_has_just_joined_is_found_without_a_new_list(world, remover, worker, kube, traffic):
    world.ec2.enter(world.launch(), "running")
    remover.deliver()
    world.ec2.enter(worker(), "terminated")
    remover.deliver()

    assert kube.names("nodes") == [] and full_lists(traffic) == 1


def test_a_volume_attached_since_the_last_event_is_still_waited_for(world, remover, worker, kube):
    instance = worker()
    world.ec2.enter(world.launch(), "running")
    remover.deliver()
    objects.attachment(kube, "volume", "worker", instance)
    world.ec2.enter(instance, "terminated")

    assert "volume" in remover.deliver().reason("waiting") and kube.names("nodes") == ["worker"]


def test_after_an_idle_spell_one_new_list_finds_the_node(world, clock, remover, worker, kube, traffic):
    world.ec2.enter(world.launch(), "running")
    remover.deliver()
    # Long past the life of the function's own token, too.
    clock.advance(HOUR)
    world.ec2.enter(worker(), "terminated")
    remover.deliver()

    assert kube.names("nodes") == [] and full_lists(traffic) == 2


def test_a_watch_that_is_too_old_falls_back_to_a_list(world, remover, worker, kube, traffic):
    world.ec2.enter(world.launch(), "running")
    remover.deliver()
    traffic.on("watch nodes", refuse(410, "Expired"))
    world.ec2.enter(worker(), "terminated")
    remover.deliver()

    assert kube.names("nodes") == [] and full_lists(traffic) == 2
