"""Runs the tests that need real kubelets, on a network of their own."""

import os
import sys

from .. import isolation, tools
from ..kubelets import programs


def main(*arguments: str) -> None:
    tools.prepare_functions()
    programs.install()
    options = arguments or ["--numprocesses=4"]
    command = isolation.isolated(sys.executable, "-m", "pytest", "kubelet_tests", *options)
    os.execvp(command[0], command)
