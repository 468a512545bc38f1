"""The units, judged by systemd's own tools, and the daemon's side of systemd's protocols."""

import grp
import os
import re
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from urllib.request import urlopen

import pytest

from installation import HOLD_SURE_SPAM, ROOT, SPAMICITY, fixture_mail, numbered, unseen
from servers.mta import Mta
from servers.process import children_of, free_port, is_listening, output_of, require, running
from spamicity.daemon.servers.spool import IN_MEMORY

UNITS = ROOT / "systemd"
SERVICES = sorted(path.name for path in UNITS.glob("*.service"))


def values(unit, key):
    return re.findall(rf"^{key}=(.*)", (UNITS / unit).read_text(), re.MULTILINE)


def arguments_of(unit):
    program, *arguments = shlex.split(*values(unit, "ExecStart"))
    assert program == "spamicity"
    return arguments


def analyze(*arguments):
    return output_of(require("systemd-analyze", root=False), *arguments)


def test_verify_is_clean(tmp_path):
    for unit in UNITS.iterdir():  # It checks that the program exists.
        text = unit.read_text().replace("ExecStart=spamicity", f"ExecStart={SPAMICITY}")
        (tmp_path / unit.name).write_text(text)
    command = [require("systemd-analyze", root=False), "verify", *tmp_path.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.parametrize("service", SERVICES)
def test_exposure_is_at_most_two(service):
    report = analyze("security", "--offline=true", UNITS / service)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.0


def test_activated_sockets_take_the_place_of_the_settings(trained):
    milter, spamd = free_port(), free_port()
    names = ":".join(
        values(f"spamicity-{name}.socket", "FileDescriptorName")[0] for name in ("spamd", "milter")
    )
    activate = [require("systemd-socket-activate", root=False), f"--fdname={names}"]
    activate += [f"--listen=127.0.0.1:{port}" for port in (spamd, milter)]
    with running([*activate, *trained.command("serve")], lambda: "as 4" in trained.log, trained.log_path):
        assert "is ready" not in trained.log
        with Mta(milter) as mta:  # This first connection starts the daemon, and is served.
            mta.connect()
            assert mta.message(unseen("ham")).headers["X-Spam-Status"].startswith("No, score=")
        with socket.create_connection(("127.0.0.1", spamd), 30) as line:
            line.sendall(b"PING SPAMC/1.5\r\n\r\n")
            assert b"PONG" in line.recv(100)
        assert not is_listening(trained.settings.milter.listen.port)


def test_an_activated_unix_socket_outlives_the_daemon(trained):
    path = trained.folder / "milter.sock"
    trained.configure(milter={"listen": f"unix:{path}"})
    activate = [require("systemd-socket-activate", root=False), f"--listen={path}", *trained.command("serve")]
    with running(activate, lambda: "as 3" in trained.log, trained.log_path):
        assert "X-Spam-Status" in trained.send(unseen("ham")).headers
    assert "stopped" in trained.log
    assert path.is_socket()


@pytest.mark.parametrize("abstract", [False, True])
def test_ready_watchdog_reload_and_stopping_are_announced(trained, abstract):
    name = f"{trained.folder}/notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" + name if abstract else name)
        manager.settimeout(30)

        def next_news():
            return next(text for text in iter(lambda: manager.recv(999).decode(), "") if text != "WATCHDOG=1")

        environment = {"NOTIFY_SOCKET": "@" + name if abstract else name, "WATCHDOG_USEC": "1000000"}
        with running(trained.command("serve"), lambda: True, trained.log_path, env=environment) as daemon:
            assert next_news() == "READY=1"
            assert "X-Spam-Status" in trained.send(unseen("ham")).headers
            assert [manager.recv(999), manager.recv(999)] == [b"WATCHDOG=1"] * 2
            for settings, outcome in ({"shadow": True}, "reloaded:"), ({"wokers": 2}, "not reloaded"):
                trained.configure(**settings)
                before = time.monotonic_ns() // 1000
                [reload] = values("spamicity.service", "ExecReload")
                subprocess.run(reload, shell=True, env={"MAINPID": str(daemon.pid)}, check=True)
                assert int(next_news().removeprefix("RELOADING=1\nMONOTONIC_USEC=")) >= before
                assert next_news() == "READY=1"
                assert outcome in trained.log
            daemon.terminate()
            assert next_news() == "STOPPING=1"
            assert daemon.wait(30) == 0


