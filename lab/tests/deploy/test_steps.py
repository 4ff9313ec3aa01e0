"""The output of `eks-steward steps`, run by bash with the real AWS CLI, SAM CLI, jq and kubectl."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from helpers import LOAD_BALANCER_EXCLUSION, OUT_OF_SERVICE, UNAVAILABLE
from manual import code_blocks

from steward_lab import tools
from steward_lab.cloud.iam import Role
from steward_lab.cluster import objects
from steward_lab.cluster.control_plane import ControlPlane
from steward_lab.processes import wait_for
from steward_lab.world import ACCOUNT, REGION

from .workstation import DEV, PROD, Workstation

FLEET = tools.ROOT / "examples/three-accounts.yaml"
EUROPE = "eu-west-1"
MAIN = (ACCOUNT, REGION, "eks-steward")
WITH_ALL = "--with=node-drainer,node-healer"
KINDS = "clusterroles,clusterrolebindings,roles,rolebindings,configmaps,secrets"
POLICIES = "validatingadmissionpolicies,validatingadmissionpolicybindings"


def names_in(plane):
    return set(plane.kubectl("get", f"{KINDS},{POLICIES}", "--all-namespaces", "-o=name").split())


def taint(key, value="eks-steward"):
    return {"key": key, "value": value, "effect": "NoSchedule"}


def add_marked_nodes(kube):
    """Returns what `marks_in` is to find after an uninstall."""

    def drained(is_our_cordon, label):
        mark = json.dumps({"format": "v1", "uncordon": is_our_cordon})
        metadata = {"annotations": {"eks-steward/node-drainer": mark}, "labels": {LOAD_BALANCER_EXCLUSION: label}}
        return {"metadata": metadata, "spec": {"unschedulable": True}}

    ours, theirs = [taint(UNAVAILABLE), taint(OUT_OF_SERVICE)], [taint(OUT_OF_SERVICE, "theirs"), taint("team")]
    remover = {"annotations": {"eks-steward/node-remover": "{}"}}
    objects.node(kube, "fenced", "aws:///a/i-1", metadata=remover, spec={"taints": ours})
    objects.node(kube, "fenced-by-hand", "aws:///a/i-2", metadata=remover, spec={"taints": [ours[0], *theirs]})
    objects.node(kube, "drained", "aws:///a/i-3", **drained(True, "eks-steward"))
    objects.node(kube, "cordoned-by-hand", "aws:///a/i-4", **drained(False, "true"))
    kube.create("nodes", "empty", metadata={"labels": {"eks-steward/empty-node": "i-5"}})
    by_hand = {
        "fenced-by-hand": {"taints": theirs},
        "cordoned-by-hand": {"unschedulable": True, LOAD_BALANCER_EXCLUSION: "true"},
    }
    return {"fenced": {}, "drained": {}} | by_hand


def marks_in(kube):
    def marks(node):
        found = node["spec"] | node["metadata"].get("labels", {}) | node["metadata"].get("annotations", {})
        return {key: value for key, value in found.items() if not key.startswith(("providerID", "volumes."))}

    return {node["metadata"]["name"]: marks(node) for node in kube.all("nodes")}


@pytest.mark.slow
def test_three_accounts_are_deployed_to_a_passing_check_and_then_removed(world):
    # Clusters that get the same objects share an API server.
    with ThreadPoolExecutor() as pool:
        started = pool.map(lambda _: ControlPlane(login_cache="0s", infra=None), range(3))
        planes = hub, ci, rest = [world.enter_context(closing(plane)) for plane in started]
    for plane in planes:
        for namespace, name in [("argocd", "manager"), ("ci", "deployer")]:
            plane.kube.create("namespaces", namespace)
            plane.kube.create("serviceaccounts", name, namespace)
    station = Workstation(world)
    clusters = [station.add_cluster("hub", hub), station.add_cluster("ci", ci)]
    for region in (REGION, EUROPE):
        clusters += [station.add_cluster(name, rest, PROD, region) for name in ("payments", "data", "web")]
        clusters.append(station.add_cluster("dev_1", rest, DEV, region, env="dev"))
    every_cluster = {(it.account, it.region, it.name) for it in clusters}
    not_selected = station.add_cluster("sandbox", rest, DEV, REGION, env="test")

    another_stack = f"{ACCOUNT}/{REGION}/another"
    record = {"annotations": {"eks-steward/token-refresher": json.dumps({"stack": another_stack})}}
    hub.kube.create("secrets", "theirs", "argocd", metadata=record)
    hub.kube.create("roles", "eks-steward-admins", "argocd")
    secrets = world.client("secretsmanager")
    secrets.create_secret(Name="eks-steward/a", Tags=[{"Key": "eks-steward/stack", "Value": another_stack}])
    before = [names_in(plane) for plane in planes]
    profiles = [f"--profile={account}=p{account}" for account in (PROD, DEV)]

    output = station.run_steps(FLEET, *profiles, WITH_ALL)

    assert "passed in 10 clusters" in output and "The stack is a dry run" in output
    assert world.stacks[-1].functions.keys() == set(tools.FUNCTIONS)
    assert station.logins == every_cluster and not_selected.entries == {}

    assert world.stacks[-1].refresher.invoke({}).outcomes().count("written") == 8 + 10
    unmarked = add_marked_nodes(ci.kube)
    ci.kubectl("apply", "-f", tools.ROOT / "infra/rbac/readers.yaml")
    ci.kubectl("apply", "-f", tools.ROOT / "infra/rbac/optional/local-volumes.yaml")
    ci.kube.create("configmaps", "a-readers-settings")
    before[1].add("configmap/a-readers-settings")
    station.deploy_by_hand("drain-hook", "ours", "AutoScalingGroupName=a")
    station.deploy_by_hand("drain-hook", "theirs", "AutoScalingGroupName=a", "HookName=other")

    station.run_steps(FLEET, *profiles, "--uninstall")

    assert station.logins == every_cluster
    assert list(station.cloudformation.stacks) == [(ACCOUNT, REGION, "theirs")]
    assert [it["Name"] for it in secrets.list_secrets(IncludePlannedDeletion=True)["SecretList"]] == ["eks-steward/a"]
    assert world.client("ssm").describe_parameters()["Parameters"] == []
    assert [names_in(plane) for plane in planes] == before
    assert marks_in(ci.kube) == unmarked
    # No controller runs here to finish a namespace's deletion.
    phases = [plane.kube.get("namespaces", "eks-steward")["status"]["phase"] for plane in planes]
    assert phases == ["Terminating", "Active", "Terminating"]


@pytest.mark.slow
def test_running_it_again_keeps_what_the_user_set_and_text_stays_text(world, plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    text = 'it\'s "$(touch ran)" `touch ran` \\ é'
    cluster = station.add_cluster("prod", plane, team=text)
    config.write_text(f"# {text}\nclusters: [{json.dumps({'tags': {'team': text}})}]\n# END_OF_CONFIG\n")
    kubeconfig = json.dumps(json.loads(plane.admin_kubeconfig.read_text()) | {"current-context": ""})
    (station.folder / "kubeconfig").write_text(kubeconfig)
    options = [f"--context={REGION}/prod=lab", "--with=node-drainer"]
    topic = f"arn:aws:sns:{REGION}:{ACCOUNT}:alarms"

    station.run_steps(config, *options, f"--parameter=AlarmTopicArn={topic}")

    stacks = station.cloudformation.stacks
    assert (stacks[MAIN].parameters["AlarmTopicArn"], stacks[MAIN].parameters["DryRun"]) == (topic, "true")
    stored = world.client("ssm").get_parameter(Name=stacks[MAIN].parameters["ConfigParameter"])
    assert stored["Parameter"]["Value"] == config.read_text() and not (station.folder / "ran").exists()
    assert cluster.entries[world.stacks[-1].reader_role] == ["eks-steward:readers"]

    stacks[MAIN].parameters |= {"DryRun": "false", "LogLevel": "debug", "ConfigParameter": "/mine"}
    stacks[ACCOUNT, REGION, "eks-steward-prod"].status = "ROLLBACK_COMPLETE"
    world.client("ssm").put_parameter(Name="/mine", Value="old", Type="String")
    before = {key: dict(stack.parameters) for key, stack in stacks.items()}
    assert "--with node-drainer or --without node-drainer" in station.run_steps(config, options[0], expect=1)
    assert "is not eks-steward's main stack" in station.run_steps(config, "--stack=eks-steward-prod", expect=1)
    assert "there is no stack" in station.run_steps(config, "--stack=typo", "--uninstall", expect=1)
    assert f"are those of {PROD}" in station.run_steps(config, f"--profile={ACCOUNT}=p{PROD}", expect=1)

    output = station.run_steps(config, *options)

    assert {key: stack.parameters for key, stack in stacks.items()} == before
    assert "Changing" not in output and "The stack is a dry run" not in output
    assert (station.folder / "kubeconfig").read_text() == kubeconfig and station.logins == set()


@pytest.mark.slow
def test_the_documented_uninstall_of_one_cluster_can_be_finished_after_a_failure(world):
    plane = world.enter_context(closing(ControlPlane(login_cache="0s", infra=None)))
    station, before = Workstation(world), names_in(plane)
    cluster = station.add_cluster("prod", plane)
    plane.kubectl("apply", "-k", tools.ROOT / "infra")
    station.shell("bash", "-c", "sam deploy --no-confirm-changeset --parameter-overrides ClusterName=prod DryRun=false")
    [commands] = code_blocks("docs/deploy.md", "Uninstall")
    endpoint, cluster.endpoint = cluster.endpoint, "https://127.0.0.1:9"

    assert f"run this again:\n{ACCOUNT}/{REGION}/prod" in station.shell("bash", "-c", commands, expect=1)
    assert station.cloudformation.stacks == {}
    cluster.endpoint = endpoint
    for_another = commands.replace("--cluster-name prod", "--cluster-name another")
    assert "was begun with another config" in station.shell("bash", "-c", for_another, expect=1)
    station.shell("bash", "-c", commands)

    assert names_in(plane) == before and world.client("ssm").describe_parameters()["Parameters"] == []


@pytest.mark.slow
def test_an_install_that_is_not_this_configs_cloudformation_stack_is_left_alone(world, plane):
    station, config, before = Workstation(world), world.folder / "config.yaml", names_in(plane)
    station.add_cluster("prod", plane)
    config.write_text("clusters: [{name: prod}]\n")
    world.deploy("by-terraform", ClusterName="prod")
    ssm = world.client("ssm")
    ssm.put_parameter(Name="/eks-steward/by-terraform/config", Value="theirs", Type="String")
    for options in ([], ["--uninstall"]):
        assert "such as Terraform" in station.run_steps(config, "--stack=by-terraform", *options, expect=1)

    deploy = ["sam", "deploy", "--no-confirm-changeset", "--parameter-overrides", "DryRun=false ClusterName=prod"]
    station.shell(*deploy)
    assert "has ClusterName=prod" in station.run_steps(config, "--uninstall", expect=1)
    assert "another config" in station.run_steps(config, "--uninstall", "--cluster-name=prod", expect=1)

    # The functions run, and the stack of their name is what a failed attempt has left.
    for station.cloudformation.stacks[MAIN].status in ("ROLLBACK_COMPLETE", "REVIEW_IN_PROGRESS"):
        assert "such as Terraform" in station.run_steps(config, expect=1)

    assert list(station.cloudformation.stacks) == [MAIN] and names_in(plane) == before
    assert [it["Version"] for it in ssm.describe_parameters()["Parameters"]] == [1]


@pytest.mark.slow
def test_what_a_destroyed_terraform_install_left_is_removed_once_that_is_confirmed(world):
    plane = world.enter_context(closing(ControlPlane(login_cache="0s", infra=None)))
    station, config, before = Workstation(world), world.folder / "config.yaml", names_in(plane)
    cluster = station.add_cluster("prod", plane)
    plane.kubectl("apply", "-k", tools.ROOT / "infra")
    config.write_text("clusters: [{name: prod}]\n")
    stack = world.deploy("by-terraform", ClusterName=cluster.name)
    wait_for("the tokens", lambda: stack.refresher.invoke({}).error is None)
    secrets = world.client("secretsmanager")
    assert secrets.list_secrets()["SecretList"]
    world.cloud.functions.stacks.clear()

    refusal = station.run_steps(config, "--stack=by-terraform", "--uninstall", expect=1)
    assert "there is no stack" in refusal and names_in(plane) > before
    station.shell("bash", "-c", refusal.splitlines()[-1])
    station.run_steps(config, "--stack=by-terraform", "--uninstall")

    assert names_in(plane) == before and secrets.list_secrets()["SecretList"] == []
    assert world.client("ssm").describe_parameters()["Parameters"] == []


@pytest.mark.slow
def test_a_stack_made_by_hand_is_upgraded_with_its_reader_and_a_failed_deploy_restores_the_config(world, plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    cluster, mine = station.add_cluster("web", plane), f"arn:aws:iam::{ACCOUNT}:role/mine"
    text = f"clusters: [{{name: web}}]\ntokens: [{{role: '{mine}'}}]\n"
    config.write_text(text)
    roles = {f"{it}RoleArn": f"arn:aws:iam::{ACCOUNT}:role/eks-steward-{it}Role" for it in ("Remover", "Refresher")}
    world.cloud.iam.roles[mine] = Role(trusts=[roles["RefresherRoleArn"]])
    pairs = [f"{key}={value}" for key, value in (roles | {"ClusterName": "web", "ReaderRoleArn": mine}).items()]
    station.deploy_by_hand("cluster", "web-access", *pairs)

    station.run_steps(config)

    stacks = station.cloudformation.stacks
    assert {key[2] for key in stacks} == {"eks-steward", "web-access"} and mine in cluster.entries

    config.write_text(f"# changed\n{text}")
    assert "its earlier config again" in station.run_steps(config, "--parameter=LogLevel=loud", expect=1)
    assert (
        world.client("ssm").get_parameter(Name=stacks[MAIN].parameters["ConfigParameter"])["Parameter"]["Value"] == text
    )


@pytest.mark.slow
def test_an_untagged_stack_with_our_name_and_other_roles_is_not_taken_over(world, plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    station.add_cluster("web", plane)
    config.write_text("clusters: [{name: web}]\n")
    theirs = f"RemoverRoleArn=arn:aws:iam::{ACCOUNT}:role/theirs"
    station.deploy_by_hand("cluster", "eks-steward-web", "ClusterName=web", theirs)
    before = station.cloudformation.stacks[ACCOUNT, REGION, "eks-steward-web"]

    assert "is not for this stack's roles or bus" in station.run_steps(config, expect=1)
    assert station.cloudformation.stacks[ACCOUNT, REGION, "eks-steward-web"] is before


@pytest.mark.slow
def test_another_installs_stacks_in_a_member_account_outlive_ours(world):
    plane = world.enter_context(closing(ControlPlane(login_cache="0s", infra=None)))
    station, config = Workstation(world), world.folder / "config.yaml"
    station.add_cluster("web", plane, PROD)
    config.write_text(f"clusters: [{{name: web, role: 'arn:aws:iam::{PROD}:role/eks-steward-{{function}}'}}]\n")
    theirs = f"RemoverRoleArn=arn:aws:iam::{PROD}:role/node-remover"
    station.deploy_by_hand("cluster", "their-access", "ClusterName=web", theirs, account=PROD)
    bus = f"EventBusArn=arn:aws:events:{REGION}:{ACCOUNT}:event-bus/default"
    station.deploy_by_hand("region", "their-rule", bus, account=PROD)
    stacks = station.cloudformation.stacks
    access = stacks[PROD, REGION, "their-access"]

    station.run_steps(config, f"--profile={PROD}=p{PROD}")
    station.run_steps(config, f"--profile={PROD}=p{PROD}", "--uninstall")

    assert {key[2] for key in stacks} == {"their-access", "their-rule"}
    assert stacks[PROD, REGION, "their-access"] is access


@pytest.mark.slow
def test_a_stack_that_was_taken_over_is_found_again_when_a_function_is_switched_on(world, plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    station.add_cluster("web", plane)
    config.write_text("clusters: [{name: web}]\n")
    remover = f"RemoverRoleArn=arn:aws:iam::{ACCOUNT}:role/eks-steward-RemoverRole"
    station.deploy_by_hand("cluster", "web-access", "ClusterName=web", remover)

    for option in ("--without", "--with"):
        station.run_steps(config, f"{option}=token-refresher")
        assert {key[2] for key in station.cloudformation.stacks} == {"eks-steward", "web-access"}
