"""The EBS driver's node plugin. A volume is a folder that every machine can reach, so nothing here stops a second
writer: only Kubernetes and eks-steward do."""

import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc

SOCKET = "/var/lib/kubelet/plugins_registry/ebs.sock"
messages = grpc.protos("csi.proto")


def publish(request: Any) -> Any:
    volume = Path(os.environ["VOLUMES"], request.volume_id)
    for folder in (volume, Path(request.target_path)):
        folder.mkdir(parents=True, exist_ok=True)
    if not volume.samefile(request.target_path):
        subprocess.run(["mount", "--bind", volume, request.target_path], check=True)
    return messages.Nothing()


def unpublish(request: Any) -> Any:
    # After a boot it is no longer mounted.
    subprocess.run(["umount", "--quiet", request.target_path], check=False)
    with suppress(FileNotFoundError):
        os.rmdir(request.target_path)
    return messages.Nothing()


def note_registration(request: Any) -> Any:
    """The real registrar exits on a failure, and is restarted. A kubelet that has adopted a Node fails the first."""
    if not request.plugin_registered:
        os._exit(1)
    return messages.Nothing()


def method(answer: Callable[[Any], Any], request_type: Any = messages.Nothing) -> Any:
    return grpc.unary_unary_rpc_method_handler(
        lambda request, _: answer(request), request_type.FromString, lambda reply: reply.SerializeToString()
    )


def main() -> None:
    plugin = messages.PluginInfo(
        type="CSIPlugin", name=os.environ["CSI_DRIVER"], endpoint=SOCKET, supported_versions=["1.0.0"]
    )
    services = {
        "pluginregistration.Registration": {
            "GetInfo": method(lambda _: plugin),
            "NotifyRegistrationStatus": method(note_registration, messages.Registration),
        },
        "csi.v1.Node": {
            "NodeGetInfo": method(lambda _: messages.NodeInfo(node_id=os.environ["INSTANCE_ID"])),
            "NodeGetCapabilities": method(lambda _: messages.Nothing()),
            "NodePublishVolume": method(publish, messages.Publish),
            "NodeUnpublishVolume": method(unpublish, messages.Unpublish),
        },
    }
    handlers = [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]
    server = grpc.server(ThreadPoolExecutor(), handlers)
    server.add_insecure_port(f"unix:{SOCKET}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
