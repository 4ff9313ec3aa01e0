"""One AWS request, and its responses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from xml.sax.saxutils import escape

from ..template import partition_of
from ..web import Response


class Markup(str):
    """Text that is XML already."""


class AwsError(Exception):
    """Takes a status, a code and a message."""


@dataclass
class AwsCall:
    service: str
    action: str
    arguments: dict[str, Any]
    role: str
    region: str
    ask_moto: Callable[[], Response]

    @property
    def account(self) -> str:
        return self.role.split(":")[4]

    @property
    def right(self) -> str:
        return f"{self.service}:{self.action.removesuffix('Batch')}"

    @property
    def resource(self) -> str:
        prefix = f"arn:{partition_of(self.region)}:{self.service}:{self.region}:{self.account}:"
        match self.service, self.arguments:
            case "sts", {"RoleArn": str(arn)}:
                return arn
            case "ec2", {"InstanceId": id_} | {"InstanceId.1": id_, "Action": "StopInstances" | "TerminateInstances"}:
                return f"{prefix}instance/{id_}"
            case "eks", {"name": name}:
                return f"{prefix}cluster/{name}"
            case "secretsmanager", {"SecretId": str(name)} | {"Name": str(name)}:
                return name if name.startswith("arn:") else f"{prefix}secret:{name}-XXXXXX"
            case "ssm", {"Name": name}:
                return f"{prefix}parameter/{name.lstrip('/')}"
            case "sqs", {"QueueUrl": url}:
                return f"{prefix}{url.rsplit('/', 1)[1]}"
            case "events", {"Name": name} if self.action == "DescribeRule":
                return f"{prefix}rule/{name}"
            case "events", _ if self.action in ("DescribeEventBus", "PutEvents"):
                return f"{prefix}event-bus/default"
            case "autoscaling", {"AutoScalingGroupName": group}:
                return f"{prefix}autoScalingGroup:id:autoScalingGroupName/{group}"
        return "*"

    def xml(self, result: dict[str, Any]) -> Response:
        body = result if self.service == "ec2" else {f"{self.action}Result": result}
        return Response(200, xml({f"{self.action}Response": body}).encode())

    def error(self, status: int, code: str, message: str = "injected") -> Response:
        error = {"Error": {"Code": code, "Message": message}}
        if self.service == "ec2":
            return Response(status, xml({"Response": {"Errors": error}}).encode())
        if self.service in ("sts", "autoscaling"):
            return Response(status, xml({"ErrorResponse": error}).encode())
        return Response.json({"__type": code, "message": message}, status)


def xml(value: Any) -> str:
    if isinstance(value, Markup):
        return value
    if isinstance(value, dict):
        return "".join(f"<{name}>{xml(each)}</{name}>" for name, each in value.items())
    if isinstance(value, list):
        return "".join(xml({"item": each}) for each in value)
    return escape(str(value))
