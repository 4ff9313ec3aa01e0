"""AWS as an installer sees it: moto keeps whatever is created, and tests no rights. EKS's access entries, which moto
lacks, are ours, and open the lab's clusters."""

import json
import re
import threading
from typing import Any
from urllib.parse import unquote, urlsplit

import boto3
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.test import Client

from ..template import partition_of
from ..web import Request, Response, Server
from .eks import Eks

_MOTO = DomainDispatcherApplication(create_backend_app)


class Provisioning:
    """A caller's access key is the ID of its account."""

    def __init__(self, eks: Eks) -> None:
        self._eks = eks
        self._entries: dict[tuple[str, str], dict[str, Any]] = {}
        # By the function's ARN.
        self._logging: dict[str, Any] = {}
        self._one_at_a_time = threading.Lock()
        self.server = Server(self._handle)

    def client(self, service: str, account: str, region: str) -> Any:
        keys = {"aws_access_key_id": account, "aws_secret_access_key": "none"}
        return boto3.client(service, region, endpoint_url=self.server.url, **keys)

    def _handle(self, request: Request) -> Response:
        account, _, region, service = re.split("Credential=|/", request.headers["authorization"])[1:5]
        with self._one_at_a_time:
            if service == "eks":
                return self._access_entry(request, f"arn:{partition_of(region)}:eks:{region}:{account}:cluster/")
            headers = {**request.headers, "x-moto-account-id": account}
            reply = Client(_MOTO).open(request.path, method=request.method, headers=headers, data=request.body)
            body = reply.data
            if service in ("lambda", "sqs") and body.startswith(b"{"):
                body = json.dumps(self._as_aws_would(request, json.loads(body))).encode()
        kept = {name: value for name, value in reply.headers if name.lower() != "content-length"}
        return Response(reply.status_code, body, kept)

    def _as_aws_would(self, request: Request, reply: dict[str, Any]) -> dict[str, Any]:
        """moto forgets a function's LoggingConfig, and puts spaces into a queue's RedrivePolicy."""
        match reply:
            case {"FunctionArn": arn} if request.method == "POST" and request.path.rstrip("/").endswith("/functions"):
                self._logging[arn] = json.loads(request.body).get("LoggingConfig")
            case {"Configuration": {"FunctionArn": arn} as function}:
                function["LoggingConfig"] = self._logging.get(arn)
            case {"Attributes": {"RedrivePolicy": policy} as queue}:
                queue["RedrivePolicy"] = json.dumps(json.loads(policy), separators=(",", ":"))
        return reply

    def _access_entry(self, request: Request, prefix: str) -> Response:
        match request.method, [unquote(it) for it in urlsplit(request.path).path.strip("/").split("/")]:
            case "POST", ["clusters", name, "access-entries"] if prefix + name in self._eks.clusters:
                body = json.loads(request.body)
                role = body["principalArn"]
                self._eks.clusters[prefix + name].entries[role] = body["kubernetesGroups"]
                self._entries[prefix + name, role] = body | {
                    "accessEntryArn": f"{prefix.replace(':cluster/', ':access-entry/')}{name}/{role.split('/')[-1]}",
                    "clusterName": name,
                    "username": role,
                    "createdAt": 0,
                    "modifiedAt": 0,
                }
                return Response.json({"accessEntry": self._entries[prefix + name, role]})
            case "GET", ["clusters", name, "access-entries", role] if (prefix + name, role) in self._entries:
                return Response.json({"accessEntry": self._entries[prefix + name, role]})
        return Response.json({"__type": "ResourceNotFoundException", "message": f"no {request.path}"}, 404)
