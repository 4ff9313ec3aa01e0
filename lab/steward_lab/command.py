"""Runs the real `eks-steward` command against a world."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from . import tools
from .processes import SEALED
from .world import ACCOUNT, REGION, World

OPERATOR = f"arn:aws:iam::{ACCOUNT}:role/operator"
# Beyond the longest that the command waits for a function.
TIMEOUT_SECONDS = 180


def environment(world: World, role: str = OPERATOR) -> dict[str, str]:
    """The operator may do anything. Any other role has only the rights that `world.cloud.iam.roles` gives it."""
    return SEALED | {"AWS_REGION": REGION, "HOME": str(world.folder)} | world.cloud.environment(role)


def run(
    world: World,
    *arguments: str | Path,
    binary: Path | None = None,
    role: str = OPERATOR,
    env: Mapping[str, str | None] | None = None,
) -> subprocess.CompletedProcess[str]:
    """`env` adds variables, or with `None` takes them away."""
    variables = {**environment(world, role), **(env or {})}
    return subprocess.run(
        [binary or tools.binaries()["eks-steward"], *arguments],
        env={name: value for name, value in variables.items() if value is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