@cache
def calls_in(name):
    if not name.startswith("@"):
        return {name}
    members = re.findall(r"^ +([@\w-]+)$", analyze("syscall-filter", name), re.MULTILINE)
    return set().union(*map(calls_in, members))


def assert_fits_sandbox(trace, unit):
    allowed = calls_in("@default").copy()
    for line in values(unit, "SystemCallFilter"):
        calls = set().union(*map(calls_in, line.lstrip("~").split()))
        allowed = allowed - calls if line.startswith("~") else allowed | calls
    used = set(re.findall(r"^\d+ +(\w+)\(", trace, re.MULTILINE))
    assert "execve" in used
    assert used <= allowed, used - allowed
    assert set(re.findall(r"socket(?:pair)?\((AF_\w+)", trace)) <= set(
        values(unit, "RestrictAddressFamilies")[0].split()
    )
    written = re.findall(r'open(?:at)?\([^"]*"(/[^"]*)", O_(?:WRONLY|RDWR)', trace)
    writable = tempfile.gettempdir(), "/dev/shm/", "/dev/null"  # The state folder is in the first.
    assert [path for path in written if not path.startswith(writable) and "__pycache__" not in path] == []
    assert "PROT_WRITE|PROT_EXEC" not in trace
    assert not re.search(r"mprotect\(.*PROT_EXEC", trace)


def traced(site, *arguments):
    """As root, SQLite and our own files would be given to their owner, which the service never does."""
    strace = [require("strace", root=False), "--follow-forks", "--output", site.folder / "trace"]
    if os.geteuid() == 0:
        strace += [require("unshare"), "--map-user=1000", "--map-group=0"]
    return [*strace, *site.command(*arguments)]


def trace_of(site):
    text = (site.folder / "trace").read_text(errors="replace")
    return text[text.rfind("\n", 0, text.index(f'execve("{SPAMICITY}"')) + 1 :]


@contextmanager
def traced_daemon(site):
    with running(traced(site, "serve"), lambda: "is ready" in site.log, site.log_path) as strace:
        [daemon] = children_of(strace.pid)
        try:
            yield daemon
        finally:
            os.kill(daemon, signal.SIGTERM)
            strace.wait(60)


def test_the_sandboxes_allow_all_that_the_daemon_and_its_jobs_do(trained, sink):
    junk = trained.folder / "Junk/cur"
    junk.mkdir(parents=True)
    for number, raw in enumerate(fixture_mail("spam") * 12):  # Enough to be read in parallel.
        (junk / str(number)).write_bytes(numbered(raw, number))
    group = grp.getgrgid(os.getgid()).gr_name
    trained.configure(
        costs=HOLD_SURE_SPAM,
        milter={"listen": f"unix:{trained.folder}/milter.sock", "socket_group": group},
        release={"smtp": f"127.0.0.1:{sink.port}"},
        retrain={"spam": [str(junk.parent)]},
        reports={"listen": f"unix:{trained.folder}/reports.sock"},
        **{name: {"listen": f"127.0.0.1:{free_port()}"} for name in ("spamd", "web", "metrics")},
    )
    with traced_daemon(trained) as daemon:
        assert trained.send(unseen("sure-spam")).reply == "discard"
        spooled = unseen("ham") + b"A long message.\n" * (IN_MEMORY // 16)
        assert trained.send(spooled).reply in ("accept", "continue")
        with urlopen(f"http://{trained.settings.metrics.listen.host_port}/metrics", timeout=30) as page:
            assert page.status == 200
        trained.configure(model={"max_tokens": 20_000})
        os.kill(daemon, signal.SIGHUP)
        trained.wait_for_log("reloaded:")
    assert "setpriority(" in trace_of(trained)
    assert "O_TMPFILE" in trace_of(trained)
    assert_fits_sandbox(trace_of(trained), "spamicity.service")

    for unit in set(SERVICES) - {"spamicity.service"}:
        assert output_of(*traced(trained, *arguments_of(unit))) == ""
        assert_fits_sandbox(trace_of(trained), unit)
    assert len(sink.messages) == 1  # The digest.
    assert trained.status()["spam"] > len(fixture_mail("spam"))
