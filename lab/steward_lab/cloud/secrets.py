"""moto's Secrets Manager, on the lab's clock and with the quota on versions."""

import json
from collections import defaultdict

from ..clock import Clock
from ..web import Response
from .protocol import AwsCall, AwsError

DAY = 86400


class Secrets:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        # AWS documents "about 100", and advises a pace that makes 144.
        self.max_versions = 150
        # When each version was made, by ARN and version ID.
        self.versions: dict[str, dict[str, float]] = defaultdict(dict)
        # moto takes milliseconds for a call, and every run describes every secret. So a description is kept, by its
        # ARN less the random suffix, until any other call names that secret.
        self._descriptions: dict[str, Response] = {}

    def handle(self, call: AwsCall) -> Response:
        secret = call.resource[: -len("-XXXXXX")]
        if call.action != "DescribeSecret":
            self._descriptions.pop(secret, None)
            return self._with_versions(call)
        reply = self._descriptions.get(secret) or call.ask_moto()
        if reply.status == 200:
            self._descriptions[secret] = reply
        return reply

    def _with_versions(self, call: AwsCall) -> Response:
        if call.action == "PutSecretValue":
            recent = [made for made in self.versions[call.resource].values() if made > self.clock.now() - DAY]
            if len(recent) >= self.max_versions:
                raise AwsError(400, "LimitExceededException", "You exceeded the maximum number of versions")
        reply = call.ask_moto()
        said = json.loads(reply.body) if reply.status == 200 and isinstance(reply.body, bytes) and reply.body else {}
        if "VersionId" not in said:
            return reply
        made = self.versions[said["ARN"]].setdefault(said["VersionId"], self.clock.now())
        return Response.json(said | {"CreatedDate": made})
