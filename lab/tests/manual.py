"""Reads the manual, so that a test runs what a page says and not a copy of it."""

import re

from steward_lab import tools


def section(page, heading):
    """The text under a heading, up to the next one."""
    text = (tools.ROOT / page).read_text()
    [found] = re.findall(rf"^##+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", text, re.MULTILINE | re.DOTALL)
    return found


def code_blocks(page, heading):
    return re.findall(r"^```\w+\n(.*?)^```", section(page, heading), re.MULTILINE | re.DOTALL)
