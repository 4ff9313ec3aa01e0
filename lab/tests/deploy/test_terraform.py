"""infra/terraform against the templates and `eks-steward parameters`. The provider is slow to start, so many modules
are called from each of two roots: one with good values, and one with bad ones."""

import json
import shutil
import subprocess
from operator import itemgetter

import pytest

from steward_lab import tools
from steward_lab.terraform.drift import differences
from steward_lab.terraform.expected import transform
from steward_lab.terraform.tofu import copy_release
from steward_lab.terraform.translation import translate
from steward_lab.world import ACCOUNT, REGION

from .terraform_cases import (
    BUS,
    CASES,
    CONFIGS,
    MODULE_ONLY,
    MODULES,
    NAME,
    OWNS_BUS,
    ROLE,
    TAGS,
    Case,
    call,
    root,
    variable_of,
)

pytestmark = [pytest.mark.xdist_group("terraform"), pytest.mark.slow]

# Edits of one side: a text, its replacement, and a word of the difference that must then show.
TEMPLATE_EDITS = [
    ("Action: ec2:DescribeInstances,", "Action: ec2:DescribeVolumes,", "ec2:DescribeVolumes"),
    ("secret:${SecretNamePrefix}*", "secret:*", "secret:*"),
    ("ArnEquals:", "ArnLike:", "ArnLike"),
    ("Service: lambda.amazonaws.com", "Service: ec2.amazonaws.com", "ec2.amazonaws.com"),
    ("source: [aws.ec2]", "source: [aws.health]", "aws.health"),
    ("maxReceiveCount: 350", "maxReceiveCount: 351", "351"),
    ("BatchSize: 10", "BatchSize: 9", "batch_size = 9"),
    ("rate(5 minutes)", "rate(6 minutes)", "rate(6 minutes)"),
    ("MaximumRetryAttempts: 0", "MaximumRetryAttempts: 1", "maximum_retry_attempts = 1"),
    ("    MemorySize: 512\n", "    MemorySize: 512\n    Tracing: Active\n", "tracing_config"),
    ("        RUST_LOG:", "        NEW: text\n        RUST_LOG:", "variables.NEW"),
    ("Threshold: 270", "Threshold: 271", "threshold = 271"),
    ('"title": "Trouble"', '"title": "Woe"', "Woe"),
    ("\nResources:\n", "\nResources:\n  New: { Type: AWS::SNS::Topic, Properties: {} }\n", "AWS::SNS::Topic"),
]
MODULE_EDITS = [
    ("policies.tf", '["ec2:DescribeInstances"]', '["ec2:DescribeVolumes"]', "ec2:DescribeVolumes"),
    ("policies.tf", "secret:${local.secret_name_prefix}*", "secret:*", "secret:*"),
    ("queues.tf", "ArnEquals", "ArnLike", "ArnLike"),
    ("roles.tf", "lambda.amazonaws.com", "ec2.amazonaws.com", "ec2.amazonaws.com"),
    ("queues.tf", 'source = ["aws.ec2"]', 'source = ["aws.health"]', "aws.health"),
    ("queues.tf", "max_receives = 350", "max_receives = 351", "351"),
    ("queues.tf", "= 10\n", "= 9\n", "batch_size = 9"),
    ("main.tf", "rate(5 minutes)", "rate(6 minutes)", "rate(6 minutes)"),
    ("functions.tf", "memory_size = 512", "memory_size = 512\nreserved_concurrent_executions = 1", "reserved"),
    ("functions.tf", "{ FUNCTION = each.key }", '{ FUNCTION = each.key, NEW = "text" }', "variables.NEW"),
    ("alarms.tf", "= 270", "= 271", "threshold = 271"),
    ("dashboard.tf", '"Trouble"', '"Woe"', "Woe"),
    (
        "main.tf",
        "locals {",
        'resource "aws_sns_topic" "new" {}\nvariable "new" { default = 1 }\nlocals {',
        "aws_sns_topic",
    ),
]
UNKNOWN_MOUNT = 'arn = aws_sqs_queue.dead_letters[0].arn\nlocal_mount_path = "/mnt/a"'

