"""A fault in the config stops only what depends on it."""

import pytest
from helpers import AWS_SECRET, CHECK, MINUTE, OUT_OF_SERVICE, SWEEP, causes, taints

from steward_lab.world import kubernetes_secret

PROD, STAGING = {"env": "prod"}, {"env": "staging"}
GROUPS = [{"tags": PROD, "group": "live"}, {"tags": STAGING, "group": "trial"}]


@pytest.fixture
def save(world, clock):
    def save(text):
        world.client("ssm").put_parameter(Name="/config", Value=text, Type="String", Overwrite=True)
        clock.advance(2 * MINUTE)

    return save


def secret_names(world):
    return sorted(secret["Name"] for secret in world.client("secretsmanager").list_secrets()["SecretList"])


@pytest.mark.parametrize(
    "config",
    [
        {"tokens": [{"to": [{"kubernetes": {"refreshEvery": "20m"}}]}]},
        {"tokens": [{"too": []}]},
        {"tokens": {"to": None}},
        {"clusters": [{"name": "prod", "region": "eu-west-1"}]},
        {"clusters": [{"name": "prod", "drain": {"deadline": "9h"}}]},
    ],
)
def test_anothers_fault_is_alarmed_and_the_dead_node_still_goes(world, deploy, worker, kube, config):
    remover = deploy(config).remover
    world.ec2.enter(worker(), "terminated")
    run = remover.deliver()

    assert kube.names("nodes") == [] and run.error is None
    assert run.metric("ConfigErrors") == 1 and "config-fault" in run.outcomes()


def test_anothers_fault_is_alarmed_on_every_run_and_fails_a_check_that_goes_on(world, deploy):
    refresher = deploy({"nodes": ["stopped"]}).refresher
    runs = [refresher.invoke({}) for _ in range(2)]
    assert [(run.error, run.metric("ConfigErrors")) for run in runs] == [(None, 1)] * 2
    assert secret_names(world) == [AWS_SECRET]

    check = refresher.invoke(CHECK)
    assert check.reply["ok"] is False and check.outcomes(check="config") == ["failed"]
    assert check.outcomes(check="destination") == ["ok"] * 2


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_mistyped_section_spares_a_stopped_machine_but_not_a_terminated_one(
    world, deploy, save, worker, kube, is_warm
):
    remover = deploy(ConfigParameter="/config").remover
    if is_warm:
        save("{}")
        remover.invoke(SWEEP)
    save("node: {stopped: ignore}")
    worker(instance=world.launch(state="stopped"), silent_for=5 * MINUTE)
    worker("gone", instance=world.launch(state="terminated"), silent_for=5 * MINUTE)
    run = remover.invoke(SWEEP)

    assert kube.names("nodes") == ["worker"] and OUT_OF_SERVICE not in taints(kube)
    assert run.error is None and run.metric("ConfigErrors") == 1
    assert "node: unknown key" in run.reason("config-kept" if is_warm else "config-fault")

    save("{}")
    assert remover.invoke(SWEEP).metric("ConfigErrors") == 0 and OUT_OF_SERVICE in taints(kube)


def test_a_mistyped_tokens_does_not_publish_the_default_token(deploy, traffic):
    run = deploy({"token": []}).refresher.invoke({})

    assert run.error == "BadConfig" and "no token is published" in run.reason("failed") and traffic.writes() == []


def test_a_listed_cluster_is_served_by_the_one_group_that_its_tags_select(world, deploy, cluster, kube):
    cluster.tags = PROD
    stack = deploy({"clusters": GROUPS, "tokens": [{"clusters": ["live"]}, {"clusters": ["trial"]}]})

    assert stack.refresher.invoke({}).error is None
    assert secret_names(world) == [AWS_SECRET] and kubernetes_secret(kube)["token"]


def test_a_cluster_that_turns_out_to_be_in_both_groups_is_refused(world, deploy, cluster):
    cluster.tags = PROD | {"tier": "web"}
    groups = [GROUPS[0], {"tags": {"tier": "web"}, "group": "web"}]
    run = deploy({"clusters": groups, "tokens": [{"clusters": ["live"]}, {"clusters": ["web"]}]}).refresher.invoke({})

    assert "in both their groups" in run.reason("failed") and secret_names(world) == []


@pytest.mark.parametrize("has_incumbent", [False, True])
def test_two_discovered_clusters_never_contend_for_one_destination(world, clock, plane, other_plane, has_incumbent):
    tokens = [{"to": [{"secretsManager": {"name": "eks-steward/one"}}]}]
    stack = world.deploy(config={"clusters": [{"tags": PROD}], "tokens": tokens})
    world.admit(world.cluster("old", plane, tags=PROD), stack.role_parameters())
    world.cluster("untagged", other_plane)
    if has_incumbent:
        assert stack.refresher.invoke({}).error is None
    world.admit(world.cluster("new", other_plane, tags=PROD), stack.role_parameters())
    clock.advance(11 * MINUTE)
    run = stack.refresher.invoke({})

    assert causes(run, cluster="us-east-1/new") == {"BadConfig"}
    assert "both us-east-1/new and us-east-1/old" in run.reason("failed")
    assert run.outcomes(cluster="us-east-1/old") == ["written" if has_incumbent else "failed"]
    assert secret_names(world) == (["eks-steward/one"] if has_incumbent else [])


def test_a_config_too_long_for_a_variable_works_from_parameter_store_up_to_its_limit(deploy):
    def config(hooks):
        return {"drain": {"hooks": [f"hook-{number:03}" for number in range(hooks)]}}

    remover = deploy(config(700)).remover
    assert remover.env["CONFIG"].startswith("ssm:") and remover.invoke(SWEEP).outcomes() == ["swept"]
    with pytest.raises(ValueError, match="Parameter Store holds 8192"):
        deploy(config(800))


def test_8_kb_of_faults_get_a_short_error_that_counts_the_rest(deploy, save):
    save("clusters: [" + "{a: b}," * 1150 + "]")
    run = deploy(ConfigParameter="/config").remover.invoke(SWEEP)

    assert run.error == "BadConfig" and len(run.reply["errorMessage"]) < 5000
    assert run.reason("failed").startswith("clusters[0].a: unknown key")
    assert run.reason("failed").endswith("more; fix these to see them")
