"""A real etcd and kube-apiserver, with the RBAC of infra/; optionally the controller manager and scheduler too."""

import base64
import json
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import urllib3

from .. import tools
from ..processes import SEALED, Child, free_port, wait_for
from ..web import Request, Response, Server
from .certificates import Authority, Pair
from .client import Kube, KubeError, Object

# From a bearer token to the user's name and groups.
Authenticator = Callable[[str], tuple[str, list[str]] | None]

STANDALONE_FLAGS = {"leader-elect": "false", "secure-port": 0}
# With `short_timers`, how long a pod stays on an unreachable Node. Kubernetes' own default is 300.
TOLERATION_SECONDS = 18
SHORT_TIMERS: dict[str, dict[str, Any]] = {
    "kube-apiserver": {
        "default-not-ready-toleration-seconds": TOLERATION_SECONDS,
        "default-unreachable-toleration-seconds": TOLERATION_SECONDS,
    },
    "kube-controller-manager": {
        # Five of the simulated kubelets' heartbeats, so that a busy host doesn't look like a dead Node.
        "node-monitor-grace-period": "10s",
        "node-monitor-period": "1s",
        "node-eviction-rate": 10,
        "pvclaimbinder-sync-period": "1s",
    },
}
# It only shortens the set-up: a claim that misses its volume waits for this resync, by default 15 s.
QUICK_BINDING = {"kube-controller-manager": {"pvclaimbinder-sync-period": "1s"}}
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "userGroups": [f"eks-steward:{name}" for name in tools.FUNCTIONS]}],
}


class ControlPlane:
    def __init__(
        self,
        controllers: bool = False,
        login_cache: str = "2m",
        short_timers: bool = False,
        flags: dict[str, dict[str, Any]] | None = None,
        infra: Path | None = tools.ROOT / "infra",
    ) -> None:
        """`flags` are more flags for each program, by its name. `infra` is the kustomization that it starts with."""
        self._timers = SHORT_TIMERS if short_timers else {}
        self._flags = flags or {}
        self._temporary = tempfile.TemporaryDirectory(prefix="eks-steward-")
        self.folder = Path(self._temporary.name)
        self.authority = Authority(self.folder)
        self.authenticators: list[Authenticator] = []
        # The cluster at whose address each token was last shown. One API server can play many clusters.
        self.shown_to: dict[str, str] = {}
        self._children: list[Child] = []
        self._webhook = Server(self._review_token, self.authority.server_context())
        port = free_port()
        self.url = f"https://127.0.0.1:{port}"
        admin = self.authority.issue("CN=admin,O=system:masters")
        self.kube = Kube(self.url, self.authority.client_context(admin))
        self.admin_kubeconfig = self._write("admin.kubeconfig", self.kubeconfig(admin))

        self._start_api_server(port, controllers, login_cache)
        wait_for("the API server", self._is_ready, seconds=180, every=0.2)
        if controllers:
            self.start_controller_manager("*")
            self.start_scheduler()
            wait_for("the controllers", lambda: self.kube.get("serviceaccounts", "default"))
        else:
            self._fill_view_role()
        if infra:
            self.kubectl("apply", "-k", infra)

    def _fill_view_role(self) -> None:
        """The built-in role `view` is empty until the controller manager fills it."""
        roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
        rules = self.kube.request("GET", f"{roles}/system:aggregate-to-view")["rules"]
        self.kube.request("PATCH", f"{roles}/view", {"rules": rules})

    def start_controller_manager(self, controllers: str) -> None:
        self._start(
            "kube-controller-manager",
            {"kubeconfig": self.admin_kubeconfig, "controllers": controllers, **STANDALONE_FLAGS},
        )

    def start_scheduler(self) -> None:
        self._start("kube-scheduler", {"kubeconfig": self.admin_kubeconfig, **STANDALONE_FLAGS})

    def _start_api_server(self, port: int, controllers: bool, login_cache: str) -> None:
        store, peer = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        urls = {"listen-client-urls": store, "advertise-client-urls": store, "listen-peer-urls": peer}
        self._start("etcd", urls | {"initial-advertise-peer-urls": peer, "initial-cluster": f"default={peer}"})
        webhook = self._write("webhook.kubeconfig", self.kubeconfig(None, self._webhook.url))
        flags = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.0.0.0/24",
            "tls-cert-file": self.authority.loopback.certificate,
            "tls-private-key-file": self.authority.loopback.key,
            "client-ca-file": self.authority.own.certificate,
            "authorization-mode": "RBAC",
            "authentication-token-webhook-config-file": webhook,
            "authentication-token-webhook-version": "v1",
            "authentication-token-webhook-cache-ttl": login_cache,
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self.authority.loopback.key,
            "service-account-signing-key-file": self.authority.loopback.key,
            "service-account-max-token-expiration": "24h",
            "audit-policy-file": self._write("audit-policy.json", json.dumps(AUDIT_POLICY)),
            "audit-log-path": self.folder / "audit.jsonl",
        }
        if not controllers:
            # Each of these leaves work for a controller.
            flags["disable-admission-plugins"] = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"
        self._start("kube-apiserver", flags)

    def _start(self, program: str, flags: dict[str, Any]) -> None:
        flags = flags | self._timers.get(program, {}) | self._flags.get(program, {})
        command = [str(tools.conda("kubernetes") / program), *(f"--{name}={value}" for name, value in flags.items())]
        self._children.append(Child(command, self.folder / f"{program}.log"))

    def _write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def _is_ready(self) -> bool:
        for child in self._children:
            child.must_be_alive()
        with suppress(KubeError, urllib3.exceptions.HTTPError):
            self.kube.request("GET", "/readyz")
            return bool(self.kube.get("namespaces", "kube-node-lease") and self.kube.get("namespaces", "default"))
        return False

    def _review_token(self, request: Request) -> Response:
        review = json.loads(request.body)
        user = next(filter(None, (each(review["spec"]["token"]) for each in self.authenticators)), None)
        status = {"authenticated": True, "user": {"username": user[0], "groups": user[1]}} if user else {}
        return Response.json(review | {"status": status})

    def kubeconfig(self, user: Pair | None, url: str | None = None) -> str:
        def inline(path: Path) -> str:
            return base64.b64encode(path.read_bytes()).decode()

        keys = (
            {"client-certificate-data": inline(user.certificate), "client-key-data": inline(user.key)} if user else {}
        )
        server = {"server": url or self.url, "certificate-authority-data": inline(self.authority.own.certificate)}
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "lab", "cluster": server}],
                "users": [{"name": "lab", "user": keys}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
                "current-context": "lab",
            }
        )

    def kubectl(self, *arguments: str | Path, kubeconfig: Path | None = None) -> str:
        env = SEALED | {"KUBECONFIG": str(kubeconfig or self.admin_kubeconfig), "HOME": str(self.folder)}
        command = [tools.conda("kubernetes") / "kubectl", *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
        if done.returncode:
            raise RuntimeError(f"kubectl failed: {done.stderr}")
        return done.stdout

    def whoami(self, files: dict[str, str]) -> str:
        """Logs kubectl in with the file `kubeconfig` among these, as a pod that mounts them would."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for name, text in files.items():
            (folder / name).write_text(text)
        return self.kubectl(
            "auth", "whoami", "-o=jsonpath={.status.userInfo.username}", kubeconfig=folder / "kubeconfig"
        )

    def audit(self) -> list[Object]:
        """Every request that a function has made, as the API server understood it."""
        log = self.folder / "audit.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def close(self) -> None:
        for child in reversed(self._children):
            child.kill()
        self._webhook.close()
        self._temporary.cleanup()
