"""Plays the system bus and systemd-logind for one kubelet, which then does its real graceful node shutdown.

SIGUSR1 is the power button. The process ends when the kubelet releases its lock, or has held it for too long."""

import array
import os
import select
import signal
import socket
import sys
from typing import Any

from jeepney import DBusAddress, HeaderFields, Parser, new_method_return, new_signal

# The shutdown grace period of EKS's image.
INHIBIT_SECONDS = 150
MANAGER = DBusAddress("/org/freedesktop/login1", interface="org.freedesktop.login1.Manager")


def authenticate(kubelet: socket.socket) -> None:
    replies = {b"\0AUTH": b"REJECTED EXTERNAL", b"AUTH": b"OK " + b"0" * 32, b"NEGOTIATE_UNIX_FD": b"AGREE_UNIX_FD"}
    for line in kubelet.makefile("rb", buffering=0):
        if line.startswith(b"BEGIN"):
            return
        kubelet.sendall(replies[line.split()[0]] + b"\r\n")


def send(kubelet: socket.socket, message: Any) -> None:
    files = array.array("i")
    socket.send_fds(kubelet, [message.serialise(serial=1, fds=files)], files)


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    kubelet, _ = socket.create_server(sys.argv[1], family=socket.AF_UNIX).accept()
    authenticate(kubelet)
    released, lock = os.pipe()
    replies: dict[str, tuple[str, tuple[Any, ...]]] = {
        "Hello": ("s", (":1.1",)),
        "Get": ("v", (("t", INHIBIT_SECONDS * 10**6),)),
        "Inhibit": ("h", (lock,)),
        "AddMatch": ("", ()),
    }
    parser, member = Parser(), ""
    # The kubelet subscribes to the signal last.
    while member != "AddMatch":
        for call in parser.feed(kubelet.recv(4096)):
            member = call.header.fields[HeaderFields.member]
            send(kubelet, new_method_return(call, replies[member][0] or None, replies[member][1]))
    os.close(lock)

    signal.sigwait([signal.SIGUSR1])
    send(kubelet, new_signal(MANAGER, "PrepareForShutdown", "b", (True,)))
    select.select([released], [], [], INHIBIT_SECONDS)


if __name__ == "__main__":
    main()
