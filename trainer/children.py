"""Starts the controller's helper processes."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping


def socket_pair() -> tuple[socket.socket, socket.socket]:
    # Packets arrive whole, so a sender that is killed cannot leave half a message.
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def spawn(
    module: str, environment: Mapping[str, str] | None = None
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Run `module` with a socket as its standard input; it is expected to exit when that closes."""
    ours, theirs = socket_pair()
    with theirs:
        process = subprocess.Popen(
            # -P: the user's folder may hold modules with the names of ours or of torch's.
            [sys.executable, "-P", "-m", module],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            env={**(environment or {}), **os.environ},
            # Ctrl-C is for the controller, which then ends its helpers in order.
            start_new_session=True,
        )
    return process, ours
