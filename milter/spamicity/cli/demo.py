"""Train on sample mail, start the real daemon, and watch it pass, tag, hold, explain and release.

It all happens in a scratch folder, with settings of its own.

examples:
  spamicity demo
"""

import json
import socket
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session

from spamicity.admin.layout import DATA
from spamicity.protocols.milter_client import connect, submit
from spamicity.settings.values import SocketAddress
from spamicity.util.errors import SpamicityError

FIXTURES = DATA / "fixtures"
SETTINGS = """\
state_dir: state
milter: {{listen: "inet:127.0.0.1:{milter_port}"}}
release: {{smtp: "127.0.0.1:{mailbox_port}"}}
stages: {{tag_after: 5, quarantine_after: 20}}  # A real site waits for more than these few lessons.
"""
_START_TIMEOUT = 60


def configure(parser: ArgumentParser) -> None:
    """It has no options."""


def run(args: Namespace) -> None:
    milter_port, mailbox_port = _find_free_ports()
    with (
        TemporaryDirectory(prefix="spamicity-demo-") as folder,
        _run_release_listener(mailbox_port) as delivered,
    ):
        config = Path(folder, "spamicity.yaml")
        config.write_text(SETTINGS.format(milter_port=milter_port, mailbox_port=mailbox_port))
        spamicity = [sys.executable, "-m", "spamicity", "-c", str(config)]

        _print_heading("Learn from sample mail in seven languages")
        _show(spamicity, "train", "--ham", "ham.mbox", "--spam", "spam.mbox")
        _print_heading("Start the daemon, and hand it unseen mail as an MTA would")
        with _run_daemon(spamicity, milter_port, Path(folder, "log")):
            for name, expected in ("ham", "pass"), ("spam", "tag"), ("sure-spam", "quarantine"):
                _send(milter_port, name, expected)
        _print_heading("Explain a verdict")
        _show(spamicity, "explain", "--top", "8", "unseen/sure-spam.eml")
        _print_heading("Suppose that its recipient wanted it: release it")
        _show(spamicity, "quarantine", "list")
        held = json.loads(_run_command(spamicity, "quarantine", "list", "--json"))
        _show(spamicity, "quarantine", "release", held["id"])
        print(f"The mailbox received: {'; '.join(delivered)}")
        _print_heading("The release was also a lesson")
        _show(spamicity, "score", "unseen/sure-spam.eml")
        _show(spamicity, "status")


def _send(port: int, name: str, expected: str) -> None:
    raw = (FIXTURES / "unseen" / f"{name}.eml").read_bytes()
    with connect(SocketAddress(f"127.0.0.1:{port}"), _START_TIMEOUT) as stream:
        reply = submit(stream, raw, name.upper(), "sender@example.org", "reader@example.com")
    action = "quarantine" if reply.is_discarded else "tag" if "X-Spam-Flag" in reply.headers else "pass"
    print(f"unseen/{name}.eml: {action}")
    for header, value in reply.headers.items():
        print(f"    {header}: {value}")
    if action != expected:
        raise SpamicityError(f"the demo expected {expected} for {name}.eml")


def _print_heading(text: str) -> None:
    print(f"\n== {text}")


def _show(spamicity: list[str], *words: str) -> None:
    print("$ spamicity", *words)
    print(_run_command(spamicity, *words), end="", flush=True)


def _run_command(spamicity: list[str], *words: str) -> str:
    done = subprocess.run([*spamicity, *words], cwd=FIXTURES, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SpamicityError(f"`{words[0]}` failed: {done.stderr}")
    return done.stdout


def _find_free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


@contextmanager
def _run_daemon(spamicity: list[str], port: int, log: Path) -> Iterator[None]:
    with log.open("wb") as log_file, subprocess.Popen([*spamicity, "serve"], stderr=log_file) as daemon:
        try:
            deadline = time.monotonic() + _START_TIMEOUT
            while "is ready" not in log.read_text():
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise SpamicityError(f"the daemon did not start on port {port}: {log.read_text()}")
                time.sleep(0.02)
            yield
        finally:
            daemon.terminate()
    print(f"Its log:\n{log.read_text()}", end="")


@contextmanager
def _run_release_listener(port: int) -> Iterator[list[str]]:
    """Stand in for the MTA's release listener, and yield a list that describes what it receives."""
    delivered: list[str] = []

    class Handler:
        async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
            delivered.append(f"{len(envelope.content or b'')} bytes for {', '.join(envelope.rcpt_tos)}")
            return "250 OK"

    server = Controller(
        Handler(), "127.0.0.1", port, server_hostname="localhost", ready_timeout=_START_TIMEOUT
    )
    server.start()
    try:
        yield delivered
    finally:
        server.stop()
