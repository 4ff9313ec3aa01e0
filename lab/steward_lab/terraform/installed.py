"""Starts what an installer left in the lab's AWS, from nothing but what AWS's APIs return."""

import io
import json
import zipfile
from typing import Any

from moto.awslambda.models import lambda_backends

from ..cloud.events import Queue, Rule
from ..cloud.functions import Function
from ..cloud.iam import Role, listed
from ..cloud.provisioning import Provisioning
from ..world import ACCOUNT, REGION, World


def start_installed(world: World, aws: Provisioning) -> dict[str, Function]:
    """The functions, by their variable FUNCTION."""
    _load_roles(world, aws.client("iam", ACCOUNT, REGION))
    _load_queues(world, aws.client("sqs", ACCOUNT, REGION))
    _load_rules(world, aws.client("events", ACCOUNT, REGION))
    client = aws.client("lambda", ACCOUNT, REGION)
    functions = [_load_function(world, client, it) for it in client.list_functions()["Functions"]]
    return {function.name: function for function in functions}


def _load_roles(world: World, iam: Any) -> None:
    for role in iam.list_roles()["Roles"]:
        name = {"RoleName": role["RoleName"]}
        inline = iam.list_role_policies(**name)["PolicyNames"]
        documents = [iam.get_role_policy(**name, PolicyName=it)["PolicyDocument"] for it in inline]
        for attached in iam.list_attached_role_policies(**name)["AttachedPolicies"]:
            arn = attached["PolicyArn"]
            version = iam.get_policy(PolicyArn=arn)["Policy"]["DefaultVersionId"]
            documents.append(iam.get_policy_version(PolicyArn=arn, VersionId=version)["PolicyVersion"]["Document"])
        [trust] = role["AssumeRolePolicyDocument"]["Statement"]
        statements = [statement for document in documents for statement in document["Statement"]]
        world.cloud.iam.roles[role["Arn"]] = Role(statements, listed(trust["Principal"].get("AWS", [])))


def _load_queues(world: World, sqs: Any) -> None:
    for url in sqs.list_queues()["QueueUrls"]:
        queue = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        if "RedrivePolicy" in queue:
            properties = {key: json.loads(queue[key]) for key in ("VisibilityTimeout", "RedrivePolicy")}
            world.events.queues[queue["QueueArn"]] = Queue(queue["QueueArn"], properties, world.clock)


def _load_rules(world: World, events: Any) -> None:
    for rule in events.list_rules()["Rules"]:
        for target in events.list_targets_by_rule(Rule=rule["Name"])["Targets"]:
            if queue := world.events.queues.get(target["Arn"]):
                world.events.rules.append(Rule(ACCOUNT, REGION, json.loads(rule["EventPattern"]), queue.send))


def _load_function(world: World, client: Any, settings: dict[str, Any]) -> Function:
    name = settings["FunctionName"]
    for mapping in client.list_event_source_mappings(FunctionName=name)["EventSourceMappings"]:
        poller = {"Queue": mapping["EventSourceArn"], "BatchSize": mapping["BatchSize"]}
        settings = settings | {"Events": {"Queue": {"Properties": poller}}}
    binary = settings["Environment"]["Variables"]["FUNCTION"]
    function = world.cloud.create_function(binary, settings, REGION, world.folder)
    world.callback(function.stop)
    # From moto's memory, since the address that GetFunction gives for the code is AWS's own.
    with zipfile.ZipFile(io.BytesIO(lambda_backends[ACCOUNT][REGION].get_function(name).code_bytes)) as uploaded:
        uploaded.extractall(world.folder / name)
    function.command = [program := world.folder / name / settings["Handler"]]
    program.chmod(0o755)
    return function
