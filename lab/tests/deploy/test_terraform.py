"""infra/terraform against the templates and `eks-steward parameters`. The provider is slow to start, so every module
that should plan is called from one root, and every one that should be refused from another."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest
import yaml

from steward_lab import tools
from steward_lab.cloud.eks import Eks
from steward_lab.cloud.provisioning import Provisioning
from steward_lab.terraform.drift import differences
from steward_lab.terraform.expected import transform
from steward_lab.terraform.tofu import Tofu, copy_release
from steward_lab.terraform.translation import translate
from steward_lab.world import ACCOUNT, REGION

from .terraform_cases import BUS, CASES, MODULES, NAME, ROLE, Case, variable_of

pytestmark = [pytest.mark.xdist_group("terraform"), pytest.mark.slow]

# What a template has no parameter for: its stack's name and region, its code and its tags. modules/account also does
# the work of region.yaml.
MODULE_ONLY = {
    ".": {"name", "functions_dir", "create_bus_policy", "tags"},
    "modules/account": {"event_bus_arn", "regions", "tags"},
    "modules/region": {"name", "regions", "tags"},
    "modules/cluster": {"region", "tags"},
}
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

EVERY_LIST = f"""\ufeff---
clusters:
  - {{name: a, role: ' arn:aws:iam::011122223333:role/steward-{{function}}', externalId: 007}}
  - {{name: b, role: 'arn:aws:iam::{ACCOUNT}:role/{{function}}'}}
  - &edge {{name: edge, region: eu-west-1, kubeconfigSecret: 'edge/{{function}}'}}
  - {{<<: *edge, name: theirs, role: '{ROLE}fixed'}}
  - {{name: k3s, kubeconfigSecret: 'arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:k3s'}}
  - {{tags: {{version: 1.30, spot: no}}}}
tokens:
  - clusters: [a]
    role: arn:aws:iam::011122223333:role/deployer
    to:
      - secretsManager: {{name: 'ci/eks-east/{{cluster}}', kmsKey: 1234abcd, region: eu-west-1}}
      - secretsManager: {{name: ci/eks-edge, kmsKey: alias/ours}}
      - secretsManager: {{name: theirs, role: 'arn:aws:iam::444455556666:role/writer', kmsKey: 5678abcd}}
      - kubernetes: {{}}
---
"""
CONFIGS = {
    "every_list": EVERY_LIST,
    "three_accounts": (tools.ROOT / "examples/three-accounts.yaml").read_text(),
    "fleet_as_value": yaml.safe_load((tools.ROOT / "examples/fleet.yaml").read_text()),
    "readers_as_value": yaml.safe_load((tools.ROOT / "examples/readers.yaml").read_text()),
}
CONFIG_PARAMETER = f"/eks-steward/{NAME}/config"
UNKNOWN = "${terraform_data.unknown.id}"
OWNS_BUS = {"create_bus_policy": True}
LATE_VALUES = {
    "late_external_id": {
        "config": {"clusters": [{"name": "a", "role": ROLE + "a", "externalId": UNKNOWN}]},
        **OWNS_BUS,
    },
    "sensitive_text": {"config": f"${{sensitive({json.dumps(CONFIGS['three_accounts'])})}}", **OWNS_BUS},
    "late_role": {"config": {"clusters": [{"name": "a", "role": ROLE + UNKNOWN}]}, **OWNS_BUS},
    "late_text": {"config": f"clusters: [{{name: {UNKNOWN}}}]"},
    "late_names": {
        "cluster_name": UNKNOWN,
        "alarm_topic_arn": UNKNOWN,
        "enable_notifications": True,
        "notification_topic": {"arn": UNKNOWN},
        "subnet_ids": [UNKNOWN],
        "security_group_ids": [UNKNOWN],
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
}


def replaced(path, old, new):
    text = path.read_text()
    assert old in text, f"{path.name} no longer has {old}"
    return text.replace(old, new, 1)


def root(folder, aws, calls, providers, **more):
    (folder / "root").mkdir()
    source = {"provider": {"aws": providers}, "resource": {"terraform_data": {"unknown": {}}}, "module": calls}
    (folder / "root/main.tf.json").write_text(json.dumps(source | more))
    return Tofu(folder / "root", aws.server.url)


def call(module=".", **variables):
    return {"source": f"../infra/terraform/{module}", **variables}


@pytest.fixture(scope="module")
def aws():
    aws = Provisioning(Eks())
    with closing(aws.server):
        yield aws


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
    calls["tagged"] = calls["everything"] | {"tags": {"team": "platform"}}
    home_bus = f"arn:aws:events:{REGION}:{ACCOUNT}:event-bus/default"
    calls["home_regions"] = call("modules/region", event_bus_arn=home_bus, regions=[REGION, "eu-west-1"])
    return root(folder, aws, calls, [{"region": REGION}, {"alias": "china", "region": "cn-north-1"}]).plan()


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
            boundary = {key: value for key, value in case.parameters.items() if key == "PermissionsBoundaryName"}
            templates[f"{name} forwarding"] = Case("region", {"EventBusArn": BUS} | boundary).expected()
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


def test_values_may_be_sensitive_or_unknown_until_apply(plan):
    assert all(len(plan.of_type(name, "aws_lambda_function")) == 2 for name in LATE_VALUES)
    [bus] = plan.of_type("late_external_id", "aws_cloudwatch_event_bus_policy")
    assert "999999999999" in bus["policy"]


def test_whatever_takes_tags_gets_them(plan):
    assert {json.dumps(it["tags"]) for _, it in plan.resources("tagged") if "tags" in it} == {'{"team": "platform"}'}


def test_the_bus_does_not_forward_to_itself(plan):
    assert [it["region"] for it in plan.of_type("home_regions", "aws_cloudwatch_event_rule")] == ["eu-west-1"]


def test_bad_input_is_refused_with_its_fix(aws, tmp_path):
    copy_release(tmp_path, dict.fromkeys(tools.FUNCTIONS, b"zip"))
    events = aws.client("events", ACCOUNT, "eu-north-1")
    events.put_permission(Action="events:PutEvents", Principal="444455556666", StatementId="theirs")
    given = {f"bad{n}": {"dry_run": True, "cluster_name": "prod"} | it for n, it in enumerate(REFUSED.values())}
    # Through variables, since a fault in a constant would end the run before the others are found.
    variables = {name: {"default": it} for name, it in given.items()}
    calls = {name: call(**{key: f"${{var.{name}.{key}}}" for key in it}) for name, it in given.items()}
    run = root(tmp_path, aws, calls, [{"region": "eu-north-1"}], variable=variables).run("plan", "-json", "-concise")
    errors = [it["detail"] for it in run.diagnostics() if it["severity"] == "error"]
    assert [it for it in REFUSED if not any(it in error for error in errors)] == [], "\n".join(errors)
