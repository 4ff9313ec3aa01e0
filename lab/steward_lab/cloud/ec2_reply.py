"""An instance in a DescribeInstances response: about as much as for a real EKS worker, which is seven kilobytes."""

from functools import cache
from typing import Any

from .protocol import xml

SECONDARY_ADDRESSES = 14


def _interface(number: int) -> dict[str, Any]:
    addresses = [
        {"privateIpAddress": f"10.0.{number}.{host}", "privateDnsName": f"ip-10-0-{number}-{host}.ec2.internal"}
        | {"primary": str(host == 0).lower()}
        for host in range(SECONDARY_ADDRESSES + 1)
    ]
    attachment = {"attachmentId": f"eni-attach-{number:017}", "deviceIndex": number, "status": "attached"}
    return {
        "networkInterfaceId": f"eni-{number:017}",
        "subnetId": "subnet-0123456789abcdef0",
        "vpcId": "vpc-0123456789abcdef0",
        "status": "in-use",
        "macAddress": "02:00:00:00:00:01",
        "groupSet": [{"groupId": "sg-0123456789abcdef0", "groupName": "eks-cluster-sg"}],
        "attachment": attachment | {"attachTime": "2026-01-01T00:00:00.000Z", "deleteOnTermination": "true"},
        "privateIpAddressesSet": addresses,
    }


@cache
def bulk() -> str:
    """The fields that no function reads."""
    volume = {"volumeId": "vol-0123456789abcdef0", "status": "attached", "attachTime": "2026-01-01T00:00:00.000Z"}
    return xml(
        {
            "imageId": "ami-0123456789abcdef0",
            "vpcId": "vpc-0123456789abcdef0",
            "subnetId": "subnet-0123456789abcdef0",
            "architecture": "x86_64",
            "monitoring": {"state": "disabled"},
            "blockDeviceMapping": [{"deviceName": f"/dev/xvd{letter}", "ebs": volume} for letter in "ab"],
            "iamInstanceProfile": {"arn": "arn:aws:iam::123456789012:instance-profile/eks-workers", "id": "AIPA"},
            "cpuOptions": {"coreCount": 2, "threadsPerCore": 2},
            "metadataOptions": {"state": "applied", "httpTokens": "required", "httpPutResponseHopLimit": 2},
            "networkInterfaceSet": [_interface(number) for number in range(2)],
        }
    )
