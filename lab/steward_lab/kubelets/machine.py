"""One machine: a folder for its disk, and a tree of processes while it is on."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .. import tools
from ..cloud.instance import Instance
from ..cluster import objects
from ..cluster.machines import system_uuid
from ..processes import Child, free_port
from . import programs

GUEST = Path(__file__).with_name("guest")
CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{cni}", conf_dir = "/run/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
runtimes.runc = {{ runtime_type = "io.containerd.runc.v2", options = {{ BinaryName = "{runc}" }} }}
"""
# Its timers are the defaults. It manages no cgroups and no disk space, since those are the host's.
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "address": "127.0.0.1",
    "healthzPort": 0,
}
# As in EKS's image, from Kubernetes 1.34.
GRACEFUL_SHUTDOWN = {"shutdownGracePeriod": "150s", "shutdownGracePeriodCriticalPods": "30s"}


class Machine:
    def __init__(self, name: str, instance: Instance, folder: Path, kubeconfig: Path, is_graceful: bool) -> None:
        """It keeps its disk in `folder`, beside the `volumes` that all machines share."""
        self.name, self.instance, self.disk = name, instance, folder / instance.id
        self.disk.mkdir()
        root = programs.debian()
        config = CONTAINERD.format(image=programs.IMAGE, cni=root / "usr/lib/cni", runc=GUEST / "runc")
        (self.disk / "containerd.toml").write_text(config)
        own = {"providerID": instance.provider_id, "port": free_port(), **(GRACEFUL_SHUTDOWN if is_graceful else {})}
        (self.disk / "kubelet.json").write_text(json.dumps(KUBELET | own))
        self._env = {
            "PATH": f"{root}/usr/bin:{root}/usr/sbin:{tools.conda('kubernetes')}:/usr/bin:/bin",
            "LD_LIBRARY_PATH": f"{root}/usr/lib/x86_64-linux-gnu",
            "PYTHON": str(programs.python()),
            "IMAGE_FILE": str(root / "image.tar"),
            "KUBECONFIG": str(kubeconfig),
            "VOLUMES": str(folder / "volumes"),
            "CSI_DRIVER": objects.DRIVER,
            "INSTANCE_ID": instance.id,
            "SYSTEM_UUID": system_uuid(instance),
            "NODE_NAME": name,
            "NODE_IP": instance.private_ip,
            "NODE_LABELS": f"{objects.ZONE}={instance.zone}",
            "SHUTS_DOWN_GRACEFULLY": str(is_graceful),
        }
        # Pods use the host's network, which all machines share. Each has its own address there.
        subprocess.run(
            [programs.busybox(), "ip", "address", "replace", f"{instance.private_ip}/32", "dev", "lo"], check=True
        )
        self.boot()

    def boot(self) -> None:
        namespaces = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]
        self.child = Child([*namespaces, "/bin/sh", GUEST / "init.sh"], self.disk / "init.log", self._env)

    def cut_power(self) -> None:
        """Returns once every process has ended."""
        self._signal(signal.SIGKILL, "init.sh")
        with suppress(subprocess.TimeoutExpired):
            self.child.process.wait(10)
        self.child.kill()

    def kill_kubelet(self) -> None:
        """Its containers go on running."""
        self._signal(signal.SIGKILL, "kubelet.json")

    def freeze(self) -> None:
        """As if its kernel had hung."""
        self._signal(signal.SIGSTOP)

    def press_power_button(self) -> None:
        """The kubelet of a graceful machine ends its pods, and the machine then goes off."""
        self._signal(signal.SIGUSR1, "logind.py")

    def _signal(self, number: int, in_command: str = "") -> None:
        for pid in list(_descendants(self.child.process.pid)) if self.child.is_alive() else []:
            with suppress(ProcessLookupError, FileNotFoundError):
                if in_command in Path(f"/proc/{pid}/cmdline").read_text():
                    os.kill(pid, number)


def _descendants(parent: int) -> Iterator[int]:
    with suppress(ProcessLookupError, FileNotFoundError):
        for thread in os.listdir(f"/proc/{parent}/task"):
            for child in map(int, Path(f"/proc/{parent}/task/{thread}/children").read_text().split()):
                yield child
                yield from _descendants(child)
