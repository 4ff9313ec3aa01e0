"""A destination that the stack wrote, and that the config no longer has."""

import json

import pytest
import yaml
from helpers import AWS_SECRET, CHECK, HOUR, MINUTE, changes
from manual import code_blocks

from steward_lab.cluster.rights import grant_optional_rights
from steward_lab.traffic import drop, refuse
from steward_lab.world import ACCOUNT, kubernetes_secret

DEFAULTS = ["kubernetes:us-east-1/prod:eks-steward/cluster-auth", f"secretsmanager:us-east-1:{AWS_SECRET}"]
ELSEWHERE = {"to": [{"secretsManager": {"name": "eks-steward/{cluster}/ci"}}]}
ALARM_THRESHOLD, NOTHING_TO_LAPSE = 270, 15 * MINUTE


def destinations(run, outcome="left-config"):
    return sorted(item["destination"] for item in run.items if item["outcome"] == outcome)


def redeploy(refresher, **config):
    refresher.stop()
    refresher.env |= {"CLUSTERS": "" if "clusters" in config else "prod", "CONFIG": json.dumps(config)}


@pytest.mark.parametrize(
    "config",
    [{"tokens": [ELSEWHERE]}, {"tokens": []}, {"clusters": [{"tags": {"a": "b"}}], "tokens": []}],
    ids=["another name", "no tokens", "discovered"],
)
def test_a_cold_process_reports_the_default_names_before_they_lapse(world, clock, deploy, cluster, kube, config):
    cluster.tags = {"a": "b"}
    refresher = deploy({"clusters": [{"tags": cluster.tags}]}).refresher
    refresher.invoke({})
    published = world.aws_secret(AWS_SECRET), kubernetes_secret(kube)
    redeploy(refresher, **config)
    clock.advance(11 * MINUTE)
    run = refresher.invoke({})

    assert run.error is None and destinations(run) == DEFAULTS
    assert f"lapses at {published[0]['expirationTimestamp']}" in run.reason("left-config")
    assert 0 < run.metric("TokenValiditySeconds") < ALARM_THRESHOLD
    check = refresher.invoke(CHECK)
    assert check.reply["ok"] is False and destinations(check, "failed") == DEFAULTS

    clock.advance(HOUR + 5 * MINUTE)
    run = refresher.invoke({})
    assert destinations(run) == [] and run.metric("TokenValiditySeconds") > ALARM_THRESHOLD
    assert destinations(refresher.invoke(CHECK), "failed") == DEFAULTS
    assert (world.aws_secret(AWS_SECRET), kubernetes_secret(kube)) == published


def test_a_token_withheld_for_an_unknown_key_is_not_said_to_have_left(clock, refresher):
    refresher.invoke({})
    redeploy(refresher, tokens=[{}, ELSEWHERE], node={})
    clock.advance(11 * MINUTE)
    run, check = refresher.invoke({}), refresher.invoke(CHECK)

    assert run.error is None and destinations(run) == DEFAULTS
    assert 0 < run.metric("TokenValiditySeconds") < ALARM_THRESHOLD
    reasons = [item["reason"] for item in run.items + check.items if item.get("destination") in DEFAULTS]
    assert len(reasons) == 4
    assert all("unknown top-level key" in reason and "delete" not in reason for reason in reasons)


@pytest.mark.parametrize("fix", ["delete", "disown"])
def test_an_operator_who_meant_it_ends_the_alarm(world, refresher, kube, fix):
    refresher.invoke({})
    redeploy(refresher, tokens=[])
    assert destinations(refresher.invoke({})) == DEFAULTS

    if fix == "delete":
        world.client("secretsmanager").delete_secret(SecretId=AWS_SECRET)
        kube.delete("secrets", "cluster-auth")
    else:
        world.client("secretsmanager").untag_resource(SecretId=AWS_SECRET, TagKeys=["eks-steward/stack"])
        kube.patch("secrets", "cluster-auth", metadata={"annotations": {"eks-steward/token-refresher": None}})
    run = refresher.invoke({})
    assert run.items == [] and run.metric("TokenValiditySeconds") == NOTHING_TO_LAPSE
    assert refresher.invoke(CHECK).reply["ok"]


