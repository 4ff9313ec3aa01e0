"""Sets of parameters for the templates, and how each is given to a module."""

import json
from dataclasses import dataclass

import yaml

from steward_lab import tools
from steward_lab.terraform.expected import Expected
from steward_lab.terraform.tofu import Tofu
from steward_lab.terraform.translation import snake_case
from steward_lab.world import ACCOUNT, REGION

NAME = "steward"
MODULES = {
    "template": ".",
    "account": "modules/account",
    "region": "modules/region",
    "cluster": "modules/cluster",
    "drain-hook": "modules/cluster",
}
ROLES = {
    "RemoverRoleArn": "node-remover",
    "RefresherRoleArn": "token-refresher",
    "DrainerRoleArn": "node-drainer",
    "HealerRoleArn": "node-healer",
}
# The variables that are not just their parameter in snake case.
VARIABLES = dict.fromkeys(ROLES, "function_role_arns") | {
    "AutoScalingGroupName": "drain_hook_groups",
    "HookName": "drain_hook_name",
    "NotificationTopicArn": "notification_topic",
}
BUS = "arn:aws:events:eu-west-1:999999999999:event-bus/default"
KEY = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/1234abcd"
SECRET = f"arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:kubeconfigs/*"
TOPIC = f"arn:aws:sns:{REGION}:{ACCOUNT}:"
ROLE = "arn:aws:iam::999999999999:role/"
EVERY_ROLE = {key: ROLE + name for key, name in ROLES.items()}


def variable_of(parameter):
    return VARIABLES.get(parameter, snake_case(parameter))


@dataclass
class Case:
    template: str
    parameters: dict
    region: str = REGION

    @property
    def path(self):
        return tools.ROOT / ("" if self.template == "template" else "infra/cloudformation") / f"{self.template}.yaml"

    def expected(self, path=None):
        return Expected(path or self.path, NAME, ACCOUNT, self.region, self.parameters)

    def variables(self):
        declared = self.expected().source["Parameters"]
        variables = {
            "template": {"name": NAME},
            "account": {"role_name_prefix": NAME, "function_role_arns": {}, "event_bus_arn": BUS, "regions": []},
            "region": {"name": NAME, "regions": [self.region]},
            "drain-hook": {"cluster_name": "prod", "enable_node_remover": False, "enable_token_refresher": False},
        }.get(self.template, {})
        for key, value in self.parameters.items():
            if key in ROLES:
                value = variables.get("function_role_arns", {}) | {ROLES[key]: value}
            elif key in ("NotificationTopicArn", "AutoScalingGroupName"):
                value = {"arn": value}
            elif declared[key]["Type"] == "CommaDelimitedList":
                value = value.split(",")
            variables[variable_of(key)] = value
        if self.parameters.keys() & {"MemberAccounts", "OrganizationId"}:
            variables["create_bus_policy"] = True
        return variables


CASES = {
    "defaults": Case("template", {"ClusterName": "prod", "DryRun": "true"}),
    "everything": Case(
        "template",
        {
            "ClusterName": "prod",
            "DryRun": "false",
            "EnableNodeDrainer": "true",
            "EnableNodeHealer": "true",
            "AlarmTopicArn": TOPIC + "alarms",
            "EnableNotifications": "true",
            "NotificationTopicArn": TOPIC + "news",
            "ConfigParameter": "/team/config",
            "AccessRoleArns": f"{ROLE}a-*,{ROLE}b-*",
            "TokenRoleArns": f"{ROLE}deployer",
            "KubeconfigSecretArns": SECRET,
            "KmsKeyArns": KEY,
            "SecretNamePrefix": "team/",
            "MemberAccounts": "011122223333,999999999999",
            "OrganizationId": "o-a1b2c3d4e5",
            "PermissionsBoundaryArn": f"arn:aws:iam::{ACCOUNT}:policy/boundary",
            "RolePath": "/team/eks/",
            "SubnetIds": "subnet-1a,subnet-2b",
            "SecurityGroupIds": "sg-3c",
            "Architecture": "arm64",
            "MaxConcurrency": "7",
            "LogLevel": "debug",
            "LogRetentionDays": "90",
        },
    ),
    "drainer_alone": Case(
        "template",
        {
            "DryRun": "true",
            "ConfigParameter": "/config",
            "EnableNodeRemover": "false",
            "EnableTokenRefresher": "false",
            "EnableNodeDrainer": "true",
            "AlarmsByCluster": "false",
            "OrganizationId": "o-a1b2c3d4e5",
        },
    ),
    "no_config": Case(
        "template",
        {
            "ClusterName": "prod",
            "DryRun": "true",
            "CreateAccessEntries": "false",
            "EnableNodeDrainer": "true",
            "EnableNodeHealer": "true",
            "AlarmsByCluster": "true",
            "EnableNotifications": "true",
            "MemberAccounts": "999999999999",
        },
    ),
    "refresher_in_china": Case(
        "template", {"DryRun": "true", "ConfigParameter": "/config", "EnableNodeRemover": "false"}, "cn-north-1"
    ),
    "account_in_full": Case(
        "account",
        EVERY_ROLE
        | {
            "RoleNamePrefix": NAME,
            "ExternalId": "platform",
            "SecretNamePrefix": "team/",
            "KubeconfigSecretArns": SECRET,
            "KmsKeyArns": KEY,
            "PermissionsBoundaryName": "team/boundary",
            "RolePath": "/team/",
        },
    ),
    "account_for_nodes": Case("account", {"RoleNamePrefix": NAME, "RemoverRoleArn": ROLE + "remover"}),
    "account_for_tokens": Case("account", {"RoleNamePrefix": NAME, "RefresherRoleArn": ROLE + "refresher"}),
    "region": Case("region", {"EventBusArn": BUS}),
    "bounded_region": Case(
        "region", {"EventBusArn": BUS, "PermissionsBoundaryName": "team/boundary", "RolePath": "/team/"}
    ),
    "home_cluster": Case("cluster", {"ClusterName": "ci", **EVERY_ROLE, "ReaderRoleArn": ROLE + "reader"}),
    "member_cluster": Case("cluster", {"ClusterName": "ci"}),
    "other_member_cluster": Case(
        "cluster",
        {
            "ClusterName": "ci",
            "RoleNamePrefix": NAME,
            "RolePath": "/team/",
            "EnableNodeRemover": "false",
            "EnableTokenRefresher": "false",
            "EnableNodeDrainer": "true",
            "EnableNodeHealer": "true",
        },
    ),
    "hook": Case("drain-hook", {"AutoScalingGroupName": "workers"}),
    "named_hook": Case("drain-hook", {"AutoScalingGroupName": "workers", "HookName": "drain"}),
}

# What a template has no parameter for: its stack's name and region, its code and its tags. modules/account also does
# the work of region.yaml.
MODULE_ONLY = {
    ".": {"name", "functions_dir", "create_bus_policy", "tags"},
    "modules/account": {"event_bus_arn", "regions", "tags"},
    "modules/region": {"name", "regions", "tags"},
    "modules/cluster": {"region", "tags"},
}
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
OWNS_BUS = {"create_bus_policy": True}
TAGS = {"tags": {"team": "platform"}}


def root(folder, aws, calls, providers, **more):
    (folder / "root").mkdir()
    source = {"provider": {"aws": providers}, "resource": {"terraform_data": {"unknown": {}}}, "module": calls}
    (folder / "root/main.tf.json").write_text(json.dumps(source | more))
    return Tofu(folder / "root", aws.server.url)


def call(module=".", **variables):
    return {"source": f"../infra/terraform/{module}", **variables}
