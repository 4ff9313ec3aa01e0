"""The wall clock of the cloud and the functions, which a test can move forward. Kubernetes keeps the real one."""

import time
from datetime import UTC, datetime
from pathlib import Path

from . import tools


class Clock:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "clock"
        self.offset = 0
        # Set it before a function starts, to put that unchanged binary on this clock. Its timeouts stay real.
        self.is_injected = False
        self.advance(0)

    def now(self) -> float:
        return time.time() + self.offset

    def advance(self, seconds: int) -> None:
        self.offset += seconds
        self._file.with_suffix(".new").write_text(f"+{self.offset}\n")
        self._file.with_suffix(".new").replace(self._file)

    def environment(self) -> dict[str, str]:
        if not self.is_injected:
            return {}
        return {
            "LD_PRELOAD": str(tools.conda("kubernetes").parent / "lib/faketime/libfaketimeMT.so.1"),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "DONT_FAKE_MONOTONIC": "1",
        }


def rfc3339(seconds: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=precision).replace("+00:00", "Z")
