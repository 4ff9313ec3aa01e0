"""Child processes that see nothing of the user's credentials, and die with the lab."""

import ctypes
import os
import resource
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
# The kernel kills a child when the thread that started it ends, so all start from one that lasts.
_starter = ThreadPoolExecutor(max_workers=1)
_port_holders: list[socket.socket] = []

SEALED = {
    "AWS_ACCESS_KEY_ID": "none",
    "AWS_SECRET_ACCESS_KEY": "none",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "KUBECONFIG": os.devnull,
    "SAM_CLI_TELEMETRY": "0",
}


def hide_credentials() -> None:
    """Hides the user's AWS profile and kubeconfig from this process, and from the build tools that it starts."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    os.environ.update(SEALED, no_proxy=direct, NO_PROXY=direct)


def allow_many_files() -> None:
    """The lab holds both ends of each connection that it proxies, for hundreds of clusters."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Child:
    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        max_files: int | None = None,
    ) -> None:
        def prepare() -> None:
            _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            if max_files:
                resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))

        self.log = log
        with log.open("wb") as output:
            self.process = _starter.submit(
                subprocess.Popen,
                command,
                env={**SEALED, **(env or {})},
                cwd=cwd or log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=prepare,
            ).result()

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def must_be_alive(self) -> None:
        if not self.is_alive():
            raise RuntimeError(f"{self.log.stem} has exited:\n{self.log.read_text()[-3000:]}")

    def peak_mib(self) -> float:
        return peak_mib(self.process.pid)

    def open_files(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def interrupt(self) -> None:
        """As Ctrl-C does, for a program that must end children of its own."""
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.kill()

    def kill(self) -> None:
        if self.is_alive():
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def free_port() -> int:
    """A port on which nothing listens, and which Linux gives to no one else while this process lives.

    It stays bound, without listening. A server that names it and sets SO_REUSEADDR, as Go's and Rust's do, can use it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _port_holders.append(holder)
    return int(holder.getsockname()[1])


def wait_for(what: str, check: Callable[[], T | None], seconds: float = 90, every: float = 0.05) -> T:
    """Polls `check`, and returns its first truthy result. The timeout only ends a hang; it is no test of speed."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(every)
    return found
