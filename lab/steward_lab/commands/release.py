"""Builds the binaries, and makes the release's folder and its tarball."""

import argparse

from .. import tools
from ..release.build import build


def main(*arguments: str) -> None:
    parser = argparse.ArgumentParser("cargo lab release", description=__doc__)
    parser.add_argument(
        "folder", nargs="?", default="target/dist", help="where to put them, from the checkout's root (%(default)s)"
    )
    release = build(tools.ROOT / parser.parse_args(arguments).folder)
    print(*release.outputs, sep="\n")
