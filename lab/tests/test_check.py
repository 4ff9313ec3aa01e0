"""{"action":"check"} tells each fault from the others."""

import pytest
from helpers import AWS_SECRET, CHECK, causes

from steward_lab import tools
from steward_lab.processes import free_port


@pytest.fixture(params=tools.FUNCTIONS)
def function(request, stack, traffic):
    yield stack.functions[request.param]
    assert traffic.writes() == []


def fault(function):
    run = function.invoke(CHECK)
    assert run.reply["ok"] is False and not [line for line in run.logs if "_aws" in line]
    [cause] = causes(run)
    return cause, run.reason("failed")


def test_a_healthy_stack_passes_and_says_what_it_could_not_verify(function):
    run = function.invoke(CHECK)

    assert run.reply["ok"] and set(run.outcomes()) == {"ok", "not-verified"}
    write_only = {
        "node-remover": "sqs:ChangeMessageVisibility",
        "node-drainer": "autoscaling:CompleteLifecycleAction",
        "node-healer": "ec2:StopInstances",
    }
    assert run.outcomes(check=write_only.get(function.name, "secretsmanager:PutSecretValue")) == ["not-verified"]


def test_bad_config(function):
    function.env["CONFIG"] = "nodes: {stoped: fence}"

    cause, reason = fault(function)
    assert cause == "BadConfig" and "nodes.stoped: unknown key" in reason


def test_a_missing_iam_right(world, function):
    action = "secretsmanager:DescribeSecret" if function.name == "token-refresher" else "ec2:DescribeInstances"
    role = world.cloud.iam.roles[function.role]
    role.statements = [statement for statement in role.statements if action not in statement["Action"]]

    cause, reason = fault(function)
    assert cause == "MissingIamRight" and f"Allow {action}" in reason


def test_no_such_cluster(world, function, cluster):
    world.cloud.eks.delete(cluster)

    cause, reason = fault(function)
    assert cause == "NoSuchCluster" and "Check its name and region" in reason


def test_no_network_path(function, cluster):
    cluster.endpoint = f"https://127.0.0.1:{free_port()}"

    cause, reason = fault(function)
    assert cause == "NoNetworkPath" and "port 443" in reason


def test_an_unmapped_role(function, cluster):
    del cluster.entries[function.role]

    cause, reason = fault(function)
    assert cause == "LoginRefused" and f"rolearn: '{function.role}'" in reason
    assert f"--principal-arn {function.role} --kubernetes-groups eks-steward:{function.name}" in reason


def test_missing_rbac(function, cluster):
    cluster.entries[function.role] = []
    right = {"node-remover": "delete nodes", "node-drainer": "create pods/eviction", "node-healer": "list leases"}.get(
        function.name, "update secrets"
    )

    cause, reason = fault(function)
    assert cause == "MissingRbac" and f"may not {right}" in reason and f"infra/rbac/{function.name}.yaml" in reason


def test_an_unmapped_reader(stack, cluster):
    del cluster.entries[stack.reader_role]

    cause, reason = fault(stack.refresher)
    assert cause == "LoginRefused" and f"{stack.reader_role} --kubernetes-groups eks-steward:readers" in reason


def test_someone_elses_destination(world, refresher):
    world.client("secretsmanager").create_secret(Name=AWS_SECRET, SecretString="theirs")

    cause, reason = fault(refresher)
    assert cause == "NotOurs" and "Choose another name" in reason


def test_a_warm_process_checks_the_config_as_it_is_now(world, deploy):
    ssm, refresher = world.client("ssm"), deploy(ConfigParameter="/config").refresher
    for text, is_good in [("{}", True), ("nodes: 1", False), ("{}", True)]:
        ssm.put_parameter(Name="/config", Value=text, Type="String", Overwrite=True)
        assert refresher.invoke(CHECK).reply["ok"] is is_good


@pytest.mark.parametrize("service", ["SQS", "AUTO_SCALING"])
def test_no_path_to_a_service_that_only_takes_writes(stack, service):
    stack.drainer.env[f"AWS_ENDPOINT_URL_{service}"] = f"http://127.0.0.1:{free_port()}"

    assert fault(stack.drainer)[0] == "NoNetworkPath"


def test_tags_that_select_no_cluster(world, cluster):
    cause, reason = fault(world.deploy(config={"clusters": [{"tags": {"env": "stagng"}}]}).remover)
    assert cause == "NoSuchCluster" and "check its `tags`" in reason