CONFIG_PARAMETER = f"/eks-steward/{NAME}/config"
UNKNOWN = "${terraform_data.unknown.id}"
# Configs of which only a part is unknown until apply.
LATE_VALUES = {
    "late_external_id": {
        "config": {"clusters": [{"name": "a", "role": ROLE + "a", "externalId": UNKNOWN}]},
        **OWNS_BUS,
    },
    "late_role": {"config": {"clusters": [{"name": "a", "role": ROLE + UNKNOWN}]}, **OWNS_BUS},
}
SECRETS = f"arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:kubeconfigs/"
SELF_MANAGED = {
    "enable_node_drainer": True,
    "enable_node_healer": True,
    "config": {
        "clusters": [{"name": f"e{n}", "kubeconfigSecret": f"kubeconfigs/edge-{n}/{{function}}"} for n in range(16)]
    },
}
LONGEST_PATH = f"/{'p' * 510}/"
LONGEST = {
    "longest": CASES["everything"].variables()
    | {"name": "n" * 32, "cluster_name": "c" * 100, "config_parameter": "/" + "c" * 1010, "role_path": LONGEST_PATH},
    "longest_account": CASES["account_in_full"].variables()
    | {
        "role_name_prefix": "n" * 48,
        "external_id": "x" * 1224,
        "regions": [REGION],
        "function_role_arns": {"token-refresher": f"arn:aws-us-gov:iam::{ACCOUNT}:role{LONGEST_PATH}{'r' * 64}"},
    },
}
REFUSED = {
    "Give cluster_name, config or config_parameter": {"cluster_name": None},
    "not both": {"config": {}, "config_parameter": "/config"},
    "needs enable_node_remover": {"enable_node_healer": True, "enable_node_remover": False},
    "needs enable_notifications": {"notification_topic": {"arn": f"arn:aws:sns:{REGION}:{ACCOUNT}:news"}},
    "needs security_group_ids": {"subnet_ids": ["subnet-1a"]},
    "so that a leading zero stays": {"member_accounts": [11122223333]},
    "the text of a YAML mapping": {"config": "config.yaml"},
    "/nowhere/node-remover.zip is missing": {"functions_dir": "/nowhere"},
    "(version: 1.3)": {"config": {"clusters": [{"tags": {"version": 1.30}, "dryRun": True}]}},
    "(maintenanceLead: false, a list's item: 7)": {
        "config": {"drain": {"maintenanceLead": False}, "tokens": [{"clusters": [7]}]}
    },
    "null for role": {"config": {"clusters": [{"name": "a", "role": None}]}},
    "(kubeconfigSecret: 7)": {"config": "clusters: [{name: a, kubeconfigSecret: 007}]"},
    "config is 8193 bytes": {"config": "nodes: {}\n#" + "é" * 4091},
    "No prefix covers the secrets ci/a and eks-steward/": {
        "config": {"tokens": [{}, {"to": [{"secretsManager": {"name": "ci/a"}}]}]}
    },
    "would erase: theirs": {"member_accounts": ["999999999999"], **OWNS_BUS},
    "so choose create_bus_policy": {"member_accounts": ["999999999999"]},
    "The functions' managed policy has 6714 characters": SELF_MANAGED,
    "The inline policy of token-refresher has 1": {"token_role_arns": [f"{ROLE}deployer-{n}" for n in range(250)]},
    "The bus's policy has 1": {"member_accounts": [str(10**11 + n) for n in range(310)], **OWNS_BUS},
    "at most 16 subnet_ids": {"subnet_ids": [f"subnet-{n}" for n in range(17)], "security_group_ids": ["sg-1"]},
    "at most 5 security_group_ids": {"security_group_ids": [f"sg-{n}" for n in range(6)]},
    "at most 50 tags": {"tags": {"aws:owner": "me"}},
    "1011 characters": {"config_parameter": "/" + "c" * 1011},
    "512 characters that Secrets Manager": {"secret_name_prefix": "s" * 513},
    "role_path must begin and end with /": {"role_path": "/team"},
    "cluster_name must be one cluster's name": {"cluster_name": ["a", "b"]},
}
REFUSED_IN_ACCOUNT = {
    "The account's managed policy has": {"kubeconfig_secret_arns": [f"{SECRETS}{n}" for n in range(100)]},
    "1224 characters": {"external_id": "x" * 1225},
}


