"""CloudFormation's API, as far as the SAM and AWS CLIs use it to deploy and delete a stack."""

import re
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from . import tools
from .clock import rfc3339
from .cloud.protocol import Markup, xml
from .template import Template
from .web import Request, Response
from .world import ACCOUNT

# SAM keeps its bucket in a stack of this name.
BUCKET_STACK = "aws-sam-cli-managed-default"
# A stack's account, region and name.
StackKey = tuple[str, str, str]


@dataclass
class DeployedStack:
    template: Template
    parameters: dict[str, str]
    tags: dict[str, str]
    status: str
    created: float
    # Closing it deletes the stack's resources.
    resources: ExitStack = field(default_factory=ExitStack)


def _members(*items: Any) -> Markup:
    return Markup("".join(xml({"member": item}) for item in items))


def _pairs(prefix: str, values: dict[str, str]) -> Markup:
    return _members(*({f"{prefix}Key": key, f"{prefix}Value": value} for key, value in values.items()))


class CloudFormation:
    def __init__(
        self,
        account_of_key: Callable[[str], str] = lambda _: ACCOUNT,
        create_resources: Callable[[DeployedStack], None] = lambda _: None,
    ) -> None:
        """By default every caller is in one account, and a stack is only its parameters."""
        self._account_of_key, self._create_resources = account_of_key, create_resources
        self.stacks: dict[StackKey, DeployedStack] = {}
        self._change_sets: dict[StackKey, DeployedStack] = {}
        self.updates = 0

    def handle(self, request: Request) -> Response:
        if request.method == "HEAD":
            # S3 has every file already, so SAM uploads none.
            return Response()
        access_key, _, region = re.split("Credential=|/", request.headers["authorization"])[1:4]
        arguments = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        action, key = arguments["Action"], (self._account_of_key(access_key), region, arguments.get("StackName", ""))
        try:
            result = self._run_action(action, key, arguments)
        except ValueError as error:
            refusal = {"Error": {"Code": "ValidationError", "Message": error}}
            return Response(400, xml({"ErrorResponse": refusal}).encode())
        return Response(200, xml({f"{action}Response": {f"{action}Result": result}}).encode())

    def _run_action(self, action: str, key: StackKey, arguments: dict[str, str]) -> dict[str, Any]:
        match action:
            case "DescribeStacks":
                keys = [key] if key[2] else [it for it in self.stacks if it[:2] == key[:2]]
                return {"Stacks": _members(*map(self._describe, keys))}
            case "GetTemplateSummary":
                return {"Parameters": _members(*({"ParameterKey": it} for it in self.stacks[key].parameters))}
            case "GetTemplate":
                # `sam delete` reads it to find the stack's files in S3, which has none here.
                return {"TemplateBody": "Resources: {}"}
            case "CreateChangeSet":
                self._change_sets[key] = self._plan(key, arguments)
                return {"Id": arguments["ChangeSetName"]}
            case "DescribeChangeSet" if self._changes_nothing(key):
                return {"Status": "FAILED", "StatusReason": "The submitted information didn't contain changes."}
            case "DescribeChangeSet":
                return {"Status": "CREATE_COMPLETE", "Changes": ""}
            case "ExecuteChangeSet":
                self._delete(key)
                self.stacks[key] = self._change_sets.pop(key)
                self._create_resources(self.stacks[key])
                self.updates += 1
                return {}
            case "DeleteStack":
                self._delete(key)
                return {}
            case "DescribeStackEvents":
                names = dict.fromkeys(["StackName", "StackId", "LogicalResourceId", "PhysicalResourceId"], key[2])
                status = (self.stacks.get(key) or self._change_sets[key]).status
                event = {"EventId": self.updates, "Timestamp": rfc3339(self.updates), "ResourceStatus": status}
                return {"StackEvents": _members(names | event | {"ResourceType": "AWS::CloudFormation::Stack"})}
        raise ValueError(f"the lab has no {action}")

    def _changes_nothing(self, key: StackKey) -> bool:
        """Whatever has become of the resources. The main stack's code is not here to compare, so it always changes."""
        old, new = self.stacks.get(key), self._change_sets[key]
        if not old or "Transform" in new.template.source:
            return False
        return (old.template.source, old.parameters, old.tags) == (new.template.source, new.parameters, new.tags)

    def _delete(self, key: StackKey) -> None:
        if stack := self.stacks.pop(key, None):
            stack.resources.close()

    def _describe(self, key: StackKey) -> dict[str, Any]:
        if key[2] == BUCKET_STACK:
            return {
                "Tags": _pairs("", {"ManagedStackSource": "AwsSamCli"}),
                "Outputs": _pairs("Output", {"SourceBucket": "artifacts"}),
            }
        if not (stack := self.stacks.get(key)):
            raise ValueError(f"Stack with id {key[2]} does not exist")
        return {
            "StackName": key[2],
            "StackStatus": stack.status,
            "CreationTime": rfc3339(stack.created),
            "Description": stack.template.source["Description"],
            "EnableTerminationProtection": "false",
            "Parameters": _pairs("Parameter", stack.parameters),
            "Outputs": _pairs("Output", stack.template.outputs()),
            "Tags": _pairs("", stack.tags),
        }

    def _plan(self, key: StackKey, arguments: dict[str, str]) -> DeployedStack:
        """A parameter with neither a value nor UsePreviousValue goes back to its default."""
        (account, region, name), old = key, self.stacks.get(key)
        if old and old.status == "ROLLBACK_COMPLETE":
            raise ValueError(f"Stack:{name} is in ROLLBACK_COMPLETE state and can not be updated.")
        given, tags = {}, {}
        for argument, value in arguments.items():
            member, _, attribute = argument.rpartition(".")
            if attribute == "ParameterKey":
                is_kept = arguments.get(f"{member}.UsePreviousValue") == "true"
                given[value] = old.parameters[value] if old and is_kept else arguments[f"{member}.ParameterValue"]
            elif member.startswith("Tags.") and attribute == "Key":
                tags[value] = arguments[f"{member}.Value"]
        with tempfile.TemporaryDirectory() as folder:
            # SAM sends only the address of its template in S3.
            path = Path(folder, "template.yaml") if "TemplateBody" in arguments else tools.ROOT / "template.yaml"
            if "TemplateBody" in arguments:
                path.write_text(arguments["TemplateBody"])
            template = Template(path, name, account, region, given)
        declared = template.source["Parameters"]
        parameters = {it: given.get(it, str(declared[it].get("Default"))) for it in declared}
        status, created = ("UPDATE_COMPLETE", old.created) if old else ("CREATE_COMPLETE", time.time())
        return DeployedStack(template, parameters, tags, status, created)
