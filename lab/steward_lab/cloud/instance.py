"""One EC2 instance, as it really is."""

import secrets
from dataclasses import dataclass, field


def worker_tags(cluster: str) -> dict[str, str]:
    """The tag that EKS writes on a Node's instance, and the one that its launcher sets."""
    return {"aws:eks:cluster-name": cluster, f"kubernetes.io/cluster/{cluster}": "owned"}


@dataclass
class ScheduledEvent:
    code: str
    not_before: float
    # EC2 puts "[Completed]" or "[Canceled]" in front when it is over.
    description: str = "The instance is running on degraded hardware"


@dataclass
class Instance:
    account: str
    region: str
    launched: float
    id: str = field(default_factory=lambda: f"i-{secrets.token_hex(9)[:17]}")
    state: str = "running"
    # False until EC2's API lists the instance, and after the API has forgotten it.
    known: bool = True
    can_hibernate: bool = False
    # Or "disabled".
    auto_recovery: str = "default"
    # As in EKS Auto Mode: hidden from filtered calls unless they ask.
    managed: bool = False
    private_ip: str = ""
    name_tag: str = ""
    zone_letter: str = "a"
    tags: dict[str, str] = field(default_factory=dict)
    instance_type: str = "m7i.large"
    is_spot: bool = False
    # "disableApiStop" and "disableApiTermination", where they are set.
    protections: set[str] = field(default_factory=set)
    # When its kubelet fell silent, and which check is to fail: "instance", "system", "attachedEbs" or none.
    hung_at: float | None = None
    failing_check: str | None = None
    # A data volume can't complete I/O. The attached-EBS check fails, and the kubelet is unaffected.
    has_stalled_volume: bool = False
    scheduled: list[ScheduledEvent] = field(default_factory=list)
    # The API goes on giving an earlier state until this time.
    stale: tuple[str, float] = ("", 0)

    @property
    def zone(self) -> str:
        return self.region + self.zone_letter

    @property
    def provider_id(self) -> str:
        return f"aws:///{self.zone}/{self.id}"
