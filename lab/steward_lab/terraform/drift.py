"""The differences between what a template and a module would create."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from ..cloud.iam import listed
from .translation import Resource

_JSON = {"assume_role_policy", "dashboard_body", "event_pattern", "input", "policy", "redrive_policy"}
# These say nothing of what is created, or nothing that a template could say.
_IGNORED = {"filename", "region", "source_code_hash", "tags_all"}
# The values that only repeat what AWS does when an argument is left out.
_DEFAULTS = {
    "actions_enabled": True,
    "content_based_deduplication": False,
    "delay_seconds": 0,
    "enabled": True,
    "event_bus_name": "default",
    "fifo_queue": False,
    "force_destroy": False,
    "force_detach_policies": False,
    "ipv6_allowed_for_dual_stack": False,
    "kms_data_key_reuse_period_seconds": 0,
    "log_format": "Text",
    "max_message_size": 262144,
    "max_session_duration": 3600,
    "message_retention_seconds": 345600,
    "package_type": "Zip",
    "path": "/",
    "publish": False,
    "qualifier": "$LATEST",
    "receive_wait_time_seconds": 0,
    "reserved_concurrent_executions": -1,
    "skip_destroy": False,
    "type": "STANDARD",
    "visibility_timeout_seconds": 30,
}
# Of a resource's arguments, those that distinguish it from others of its type.
_IDENTIFYING = ("alarm_name", "function_name", "role", "rule", "name", "principal_arn")


def differences(template: Iterable[Resource], module: Iterable[Resource]) -> list[str]:
    ours, theirs = facts(template), facts(module)
    lines = [f"{fact}, only in the template" for fact in ours - theirs]
    return sorted(lines + [f"{fact}, only in the module" for fact in theirs - ours])


def facts(resources: Iterable[Resource]) -> set[str]:
    """A line for each resource, each setting, and each action that a policy allows on a resource."""
    found = set()
    for kind, arguments in resources:
        subject = " ".join([kind, *(arguments[key] for key in _IDENTIFYING if arguments.get(key))])
        found.add(subject)
        for key, value in arguments.items():
            if key not in _IGNORED:
                found |= {f"{subject}: {fact}" for fact in _settings(key, value)}
    return found


def _settings(key: str, value: Any, within: str = "") -> Iterator[str]:
    if value is None or value == "" or (key in _DEFAULTS and value == _DEFAULTS[key]):
        return
    if key in _JSON:
        document = json.loads(value) if isinstance(value, str) else value
        parts = _grants(document) if "Statement" in document else [json.dumps(document, sort_keys=True)]
        yield from (f"{within}{key} = {part}" for part in parts)
    elif isinstance(value, list):
        yield from (fact for each in value for fact in _settings(key, each, within))
    elif isinstance(value, dict):
        yield from (fact for name, each in value.items() for fact in _settings(name, each, f"{within}{key}."))
    else:
        yield f"{within}{key} = {value}"


def _grants(policy: dict[str, Any]) -> Iterator[str]:
    for statement in policy["Statement"]:
        rest = {key: value for key, value in statement.items() if key not in ("Action", "Resource", "Sid")}
        if isinstance(principal := rest.get("Principal"), dict):
            # An account's ID stands for the ARN of its root.
            rest["Principal"] = {
                kind: sorted(re.sub(r"^arn:[\w-]+:iam::(\d+):root$", r"\1", it) for it in listed(names))
                for kind, names in principal.items()
            }
        for action, resource in product(listed(statement["Action"]), listed(statement.get("Resource", "itself"))):
            yield f"{action} on {resource} {json.dumps(rest, sort_keys=True)}"