def replaced(path, old, new):
    text = path.read_text()
    assert old in text, f"{path.name} no longer has {old}"
    return text.replace(old, new, 1)


@pytest.fixture(scope="module")
def plan(aws, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    module = copy_release(folder, dict.fromkeys(tools.FUNCTIONS, b"zip"))
    edited = shutil.copytree(module, module.with_name("edited"))
    for file, old, new, _ in MODULE_EDITS:
        (edited / file).write_text(replaced(edited / file, old, new))
    # Its value is unknown until apply, so no comparison of values can show it.
    hidden = "dead_letter_config {\ntarget_arn = aws_sqs_queue.dead_letters[0].arn\n}\nenvironment {"
    hidden = 'dynamic "file_system_config" {\nfor_each = [1]\ncontent {\n' + UNKNOWN_MOUNT + "\n}\n}\n" + hidden
    (edited / "functions.tf").write_text(replaced(edited / "functions.tf", "environment {", hidden))

    calls = {name: call(MODULES[case.template], **case.variables()) for name, case in CASES.items()}
    calls["refresher_in_china"]["providers"] = {"aws": "aws.china"}
    calls["edited"] = call("../edited", **CASES["defaults"].variables())
    for name, config in CONFIGS.items():
        if isinstance(config, str):
            (folder / name).write_text(config)
            config = f'${{file("../{name}")}}'
        calls[name] = call(name=NAME, dry_run=True, config=config, create_bus_policy=name != "readers_as_value")
    calls |= {name: call(dry_run=True, **variables) for name, variables in LATE_VALUES.items()}
    calls["covered"] = call(dry_run=True, **SELF_MANAGED, kubeconfig_secret_arns=[SECRETS + "*"])
    calls["longest"] = call(**LONGEST["longest"], providers={"aws": "aws.longest"})
    calls["longest_account"] = call("modules/account", **LONGEST["longest_account"])
    calls["tagged"] = calls["everything"] | TAGS
    calls["nulls"] = calls["defaults"] | dict.fromkeys(["config", "config_parameter", "notification_topic"])
    home_bus = f"arn:aws:events:{REGION}:{ACCOUNT}:event-bus/default"
    calls["home_regions"] = call("modules/region", event_bus_arn=home_bus, regions=[REGION, "eu-west-1"])
    others = [{"alias": "china", "region": "cn-north-1"}, {"alias": "longest", "region": "ap-southeast-1"}]
    return root(folder, aws, calls, [{"region": REGION}, *others]).plan()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """What each case's template would create, and each config's, and each edited template."""
    templates = {name: case.expected() for name, case in CASES.items()}
    for name, config in CONFIGS.items():
        command = [tools.binaries()["eks-steward"], "parameters", "-", "--json", "--without=node-drainer,node-healer"]
        text = config if isinstance(config, str) else json.dumps(config)
        output = subprocess.check_output([*command, f"--account={ACCOUNT}", f"--region={REGION}"], input=text.encode())
        parameters = json.loads(output) | {"DryRun": "true", "ConfigParameter": CONFIG_PARAMETER}
        templates[name] = Case("template", parameters).expected()
    for old, new, word in TEMPLATE_EDITS:
        path = tmp_path_factory.mktemp("edited") / "template.yaml"
        path.write_text(replaced(CASES["defaults"].path, old, new))
        templates[word] = CASES["defaults"].expected(path)
    # modules/account has the role of region.yaml too, even with no regions.
    for name, case in CASES.items():
        if case.template == "account":
            shared = {key: it for key, it in case.parameters.items() if key in ("PermissionsBoundaryName", "RolePath")}
            templates[f"{name} forwarding"] = Case("region", {"EventBusArn": BUS} | shared).expected()
    transform(list(templates.values()))
    return {name: translate(template.created()) for name, template in templates.items()}


@pytest.mark.parametrize("name", CASES)
def test_the_module_creates_what_its_template_does(plan, expected, name):
    forwarding = [it for it in expected.get(f"{name} forwarding", []) if it[0].startswith("aws_iam")]
    assert not (found := differences(expected[name] + forwarding, plan.resources(name))), "\n".join(found)
    assert not plan.unknown_arguments(name)


@pytest.mark.parametrize("template", MODULES)
def test_the_cases_give_every_parameter_and_switch_every_condition_both_ways(template):
    cases = [case for case in CASES.values() if case.template == template]
    templates = [case.expected() for case in cases]
    # `config` stands for Config, and is compared below.
    assert {key for case in cases for key in case.parameters} == templates[0].source["Parameters"].keys() - {"Config"}
    for condition in templates[0].source.get("Conditions", {}):
        assert {it.resolve({"!Condition": condition}) for it in templates} == {True, False}, condition


def unmatched(parameters, variables, module):
    return {variable_of(key) for key in parameters} ^ (variables.keys() - MODULE_ONLY[module])


@pytest.mark.parametrize("module", MODULE_ONLY)
def test_each_parameter_is_a_variable_and_each_output_an_output(plan, module):
    sources = {name: case.expected().source for name, case in CASES.items() if MODULES[case.template] == module}
    written = plan.module(next(iter(sources)))
    assert not unmatched([key for it in sources.values() for key in it["Parameters"]], written["variables"], module)
    assert {variable_of(key) for it in sources.values() for key in it.get("Outputs", {})} <= written["outputs"].keys()


def test_every_resource_of_the_modules_is_in_some_case(plan):
    """Or one that the cases leave switched off would be compared with nothing."""
    planned = {
        (MODULES[CASES[name].template], it["type"], it["name"])
        for it in plan.source["resource_changes"]
        if (name := it.get("module_address", "").removeprefix("module.")) in CASES
    }
    written = {
        (MODULES[case.template], it["type"], it["name"])
        for name, case in CASES.items()
        for it in plan.module(name)["resources"]
        if it["mode"] == "managed"
    }
    assert written - planned == {(".", "aws_ssm_parameter", "config")}


@pytest.mark.parametrize("word", [edit[-1] for edit in TEMPLATE_EDITS])
def test_an_edit_of_the_template_alone_shows(plan, expected, word):
    found = differences(expected[word], plan.resources("defaults"))
    assert any(word in line and line.endswith("only in the template") for line in found), found


@pytest.mark.parametrize("word", [edit[-1] for edit in MODULE_EDITS])
def test_an_edit_of_the_module_alone_shows(plan, expected, word):
    found = differences(expected["defaults"], plan.resources("edited"))
    assert any(word in line and line.endswith("only in the module") for line in found), found


def test_an_argument_that_is_unknown_until_apply_shows(plan):
    assert plan.unknown_arguments("edited") == {"aws_lambda_function.target_arn", "aws_lambda_function.arn"}


def test_a_parameter_on_one_side_alone_shows(plan):
    parameters = CASES["defaults"].expected().source["Parameters"]
    assert unmatched([*parameters, "NewThing"], plan.module("defaults")["variables"], ".") == {"new_thing"}
    assert unmatched(parameters, plan.module("edited")["variables"], ".") == {"new"}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_gets_the_rights_that_the_command_lists_and_is_stored_as_given(plan, expected, name):
    others = [it for it in plan.resources(name) if it[0] != "aws_ssm_parameter"]
    assert not (found := differences(expected[name], others)), "\n".join(found)
    [stored] = plan.of_type(name, "aws_ssm_parameter")
    read = str if isinstance(CONFIGS[name], str) else json.loads
    assert (stored["name"], read(stored["insecure_value"])) == (CONFIG_PARAMETER, CONFIGS[name])


def test_a_part_of_the_config_may_be_unknown_until_apply(plan):
    assert all(len(plan.of_type(name, "aws_lambda_function")) == 2 for name in LATE_VALUES)
    [bus] = plan.of_type("late_external_id", "aws_cloudwatch_event_bus_policy")
    assert "999999999999" in bus["policy"]


def test_null_stands_for_a_variable_that_is_left_out(plan):
    assert plan.resources("nulls") == plan.resources("defaults")


def test_whatever_takes_tags_gets_them(plan):
    assert {json.dumps(it["tags"]) for _, it in plan.resources("tagged") if "tags" in it} == {'{"team": "platform"}'}


def test_the_bus_does_not_forward_to_itself(plan):
    rules, targets = (plan.of_type("home_regions", f"aws_cloudwatch_event_{it}") for it in ("rule", "target"))
    assert [it["region"] for it in rules if it["state"] != "DISABLED"] == ["eu-west-1"]
    assert [it["region"] for it in targets if ":event-bus/" in it["arn"]] == ["eu-west-1"]


def test_a_pattern_makes_the_policy_of_many_self_managed_clusters_fit(plan):
    [policy] = plan.of_type("covered", "aws_iam_policy")
    statements = json.loads(policy["policy"])["Statement"]
    assert [it["Resource"] for it in statements if it["Action"] == ["secretsmanager:GetSecretValue"]] == [
        [SECRETS + "*"]
    ]


def test_the_longest_values_fit_the_limits_on_names_trust_policies_and_variables(plan):
    def longest(kind, measure):
        return max(len(measure(it)) for name in LONGEST for it in plan.of_type(name, kind))

    assert longest("aws_iam_role", itemgetter("name")) <= 64
    assert longest("aws_iam_role", itemgetter("assume_role_policy")) <= 2048
    assert longest("aws_cloudwatch_event_rule", itemgetter("name")) <= 64
    assert longest("aws_sqs_queue", itemgetter("name")) <= 80
    assert longest("aws_lambda_function", itemgetter("function_name")) <= 64
    assert longest("aws_lambda_function", lambda it: json.dumps(it["environment"][0]["variables"])) <= 4096


def test_bad_input_is_refused_with_its_fix(aws, tmp_path):
    copy_release(tmp_path, dict.fromkeys(tools.FUNCTIONS, b"zip"))
    events = aws.client("events", ACCOUNT, "eu-north-1")
    events.put_permission(Action="events:PutEvents", Principal="444455556666", StatementId="theirs")
    given = {f"bad{n}": {"dry_run": True, "cluster_name": "prod"} | it for n, it in enumerate(REFUSED.values())}
    account = CASES["account_for_nodes"].variables()
    given |= {f"account{n}": account | it for n, it in enumerate(REFUSED_IN_ACCOUNT.values())}
    # Through variables, since a fault in a constant would end the run before the others are found.
    variables = {name: {"default": it} for name, it in given.items()}
    calls = {
        name: call(
            "." if name.startswith("bad") else "modules/account", **{key: f"${{var.{name}.{key}}}" for key in it}
        )
        for name, it in given.items()
    }
    run = root(tmp_path, aws, calls, [{"region": "eu-north-1"}], variable=variables).run("plan", "-json", "-concise")
    errors = [it["detail"] for it in run.diagnostics() if it["severity"] == "error"]
    missing = [it for it in REFUSED | REFUSED_IN_ACCOUNT if not any(it in error for error in errors)]
    assert missing == [], "\n".join(errors)