def test_a_warm_process_remembers_any_name_until_it_is_back_or_its_cluster_is_gone(world, clock, deploy, cluster):
    refresher = deploy(ConfigParameter="/config").refresher

    def run_with(*tokens):
        text = json.dumps({"tokens": tokens})
        world.client("ssm").put_parameter(Name="/config", Value=text, Type="String", Overwrite=True)
        clock.advance(3 * MINUTE)
        return refresher.invoke({})

    left = ["secretsmanager:us-east-1:eks-steward/prod/ci"]
    assert run_with({}, ELSEWHERE).outcomes() == ["written"] * 3
    assert destinations(run_with({})) == destinations(refresher.invoke(CHECK), "failed") == left
    assert destinations(run_with({}, ELSEWHERE)) == []
    assert destinations(run_with()) == sorted(DEFAULTS + left)
    world.cloud.eks.delete(cluster)
    assert run_with().items == []


def test_a_destination_that_is_only_spelled_otherwise_has_not_left(world, clock, deploy, cluster):
    role = f"arn:aws:iam::{ACCOUNT}:role/eks-steward-token-refresher"
    stack = deploy(ClusterName="", ConfigParameter="/config", TokenRoleArns=role)
    world.add_account(ACCOUNT, stack)
    world.admit(cluster, stack.role_parameters())
    spelled_out = [{"to": [{"secretsManager": {"role": role}}, {"kubernetes": {"cluster": cluster.arn}}]}]

    for name, tokens, outcome in [("prod", [{}], "written"), (cluster.arn, spelled_out, "fresh")]:
        text = json.dumps({"clusters": [{"name": name}], "tokens": tokens})
        world.client("ssm").put_parameter(Name="/config", Value=text, Type="String", Overwrite=True)
        assert stack.refresher.invoke({}).outcomes() == [outcome] * 2
        clock.advance(2 * MINUTE)


def test_another_stacks_destinations_are_not_reported(deploy, refresher):
    refresher.invoke({})

    assert deploy({"tokens": []}, name="second").refresher.invoke({}).items == []


@pytest.mark.parametrize("fault", [refuse(403, "AccessDeniedException"), drop], ids=["refused", "dropped"])
@pytest.mark.parametrize("call", ["get secrets", "secretsmanager:DescribeSecret", "eks:DescribeCluster"])
def test_a_read_that_fails_raises_no_alarm(deploy, traffic, call, fault):
    refresher = deploy({"tokens": []}).refresher
    traffic.on(call, fault)
    run = refresher.invoke({})

    assert traffic.named(call) and run.error is None and run.items == []
    assert (run.metric("ClustersUnreachable"), run.metric("TokenValiditySeconds")) == (0, NOTHING_TO_LAPSE)
    assert "not-verified" in refresher.invoke(CHECK).outcomes(check="left-config")


def test_no_tokens_publishes_nothing_and_then_costs_no_call_for_an_hour(world, clock, deploy, cluster, kube, traffic):
    cluster.tags = {"a": "b"}
    refresher = deploy({"clusters": [{"tags": cluster.tags}], "tokens": []}).refresher
    assert refresher.invoke({}).items == [] and refresher.invoke(CHECK).reply["ok"]
    assert changes(traffic) == [] and not traffic.named("sts:AssumeRole")
    assert kube.names("secrets") == world.client("secretsmanager").list_secrets()["SecretList"] == []

    traffic.calls.clear()
    for _ in range(5):
        clock.advance(10 * MINUTE)
        assert refresher.invoke({}).metric("TokenValiditySeconds") == NOTHING_TO_LAPSE
    assert traffic.calls == []


def test_without_the_refresher_there_is_no_reader_role(deploy):
    stack = deploy(EnableTokenRefresher="false")

    assert "token-refresher" not in stack.functions and "ReaderRoleArn" not in stack.role_parameters()


def test_the_argo_cd_recipe_keeps_the_default_token(world, clock, refresher, plane):
    grant_optional_rights(plane)
    refresher.invoke({})
    config, _ = code_blocks("docs/tokens.md", "Argo CD")
    # The cluster is its own hub here.
    redeploy(refresher, tokens=yaml.safe_load(config.replace("cluster: hub", "cluster: prod"))["tokens"])
    clock.advance(10 * MINUTE)
    run = refresher.invoke({})

    assert run.outcomes() == ["written"] * 3 and set(DEFAULTS) < set(destinations(run, "written"))
