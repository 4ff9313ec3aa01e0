"""moto's EKS, with endpoints that lead to real API servers."""

import base64
import json
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from moto.eks.models import Cluster, eks_backends

from ..template import Template, partition_of
from ..web import Response
from .protocol import AwsCall


@dataclass
class EksCluster:
    name: str
    account: str
    region: str
    endpoint: str
    ca_pem: str
    status: str = "ACTIVE"
    tags: dict[str, str] = field(default_factory=dict)
    # Set for a local cluster on Outposts that wants tokens signed for its ID.
    outpost_id: str | None = None
    # Set instead for one with etcd instances of its own. It has an ID too, but wants tokens signed for its name.
    etcd_instance_type: str | None = None
    created: float = field(default_factory=time.time)
    # Access entries: the groups of each role.
    entries: dict[str, list[str]] = field(default_factory=dict)

    @property
    def arn(self) -> str:
        return f"arn:{partition_of(self.region)}:eks:{self.region}:{self.account}:cluster/{self.name}"


class Eks:
    def __init__(self) -> None:
        self.clusters: dict[str, EksCluster] = {}
        # moto's part of each description, by ARN. It never changes, and moto takes milliseconds to give it.
        self._from_moto: dict[str, dict[str, Any]] = {}

    def create(self, cluster: EksCluster) -> None:
        partition = partition_of(cluster.region)
        role = f"arn:{partition}:iam::{cluster.account}:role/eks"
        # Not through create_cluster, which takes a tenth of a second to check the role's partition.
        in_moto = Cluster(cluster.name, role, {}, cluster.account, cluster.region, partition)
        backend = eks_backends[cluster.account][cluster.region]
        backend.clusters[cluster.name] = in_moto
        backend.cluster_count += 1
        self.clusters[cluster.arn] = cluster

    def delete(self, cluster: EksCluster) -> None:
        eks_backends[cluster.account][cluster.region].delete_cluster(cluster.name)
        del self.clusters[cluster.arn]
        self._from_moto.pop(cluster.arn, None)

    def create_entries(self, template: Template) -> None:
        prefix = f"arn:{partition_of(template.region)}:eks:{template.region}:{template.account}:cluster/"
        for entry in template.resources("AWS::EKS::AccessEntry").values():
            self.clusters[prefix + entry["ClusterName"]].entries[entry["PrincipalArn"]] = entry["KubernetesGroups"]

    def handle(self, call: AwsCall) -> Response:
        if call.resource not in self._from_moto:
            reply = call.ask_moto()
            if call.resource not in self.clusters or not isinstance(reply.body, bytes):
                return reply
            self._from_moto[call.resource] = json.loads(reply.body)["cluster"]
        cluster = self.clusters[call.resource]
        described = self._from_moto[call.resource] | {"status": cluster.status, "tags": cluster.tags}
        ca = {"data": base64.b64encode(cluster.ca_pem.encode()).decode()}
        described |= {"endpoint": cluster.endpoint, "certificateAuthority": ca, "createdAt": cluster.created}
        if cluster.status == "CREATING":
            described |= {"endpoint": None, "certificateAuthority": None}
        if cluster.outpost_id or cluster.etcd_instance_type:
            sizes = {"controlPlaneInstanceType": "m5.large", "etcdInstanceType": cluster.etcd_instance_type}
            cluster_id = cluster.outpost_id or str(uuid.uuid5(uuid.NAMESPACE_URL, cluster.arn))
            described |= {"id": cluster_id, "outpostConfig": {"outpostArns": [], **sizes}}
        return Response.json({"cluster": described})
