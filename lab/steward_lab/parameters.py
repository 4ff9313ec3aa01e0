"""The limits that CloudFormation puts on a parameter's value."""

import math
import re
from typing import Any

MAX_VALUE_BYTES = 4096


def read_parameter(key: str, declared: dict[str, Any], given: str | None) -> str | list[str]:
    """What a Ref to it gives. Raises ValueError for a value that CloudFormation would refuse."""
    if given is None and "Default" not in declared:
        raise ValueError(f"{key} must have a value")
    text = str(declared["Default"]) if given is None else given
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise ValueError(f"{key} is over {MAX_VALUE_BYTES} bytes")
    is_list = declared["Type"] == "CommaDelimitedList"
    items = [item.strip() for item in text.split(",")] if is_list else [text]
    for item in items:
        if broken := _broken_limit(declared, item):
            raise ValueError(f"{key} does not allow {item[:100]!r}: see its {broken}")
    return items if is_list else text


def _broken_limit(declared: dict[str, Any], text: str) -> str | None:
    holds = {
        "AllowedPattern": bool(re.fullmatch(declared.get("AllowedPattern", "(?s).*"), text, re.ASCII)),
        "AllowedValues": text in map(str, declared.get("AllowedValues", [text])),
        "MinLength": len(text) >= declared.get("MinLength", 0),
        "MaxLength": len(text) <= declared.get("MaxLength", math.inf),
    }
    if declared["Type"] == "Number":
        if not re.fullmatch(r"-?\d+(\.\d+)?", text):
            return "Type"
        holds["MinValue"] = float(text) >= declared.get("MinValue", -math.inf)
        holds["MaxValue"] = float(text) <= declared.get("MaxValue", math.inf)
    return next((limit for limit, is_met in holds.items() if not is_met), None)
