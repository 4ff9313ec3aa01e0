"""What the real SAM CLI needs in order to deploy on loopback."""

import json
import time
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from . import tools
from .clock import rfc3339
from .cloud.protocol import Markup, xml
from .processes import SEALED
from .template import Template
from .web import Request, Response
from .world import ACCOUNT, REGION

# SAM keeps its bucket in a stack of this name.
BUCKET_STACK = "aws-sam-cli-managed-default"


def sam_environment(home: Path) -> dict[str, str]:
    # SAM would check online for a newer version of itself, unless it has done so recently.
    (home / ".aws-sam").mkdir(parents=True, exist_ok=True)
    (home / ".aws-sam/metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
    return SEALED | {"HOME": str(home)}


def _members(*items: Any) -> Markup:
    return Markup("".join(xml({"member": item}) for item in items))


class CloudFormation:
    """Keeps the parameters of stacks of template.yaml, as change sets leave them. It creates no resource."""

    def __init__(self) -> None:
        self.stacks: dict[str, dict[str, str]] = {}
        self._change_sets: dict[str, dict[str, str]] = {}
        self.updates = 0
        self._status = "CREATE_COMPLETE"

    def handle(self, request: Request) -> Response:
        if request.method == "HEAD":
            # S3 has every file already, so SAM uploads none.
            return Response()
        arguments = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        action = arguments["Action"]
        try:
            result = self._run_action(action, arguments["StackName"], arguments)
        except ValueError as error:
            refusal = {"Error": {"Code": "ValidationError", "Message": error}}
            return Response(400, xml({"ErrorResponse": refusal}).encode())
        return Response(200, xml({f"{action}Response": {f"{action}Result": result}}).encode())

    def _run_action(self, action: str, name: str, arguments: dict[str, str]) -> dict[str, Any]:
        match action:
            case "DescribeStacks":
                return {"Stacks": _members(self._describe(name))}
            case "GetTemplateSummary":
                return {"Parameters": _members(*({"ParameterKey": key} for key in self.stacks[name]))}
            case "CreateChangeSet":
                self._change_sets[name] = self._parameters(name, arguments)
                return {"Id": arguments["ChangeSetName"]}
            case "DescribeChangeSet":
                return {"Status": "CREATE_COMPLETE", "Changes": ""}
            case "ExecuteChangeSet":
                self._status = "UPDATE_COMPLETE" if name in self.stacks else "CREATE_COMPLETE"
                self.stacks[name] = self._change_sets.pop(name)
                self.updates += 1
                return {}
            case "DescribeStackEvents":
                names = dict.fromkeys(["StackName", "StackId", "LogicalResourceId", "PhysicalResourceId"], name)
                event = {"EventId": self.updates, "Timestamp": rfc3339(self.updates), "ResourceStatus": self._status}
                return {"StackEvents": _members(names | event | {"ResourceType": "AWS::CloudFormation::Stack"})}
        raise ValueError(f"the lab has no {action}")

    def _describe(self, name: str) -> dict[str, Any]:
        if name == BUCKET_STACK:
            return {
                "Tags": _members({"Key": "ManagedStackSource", "Value": "AwsSamCli"}),
                "Outputs": _members({"OutputKey": "SourceBucket", "OutputValue": "artifacts"}),
            }
        if name not in self.stacks:
            raise ValueError(f"Stack with id {name} does not exist")
        return {"StackName": name, "StackStatus": self._status}

    def _parameters(self, name: str, arguments: dict[str, str]) -> dict[str, str]:
        """A parameter with neither a value nor UsePreviousValue goes back to its default."""
        given = {}
        for field, key in arguments.items():
            if field.endswith(".ParameterKey"):
                member = field.removesuffix("ParameterKey")
                is_kept = arguments.get(f"{member}UsePreviousValue") == "true"
                given[key] = self.stacks[name][key] if is_kept else arguments[f"{member}ParameterValue"]
        declared = Template(tools.ROOT / "template.yaml", name, ACCOUNT, REGION, given).source["Parameters"]
        return {key: given.get(key, str(it.get("Default"))) for key, it in declared.items()}
