"""Which stacks the scripts of `eks-steward steps` take over or delete, and which they leave alone."""

import pytest
import yaml

from steward_lab.cloud.iam import Role
from steward_lab.world import ACCOUNT, REGION

from .workstation import MAIN, PROD, Workstation, names_in

pytestmark = pytest.mark.slow

IN_PROD = f"clusters: [{{name: web, role: 'arn:aws:iam::{PROD}:role/eks-steward-{{function}}'}}]\n"
BUS = f"EventBusArn=arn:aws:events:{REGION}:{ACCOUNT}:event-bus/default"


def role_arns(account, *names):
    return [
        f"{key}RoleArn=arn:aws:iam::{account}:role/{it}"
        for key, it in zip(["Remover", "Refresher"], names, strict=True)
    ]


def deploy_own_template(station, name, parameter, account):
    """A template that mentions eks-steward, and shares a parameter with one of ours."""
    template = {
        "Description": "Our baseline, which eks-steward needs",
        "Parameters": {parameter.split("=")[0]: {"Type": "String"}},
        "Resources": {"Topic": {"Type": "AWS::SNS::Topic", "Properties": {}}},
        "Outputs": {},
    }
    (station.folder / f"infra/cloudformation/{name}.yaml").write_text(yaml.dump(template))
    station.deploy_by_hand(name, name, parameter, account=account)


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


def test_a_stack_made_by_hand_is_upgraded_with_its_reader_and_a_failed_deploy_restores_the_config(world, plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    cluster, mine = station.add_cluster("web", plane), f"arn:aws:iam::{ACCOUNT}:role/mine"
    text = f"clusters: [{{name: web}}]\ntokens: [{{role: '{mine}'}}]\n"
    config.write_text(text)
    roles = {f"{it}RoleArn": f"arn:aws:iam::{ACCOUNT}:role/eks-steward-{it}Role" for it in ("Remover", "Refresher")}
    world.cloud.iam.roles[mine] = Role(trusts=[roles["RefresherRoleArn"]])
    pairs = [f"{key}={value}" for key, value in (roles | {"ClusterName": "web", "ReaderRoleArn": mine}).items()]
    station.deploy_by_hand("cluster", "web-access", *pairs)
    stacks = station.cloudformation.stacks

    for stacks[ACCOUNT, REGION, "web-access"].status in ("CREATE_COMPLETE", "ROLLBACK_COMPLETE"):
        station.run_steps(config)
        assert {key[2] for key in stacks} == {"eks-steward", "web-access"} and mine in cluster.entries

    config.write_text(f"# changed\n{text}")
    assert "its earlier config again" in station.run_steps(config, "--parameter=LogLevel=loud", expect=1)
    assert (
        world.client("ssm").get_parameter(Name=stacks[MAIN].parameters["ConfigParameter"])["Parameter"]["Value"] == text
    )


def test_an_untagged_stack_with_our_name_and_other_roles_is_not_taken_over(world, plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    station.add_cluster("web", plane)
    config.write_text("clusters: [{name: web}]\n")
    theirs = f"RemoverRoleArn=arn:aws:iam::{ACCOUNT}:role/theirs"
    station.deploy_by_hand("cluster", "eks-steward-web", "ClusterName=web", theirs)
    before = station.cloudformation.stacks[ACCOUNT, REGION, "eks-steward-web"]

    assert "is not for this stack's roles or bus" in station.run_steps(config, expect=1)
    assert station.cloudformation.stacks[ACCOUNT, REGION, "eks-steward-web"] is before


def test_another_installs_stacks_in_a_member_account_outlive_ours(world, bare_plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    station.add_cluster("web", bare_plane, PROD)
    config.write_text(IN_PROD)
    theirs = f"RemoverRoleArn=arn:aws:iam::{PROD}:role/node-remover"
    station.deploy_by_hand("cluster", "their-access", "ClusterName=web", theirs, account=PROD)
    station.deploy_by_hand("region", "their-rule", BUS, account=PROD)
    stacks = station.cloudformation.stacks
    access = stacks[PROD, REGION, "their-access"]

    station.run_steps(config, f"--profile={PROD}=p{PROD}")
    output = station.run_steps(config, f"--profile={PROD}=p{PROD}", "--uninstall")

    assert all(f"Keeping the stack {PROD}/{REGION}/their-{it}," in output for it in ("access", "rule"))
    assert {key[2] for key in stacks} == {"their-access", "their-rule"}
    assert stacks[PROD, REGION, "their-access"] is access


def test_a_stack_that_was_taken_over_is_found_again_when_a_function_is_switched_on(world, plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    station.add_cluster("web", plane)
    config.write_text("clusters: [{name: web}]\n")
    remover = f"RemoverRoleArn=arn:aws:iam::{ACCOUNT}:role/eks-steward-RemoverRole"
    station.deploy_by_hand("cluster", "web-access", "ClusterName=web", remover)

    for option in ("--without", "--with"):
        station.run_steps(config, f"{option}=token-refresher")
        assert {key[2] for key in station.cloudformation.stacks} == {"eks-steward", "web-access"}


def test_a_stack_made_by_hand_is_found_when_a_function_is_switched_off(world, plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    station.add_cluster("web", plane)
    config.write_text("clusters: [{name: web}]\n")
    arns = role_arns(ACCOUNT, "eks-steward-RemoverRole", "eks-steward-RefresherRole")
    station.deploy_by_hand("cluster", "web-access", "ClusterName=web", *arns)

    station.run_steps(config, "--without=token-refresher")

    assert {key[2] for key in station.cloudformation.stacks} == {"eks-steward", "web-access"}


def test_a_member_accounts_stack_that_was_given_arns_gains_a_function(world, bare_plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    cluster = station.add_cluster("web", bare_plane, PROD)
    config.write_text(IN_PROD.replace("eks-steward-", "ops-"))
    arns = role_arns(PROD, "ops-node-remover", "ops-token-refresher")
    station.deploy_by_hand("cluster", "web-access", "ClusterName=web", *arns, account=PROD)

    station.run_steps(config, f"--profile={PROD}=p{PROD}", "--with=node-healer")

    assert f"arn:aws:iam::{PROD}:role/ops-node-healer" in cluster.entries
    assert (PROD, REGION, "eks-steward-web") not in station.cloudformation.stacks


def test_only_our_own_templates_are_replaced_or_deleted(world, bare_plane):
    station, config = Workstation(world), world.folder / "config.yaml"
    station.add_cluster("web", bare_plane, PROD)
    config.write_text(IN_PROD)
    deploy_own_template(station, "baseline", BUS, PROD)
    deploy_own_template(station, "workers", "HookName=eks-steward-drain", PROD)
    for name in ("StackSet-hooks", "another-installs", "ours"):
        station.deploy_by_hand("drain-hook", name, f"AutoScalingGroupName={name}", account=PROD)
    stacks = station.cloudformation.stacks
    stacks[PROD, REGION, "another-installs"].tags["eks-steward/stack"] = f"{ACCOUNT}/{REGION}/another"
    theirs = {key: it for key, it in stacks.items() if key[2] != "ours"}

    station.run_steps(config, f"--profile={PROD}=p{PROD}", "--with=node-drainer")
    station.run_steps(config, f"--profile={PROD}=p{PROD}", "--uninstall")

    assert stacks == theirs
