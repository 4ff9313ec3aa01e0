"""The lab's own Kubernetes client: plain JSON, as an administrator."""

import json
import ssl
from collections.abc import Iterator
from typing import Any

import urllib3

Object = dict[str, Any]

# Each resource's API group, and the namespace that the lab uses by default.
RESOURCES = {
    "configmaps": ("api/v1", "eks-steward"),
    "csinodes": ("apis/storage.k8s.io/v1", None),
    "daemonsets": ("apis/apps/v1", "default"),
    "deployments": ("apis/apps/v1", "default"),
    "endpointslices": ("apis/discovery.k8s.io/v1", "default"),
    "events": ("api/v1", "default"),
    "jobs": ("apis/batch/v1", "default"),
    "leases": ("apis/coordination.k8s.io/v1", "kube-node-lease"),
    "namespaces": ("api/v1", None),
    "nodes": ("api/v1", None),
    "persistentvolumeclaims": ("api/v1", "default"),
    "persistentvolumes": ("api/v1", None),
    "poddisruptionbudgets": ("apis/policy/v1", "default"),
    "pods": ("api/v1", "default"),
    "replicasets": ("apis/apps/v1", "default"),
    "rolebindings": ("apis/rbac.authorization.k8s.io/v1", "default"),
    "roles": ("apis/rbac.authorization.k8s.io/v1", "default"),
    "secrets": ("api/v1", "eks-steward"),
    "serviceaccounts": ("api/v1", "default"),
    "services": ("api/v1", "default"),
    "statefulsets": ("apis/apps/v1", "default"),
    "volumeattachments": ("apis/storage.k8s.io/v1", None),
}


class KubeError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Kube:
    def __init__(self, url: str, tls: ssl.SSLContext) -> None:
        self.url = url
        self._pool = urllib3.PoolManager(maxsize=64, ssl_context=tls, retries=False)

    def request(self, method: str, path: str, body: Any = None) -> Object:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body)
        reply = self._pool.request(method, self.url + path, body=data, headers={"content-type": kind})
        if reply.status >= 300:
            raise KubeError(reply.status, reply.data.decode())
        parsed: Object = json.loads(reply.data) if reply.data.startswith(b"{") else {}
        return parsed

    def path(self, resource: str, name: str = "", namespace: str | None = None) -> str:
        group, usual = RESOURCES[resource]
        return f"/{group}" + (f"/namespaces/{namespace or usual}" if usual else "") + f"/{resource}/{name}".rstrip("/")

    def get(self, resource: str, name: str, namespace: str | None = None) -> Object:
        """An empty object if there is none."""
        return self._unless_missing("GET", self.path(resource, name, namespace))

    def all(self, resource: str, namespace: str | None = None) -> list[Object]:
        items: list[Object] = self.request("GET", self.path(resource, namespace=namespace))["items"]
        return items

    def names(self, resource: str, namespace: str | None = None) -> list[str]:
        return [each["metadata"]["name"] for each in self.all(resource, namespace)]

    def create(self, resource: str, name: str, namespace: str | None = None, **fields: Any) -> Object:
        body = {**fields, "metadata": {"name": name, **fields.get("metadata", {})}}
        return self.request("POST", self.path(resource, namespace=namespace), body)

    def patch(self, resource: str, name: str, namespace: str | None = None, **fields: Any) -> Object:
        subresource = "/status" if "status" in fields else ""
        return self.request("PATCH", self.path(resource, name + subresource, namespace), fields)

    def delete(self, resource: str, name: str = "", namespace: str | None = None, **options: Any) -> None:
        """Without a name, all of them."""
        self._unless_missing("DELETE", self.path(resource, name, namespace), {"gracePeriodSeconds": 0, **options})

    def strip_finalizers(self, resource: str, name: str) -> None:
        self._unless_missing("PATCH", self.path(resource, name), {"metadata": {"finalizers": None}})

    def watch(self, resource: str) -> Iterator[Object]:
        # From the cache as it stands. Waiting for it to be current would take until the next change.
        url = f"{self.url}{self.path(resource)}?watch=1&resourceVersion=0"
        reply = self._pool.request("GET", url, preload_content=False)
        pending = b""
        for chunk in reply.read_chunked():
            *lines, pending = (pending + chunk).split(b"\n")
            yield from map(json.loads, lines)

    def _unless_missing(self, method: str, path: str, body: Any = None) -> Object:
        try:
            return self.request(method, path, body)
        except KubeError as error:
            if error.status != 404:
                raise
            return {}
