"""Tokens, while AWS throttles or hangs."""

import socket
import threading

import pytest
from helpers import ACCESS_ROLE, MINUTE, OTHER_ACCOUNT, SWEEP, causes

from steward_lab.processes import free_port
from steward_lab.rate_limit import RateLimit
from steward_lab.traffic import before, drop, hang, refuse

TAGS = {"fleet": "yes"}
IN_AWS = {"secretsManager": {}}
THROTTLE = refuse(429, "ThrottlingException")


@pytest.fixture
def fleet(world, clock, plane):
    def fleet(size, *to):
        stack = world.deploy(config={"clusters": [{"tags": TAGS}], "tokens": [{"to": to or [IN_AWS]}]})
        clusters = [world.cluster(f"c{number}", plane, tags=TAGS) for number in range(size)]
        for cluster in clusters:
            world.admit(cluster, stack.role_parameters())
        return stack, clusters

    return fleet


def written(run):
    return {item["cluster"].split("/")[1] for item in run.items if item["outcome"] == "written"}


def test_a_region_that_is_stuck_holds_up_no_destination_elsewhere(fleet, traffic):
    """Stuck in a throttle, which unlike a hang lasts until the test ends it. There are more clusters than permits."""
    stack, clusters = fleet(36, {"secretsManager": {"region": "eu-west-1"}}, IN_AWS)

    def is_stuck(call):
        at_home = {each.target for each in traffic.named("secretsmanager:CreateSecret")}
        return ":eu-west-1:" in call.target and len(at_home) < len(clusters)

    traffic.on(is_stuck, THROTTLE)

    assert stack.refresher.invoke({}).outcomes() == ["written"] * 2 * len(clusters)


def test_a_new_process_waits_for_its_descriptions(world, fleet, traffic):
    stack, clusters = fleet(25)
    limit = RateLimit(world.clock, 10)
    traffic.on("eks:DescribeCluster", limit)
    run = stack.refresher.invoke({})

    assert run.reason("failed") == ""
    assert len(written(run)) == len(clusters) and limit.throttled


@pytest.mark.parametrize(
    "call", ["eks:ListClusters", "sts:AssumeRole", "secretsmanager:DescribeSecret", "secretsmanager:CreateSecret"]
)
def test_a_throttle_that_outlasts_the_sdks_attempts_is_retried(fleet, traffic, call):
    stack, _ = fleet(1)
    throttle = traffic.on(call, THROTTLE, times=7)

    assert stack.refresher.invoke({}).outcomes() == ["written"] and throttle.times == 0


@pytest.mark.parametrize("call", ["eks:ListClusters", "eks:DescribeCluster"])
def test_a_sweep_retries_a_throttled_eks(fleet, traffic, call):
    stack, _ = fleet(1)
    throttle = traffic.on(call, THROTTLE, times=7)

    assert stack.remover.invoke(SWEEP).outcomes() == ["swept"] and throttle.times == 0


def test_a_new_process_describes_first_the_clusters_whose_tokens_end_first(clock, fleet, traffic):
    stack, clusters = fleet(36)
    older = clusters[::6]
    for cluster in clusters:
        cluster.tags = TAGS if cluster in older else {}
    stack.refresher.invoke({})
    clock.advance(3 * MINUTE)
    for cluster in clusters:
        cluster.tags = TAGS
    stack.refresher.stop()
    stack.refresher.invoke({})
    stack.refresher.stop()

    # No DescribeCluster ends before the first sixteen, which go together, have all begun.
    clock.advance(7 * MINUTE)
    traffic.calls.clear()
    traffic.on("eks:DescribeCluster", before(threading.Barrier(16).wait), times=16)
    run = stack.refresher.invoke({})

    assert {each.arn for each in older} <= {call.target for call in traffic.named("eks:DescribeCluster")[:16]}
    assert written(run) == {each.name for each in older}


@pytest.mark.parametrize("fault", [THROTTLE, hang], ids=["throttled", "hanging"])
def test_a_warm_process_renews_tokens_without_eks(clock, fleet, traffic, fault):
    stack, clusters = fleet(20)
    stack.refresher.invoke({})
    traffic.calls.clear()
    traffic.on("eks:DescribeCluster", fault)
    clock.advance(10 * MINUTE)
    stack.refresher.timeout = 10
    run = stack.refresher.invoke({})

    assert run.error is None and len(written(run)) == len(clusters)


