"""Runs a program on a network of its own, which has only loopback. It is for programs that listen on every address."""

import fcntl
import os
import socket
import struct
import sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def isolated(*command: str) -> list[str]:
    """Needs no root, where Linux allows user namespaces."""
    return ["unshare", "--map-root-user", "--net", sys.executable, "-P", __file__, *command]


def is_isolated() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.execv(sys.argv[1], sys.argv[1:])
