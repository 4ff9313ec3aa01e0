"""The output of `eks-steward steps`, run by bash with the real AWS CLI, SAM CLI, jq and kubectl."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from helpers import LOAD_BALANCER_EXCLUSION, OUT_OF_SERVICE, UNAVAILABLE
from manual import code_blocks

from steward_lab import tools
from steward_lab.cluster import objects
from steward_lab.cluster.control_plane import ControlPlane
from steward_lab.processes import wait_for
from steward_lab.world import ACCOUNT, REGION

from .workstation import DEV, MAIN, PROD, Workstation, names_in

FLEET = tools.ROOT / "examples/three-accounts.yaml"
EUROPE = "eu-west-1"
WITH_ALL = "--with=node-drainer,node-healer"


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
    adopted = {"eks-steward/empty-node": "i-6"}
    kube.create("nodes", "adopted", metadata={"labels": adopted}, status={"nodeInfo": {"kubeletVersion": "v1.34.0"}})
    by_hand = {
        "fenced-by-hand": {"taints": theirs},
        "cordoned-by-hand": {"unschedulable": True, LOAD_BALANCER_EXCLUSION: "true"},
    }
    return {"fenced": {}, "drained": {}, "adopted": adopted} | by_hand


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
def test_the_documented_uninstall_of_one_cluster_can_be_finished_after_a_failure(world, bare_plane):
    station, before = Workstation(world), names_in(bare_plane)
    cluster = station.add_cluster("prod", bare_plane)
    bare_plane.kubectl("apply", "-k", tools.ROOT / "infra")
    station.shell("bash", "-c", "sam deploy --no-confirm-changeset --parameter-overrides ClusterName=prod DryRun=false")
    [commands] = code_blocks("docs/deploy.md", "Uninstall")
    endpoint, cluster.endpoint = cluster.endpoint, "https://127.0.0.1:9"

    assert f"run this again:\n{ACCOUNT}/{REGION}/prod" in station.shell("bash", "-c", commands, expect=1)
    assert station.cloudformation.stacks == {}
    cluster.endpoint = endpoint
    for_another = commands.replace("--cluster-name prod", "--cluster-name another")
    assert "was begun with another config" in station.shell("bash", "-c", for_another, expect=1)
    station.shell("bash", "-c", commands)

    assert names_in(bare_plane) == before and world.client("ssm").describe_parameters()["Parameters"] == []


@pytest.mark.slow
def test_what_a_destroyed_terraform_install_left_is_removed_once_that_is_confirmed(world, bare_plane):
    station, config, before = Workstation(world), world.folder / "config.yaml", names_in(bare_plane)
    cluster = station.add_cluster("prod", bare_plane)
    bare_plane.kubectl("apply", "-k", tools.ROOT / "infra")
    config.write_text("clusters: [{name: prod}]\n")
    stack = world.deploy("by-terraform", ClusterName=cluster.name)
    wait_for("the tokens", lambda: stack.refresher.invoke({}).error is None)
    secrets = world.client("secretsmanager")
    assert secrets.list_secrets()["SecretList"]
    world.cloud.functions.stacks.clear()

    refusal = station.run_steps(config, "--stack=by-terraform", "--uninstall", expect=1)
    assert "there is no stack" in refusal and names_in(bare_plane) > before
    station.shell("bash", "-c", refusal.splitlines()[-1])
    station.run_steps(config, "--stack=by-terraform", "--uninstall")

    assert names_in(bare_plane) == before and secrets.list_secrets()["SecretList"] == []
    assert world.client("ssm").describe_parameters()["Parameters"] == []


@pytest.mark.slow
def test_a_cluster_that_was_created_again_gets_its_access_entries_again(world, bare_plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    first = station.add_cluster("dev", bare_plane, env="dev")
    config.write_text("clusters: [{tags: {env: dev}}]\n")
    # EKS's times are printed in the local zone, and CloudFormation's in UTC.
    station.env["TZ"] = "JST-9"
    station.run_steps(config)
    entries = dict(first.entries)
    assert "Deleting" not in station.run_steps(config)
    world.cloud.eks.delete(first)
    second = station.add_cluster("dev", bare_plane, env="dev")

    station.run_steps(config)

    assert second.entries == entries != {}


@pytest.mark.slow
def test_two_stacks_publish_to_one_namespace_with_a_role_each(world, bare_plane):
    station, kube = Workstation(world), bare_plane.kube
    kube.create("namespaces", "argocd")
    kube.create("serviceaccounts", "manager", "argocd")
    station.add_cluster("hub", bare_plane)
    stacks = ["eks-steward", "second"]
    for stack in stacks:
        (world.folder / stack).write_text(f"""
            clusters: [{{name: hub}}]
            tokens:
              - serviceAccount: {{namespace: argocd, name: manager}}
                to: [{{kubernetes: {{namespace: argocd, name: of-{stack}}}}}]""")
        station.run_steps(world.folder / stack, f"--stack={stack}", "--without=node-remover")

    assert [it.refresher.invoke({}).outcomes() for it in world.stacks] == [["written"], ["written"]]

    station.run_steps(world.folder / "second", "--stack=second", "--uninstall")
    assert [it for it in names_in(bare_plane) if "second" in it] == []