def test_a_lost_tag_is_noticed_though_eks_is_always_busy_when_a_run_begins(clock, fleet, traffic):
    stack, [cluster] = fleet(1)
    stack.refresher.invoke({})
    cluster.tags, runs = {}, []
    for minutes in (11, 3):
        traffic.on("eks:DescribeCluster", THROTTLE, times=9)
        clock.advance(minutes * MINUTE)
        runs.append(stack.refresher.invoke({}).outcomes(cluster="us-east-1/c0"))

    assert runs == [["written"], []]


def test_a_token_is_not_renewed_for_an_endpoint_that_has_gone(world, clock, fleet, plane, traffic):
    stack, [cluster] = fleet(1)
    stack.refresher.invoke({})
    cluster.endpoint = world.proxy("c0", plane).url
    clock.advance(9 * MINUTE)
    outage = traffic.on("eks:DescribeCluster", THROTTLE)
    assert stack.refresher.invoke({}).outcomes() == ["fresh"]

    # The process goes on with the connection of a minute ago, and finds the old endpoint silent.
    outage.times = 0
    traffic.on("create selfsubjectreviews", drop, times=1)
    clock.advance(MINUTE)
    assert "has just changed" in stack.refresher.invoke({}).reason("failed")

    assert stack.refresher.invoke({}).outcomes() == ["written"]
    assert world.aws_secret("eks-steward/c0/token")["endpoint"] == cluster.endpoint


def test_one_cluster_that_refuses_the_reader_costs_the_others_no_session(clock, fleet, traffic):
    stack, (refusing, *others) = fleet(5)
    del refusing.entries[stack.reader_role]
    stack.refresher.invoke({})
    traffic.on("sts:AssumeRole", refuse(400, "Throttling"))
    for _ in range(2):
        clock.advance(10 * MINUTE)
        run = stack.refresher.invoke({})
        assert written(run) == {each.name for each in others} and not causes(run)
        assert run.outcomes(cluster=f"us-east-1/{refusing.name}") == ["not-onboarded"]


def test_a_cluster_that_refuses_the_access_role_costs_it_no_session(world, clock, deploy, other_plane, traffic):
    far = [world.cluster(name, other_plane, OTHER_ACCOUNT) for name in ("admits", "refuses")]
    config = {"clusters": [{"name": each.arn, "role": ACCESS_ROLE} for each in far]}
    stack = deploy(config, AccessRoleArns=ACCESS_ROLE.format(function="*"), MemberAccounts=OTHER_ACCOUNT)
    world.admit(far[0], world.add_account(OTHER_ACCOUNT, stack))
    stack.remover.invoke(SWEEP)
    traffic.on("sts:AssumeRole", refuse(400, "Throttling"))
    clock.advance(5 * MINUTE)
    run = stack.remover.invoke(SWEEP)

    assert run.outcomes(cluster=f"{OTHER_ACCOUNT}/us-east-1/admits") == ["swept"] and causes(run) == {"LoginRefused"}


@pytest.mark.parametrize("fault", [hang, drop], ids=["hangs", "is dropped"])
def test_an_aws_call_that_connected_does_not_blame_the_network(refresher, traffic, fault):
    traffic.on("secretsmanager:DescribeSecret", fault)
    run = refresher.invoke({})

    assert causes(run) == {"Unavailable"} and "connected, but got no answer" in run.reason("failed")
    assert "VPC" not in run.reason("failed")


@pytest.mark.parametrize("trouble", ["refused", "never completed"])
def test_an_aws_call_that_could_not_connect_gets_the_vpc_advice(refresher, trouble):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = free_port() if trouble == "refused" else silent.getsockname()[1]
        refresher.env["AWS_ENDPOINT_URL_SECRETS_MANAGER"] = f"https://127.0.0.1:{port}"
        run = refresher.invoke({})

    assert causes(run) == {"NoNetworkPath"} and "NAT gateway" in run.reason("failed")
