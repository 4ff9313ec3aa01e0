"""The RBAC of infra/rbac/optional, applied as an operator would."""

from contextlib import suppress

import yaml

from .. import tools
from ..processes import wait_for
from .control_plane import ControlPlane

OPTIONAL = tools.ROOT / "infra/rbac/optional"


def grant_optional_rights(plane: ControlPlane) -> None:
    """The files as shipped: for the Secret argocd/cluster-prod, tokens of argocd/manager, and the class local-nvme."""
    if not plane.kube.get("namespaces", "argocd"):
        plane.kube.create("namespaces", "argocd")
        plane.kube.create("serviceaccounts", "manager", "argocd")
        plane.kubectl("apply", "-f", OPTIONAL)
        _await_rights(plane, "argocd")
    plane.kube.delete("secrets", namespace="argocd")


def make_hub(plane: ControlPlane) -> None:
    """The namespace `hub`, with secrets.yaml edited as it advises for discovered clusters."""
    if not plane.kube.get("namespaces", "hub"):
        plane.kube.create("namespaces", "hub")
        role, binding = yaml.safe_load_all((OPTIONAL / "secrets.yaml").read_text())
        del role["rules"][0]["resourceNames"]
        name = role["metadata"]["name"]
        plane.kube.create("roles", name, "hub", rules=role["rules"])
        plane.kube.create("rolebindings", name, "hub", roleRef=binding["roleRef"], subjects=binding["subjects"])
        _await_rights(plane, "hub")
    plane.kube.delete("secrets", namespace="hub")


def _await_rights(plane: ControlPlane, namespace: str) -> None:
    def is_allowed() -> str | None:
        with suppress(RuntimeError):
            who = ["--as=anyone", "--as-group=eks-steward:token-refresher"]
            return plane.kubectl("auth", "can-i", "create", "secrets", f"--namespace={namespace}", *who)
        return None

    wait_for("the new rights to apply", is_allowed)
