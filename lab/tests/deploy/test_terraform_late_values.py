"""Every variable of infra/terraform, planned as sensitive and as unknown until apply."""

import json
import re
import shutil

import pytest

from steward_lab import tools
from steward_lab.terraform.tofu import copy_release
from steward_lab.world import REGION

from .terraform_cases import CASES, CONFIGS, MODULE_ONLY, OWNS_BUS, TAGS, call, root

pytestmark = [pytest.mark.xdist_group("terraform"), pytest.mark.slow]

SWITCHES = {"enable_node_remover", "enable_token_refresher", "enable_node_drainer", "enable_node_healer"}
# These, or their keys, say which resources there are, which no plan can do without.
DECIDE_RESOURCES = {
    ".": SWITCHES | {"enable_notifications", "create_access_entries", "create_bus_policy", "alarms_by_cluster"},
    "modules/account": {"regions", "function_role_arns"},
    "modules/region": {"regions"},
    "modules/cluster": SWITCHES | {"function_role_arns", "drain_hook_groups"},
}
# Between them, these give every variable of every module.
EVERY_VARIABLE = {
    "parameter": (
        ".",
        CASES["everything"].variables()
        | dict.fromkeys(DECIDE_RESOURCES["."], True)
        | {"functions_dir": "../functions", **TAGS},
    ),
    "text": (".", {"dry_run": True, "cluster_name": "prod", "config": CONFIGS["three_accounts"], **OWNS_BUS}),
    "object": (".", {"dry_run": True, "config": CONFIGS["fleet_as_value"], **OWNS_BUS}),
    "one_cluster": (".", CASES["no_config"].variables() | {"create_access_entries": True}),
    "account": ("modules/account", CASES["account_in_full"].variables() | {"regions": [REGION], **TAGS}),
    "region": ("modules/region", CASES["bounded_region"].variables() | TAGS),
    "given_roles": ("modules/cluster", CASES["home_cluster"].variables() | {"region": "eu-west-1", **TAGS}),
    "found_roles": ("modules/cluster", CASES["other_member_cluster"].variables()),
    "hook": ("modules/cluster", CASES["named_hook"].variables() | {"enable_node_remover": True}),
}


@pytest.fixture(scope="module")
def late_plan(aws, tmp_path_factory):
    """Each of EVERY_VARIABLE twice: with all its values sensitive, and behind `depends_on` with all unknown. What plans
    with all of them plans with fewer."""
    folder = tmp_path_factory.mktemp("late")
    copy_release(folder, dict.fromkeys(tools.FUNCTIONS, b"zip"))
    calls = {}
    for name, (module, variables) in EVERY_VARIABLE.items():
        secret = {key: f"${{sensitive({json.dumps(it)})}}" for key, it in variables.items()}
        late = {key: as_late_as_possible(module, key, it) for key, it in variables.items()}
        calls[f"sensitive_{name}"] = call(module, **secret)
        calls[f"unknown_{name}"] = call(module, **late, depends_on=["terraform_data.unknown"])
    return root(folder, aws, calls, [{"region": REGION}]).plan()


def unknown(value):
    # Of the value's type. A conditional or an interpolation would let the plan know that it is not null.
    return f"${{tolist([{json.dumps(value)}])[length(terraform_data.unknown.id)]}}"


def as_late_as_possible(module, variable, value):
    if variable not in DECIDE_RESOURCES[module]:
        return unknown(value)
    return {key: unknown(it) for key, it in value.items()} if isinstance(value, dict) else value


@pytest.mark.parametrize("name", EVERY_VARIABLE)
def test_every_value_may_be_sensitive_or_unknown_until_apply(late_plan, name):
    assert late_plan.addresses(f"unknown_{name}") == late_plan.addresses(f"sensitive_{name}")
    assert late_plan.resources(f"unknown_{name}")


@pytest.mark.parametrize("module", MODULE_ONLY)
def test_no_variable_escapes_that_and_the_readme_names_those_that_must_be_known(late_plan, module):
    given = {name: variables for name, (its, variables) in EVERY_VARIABLE.items() if its == module}
    declared = late_plan.module(f"unknown_{next(iter(given))}")["variables"]
    assert {key for variables in given.values() for key in variables} == declared.keys()

    table = (tools.ROOT / "infra/terraform/README.md").read_text().split("The plan must know")[1]
    row = table.split("| The main one |" if module == "." else f"| `{module}` |")[1].splitlines()[0]
    assert set(re.findall(r"`(\w+)`", row)) == DECIDE_RESOURCES[module]


def test_each_variable_that_must_be_known_stops_the_plan_if_it_is_not(aws, tmp_path):
    source, calls = copy_release(tmp_path, dict.fromkeys(tools.FUNCTIONS, b"zip")), {}
    for case, (module, variables) in EVERY_VARIABLE.items():
        for variable in DECIDE_RESOURCES[module] & variables.keys():
            # An error names a file and not a call, so each call gets a copy.
            name = f"{case}_{variable}"
            shutil.copytree(source, source.with_name(name))
            calls[name] = call(f"../{name}/{module}", **variables | {variable: unknown(variables[variable])})
    run = root(tmp_path, aws, calls, [{"region": REGION}]).run("plan", "-json", "-concise")

    errors = [it for it in run.diagnostics() if it["severity"] == "error"]
    assert {it["summary"] for it in errors} <= {"Invalid count argument", "Invalid for_each argument"}
    assert all("until apply" in it["detail"] for it in errors)
    stopped = {it["range"]["filename"].split("/")[2] for it in errors}
    for module, variables in DECIDE_RESOURCES.items():
        cases = [case for case, (its, _) in EVERY_VARIABLE.items() if its == module]
        assert {it for it in variables if any(f"{case}_{it}" in stopped for case in cases)} == variables


def test_a_role_that_is_unknown_until_apply_gets_its_access_entry(late_plan):
    assert 'aws_eks_access_entry.this["readers"]' in late_plan.addresses("unknown_given_roles")
    assert 'aws_eks_access_entry.this["readers"]' not in late_plan.addresses("unknown_found_roles")
