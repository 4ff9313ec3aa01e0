"""Turns template.yaml into one that deploys the release's zips. It edits the text, since a parser drops comments."""

import re

from .. import tools

BUILT_FROM_SOURCE = r"""    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: \{ Binary: ([\w-]+) \}
    Properties:
"""
FROM_A_ZIP = r"""    Properties:
      CodeUri: functions/\1.zip
"""
ANY_ARCHITECTURE = r"""  Architecture:
    Description: .*
((?:    .*\n)*?)    AllowedValues: .*
"""
ONE_ARCHITECTURE = r"""  Architecture:
    Description: This release's zips are for x86_64. For arm64, build from the source.
\1    AllowedValues: [x86_64]
"""
EDITS = [
    ("Globals' CodeUri", r"    CodeUri: \.\n", "", 1),
    ("a function's Metadata", BUILT_FROM_SOURCE, FROM_A_ZIP, len(tools.FUNCTIONS)),
    ("the parameter Architecture", ANY_ARCHITECTURE, ONE_ARCHITECTURE, 1),
]


def derive(text: str) -> str:
    for what, pattern, replacement, expected in EDITS:
        text, found = re.subn(f"^{pattern}", replacement, text, flags=re.MULTILINE)
        if found != expected:
            raise SystemExit(
                f"lab: template.yaml has {what} in the known form {found} times, not {expected}; "
                f"add the new form to {__file__}"
            )
    return text
