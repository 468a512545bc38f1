"""What all private servers share: ports, scratch folders, waiting, starting and stopping."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import unittest
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

UNPACKED = Path("/opt/spamicity-test-servers")  # Packages that conflict with Postfix.

# Linux gives higher ports to outgoing connections, which could take one while its server restarts.
_PORTS = range(12_000, 32_768)
_ports_given = set()


def free_port():
    """A loopback port that is free now, and that no earlier call returned."""
    while True:
        port = secrets.choice(_PORTS)
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, timeout=30, explain=None):
    """Return the first true result of `condition()`. On a timeout, `explain()` words the error."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {timeout} s: {explain() if explain else condition}")
        time.sleep(0.02)
    return result


def require(program, root=True):
    """Return the program's path. If it or root is missing, skip the test; in CI, fail it."""
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    if path and (os.geteuid() == 0 or not root):
        return path
    problem = f"{program} needs root" if path else f"{program} is missing; see .ci/install-servers"
    raise RuntimeError(problem) if os.environ.get("CI") else unittest.SkipTest(problem)


def output_of(*command, **options):
    """Run a command to its end. If it fails, the error holds what it said."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def children_of(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for thread in threads for child in (thread / "children").read_text().split()]


@contextmanager
def scratch_folder():
    """Unlike pytest's `tmp_path`, it is open to servers' users and short enough for a unix socket."""
    with tempfile.TemporaryDirectory(prefix="spamicity-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@contextmanager
def running(command, ready, log_path, stop_signal=signal.SIGTERM, **options):
    """Yield the process once `ready()` is true, and stop it afterwards. Its output goes to `log_path`."""

    def explain():
        return f"{command[0]} did not start:\n{log_path.read_text(errors='replace')}"

    with log_path.open("ab") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **options
        )
    try:
        wait_for(lambda: process.poll() is not None or ready(), timeout=60, explain=explain)
        if process.poll() is not None:
            raise RuntimeError(explain())
        yield process
    finally:
        process.send_signal(stop_signal)
        try:
            process.wait(timeout=20)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Server(ExitStack):
    """A subclass starts its programs in `set_up`, in `folder`, logging to `log_path`."""

    def __enter__(self):
        self.folder = self.enter_context(scratch_folder())
        self.log_path = self.folder / "log"
        self.log_path.touch()
        try:
            self.set_up()
        except BaseException:
            self.close()
            raise
        return self

    def set_up(self):
        raise NotImplementedError

    def run(self, command, ready, **options):
        return self.enter_context(running(command, ready, self.log_path, **options))

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log, explain=lambda: f"no {text!r} in:\n{self.log}")
