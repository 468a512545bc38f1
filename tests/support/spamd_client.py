"""Asking the daemon's spamd socket: with the real spamc, or with bytes of our own."""

import socket
import subprocess

from installation import TAG_ONLY
from servers.process import free_port, require


class SpamdClient:
    def __init__(self, site, tell=False, **settings):
        self.port = free_port()
        self.site = site.configure(
            **{
                "spamd": {"listen": f"inet:127.0.0.1:{self.port}", "tell": tell},
                "costs": TAG_ONLY,
                **settings,
            }
        )

    def spamc(self, raw, *options):
        """With -x, it fails where it would have fallen back on its input."""
        command = [
            require("spamc", root=False),
            "-F",
            "/dev/null",
            "-x",
            "-d",
            "127.0.0.1",
            "-p",
            str(self.port),
        ]
        return subprocess.run(
            [*command, "-s", "200000000", *options], input=raw, capture_output=True, timeout=120
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=120)

    def ask(self, request):
        with self.connect() as line:
            line.sendall(request)
            line.shutdown(socket.SHUT_WR)
            return line.makefile("rb").read()


def request(command, raw, *headers, version=b"1.5"):
    lines = [b"%b SPAMC/%b" % (command, version), *headers, b"Content-length: %d" % len(raw)]
    return b"\r\n".join(lines) + b"\r\n\r\n" + raw


def padded(raw, size):
    """With a body of about `size` more bytes, in which no two lines are alike."""
    return raw + b"".join(b"%075d\n" % number for number in range(size // 76))
