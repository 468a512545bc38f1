"""A private PostgreSQL cluster that a test can crash and start again."""

import itertools
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from servers.process import Server, children_of, free_port, output_of, require, wait_for


def _program(name):
    """Debian keeps the server's programs off the PATH."""
    return require(max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name), root=False)


class PostgreSQL(Server):
    user = "spamicity"
    password = "never-in-a-log"

    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.url = self._url_of("postgres")
        self._names = (f"test_{number}" for number in itertools.count())

    def _url_of(self, database):
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def set_up(self):
        initdb = [_program("initdb"), "--no-sync", "--no-locale", "--encoding=UTF8", "--auth=scram-sha-256"]
        self._options = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self._options |= {"user": "postgres", "group": "postgres", "extra_groups": []}
            shutil.chown(self.folder, "postgres")
        (self.folder / "password").write_text(self.password)
        output_of(*initdb, f"--username={self.user}", "--pwfile=password", "data", **self._options)
        self.start()

    def start(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port)]
        self._process = self.run(
            [_program("postgres"), "-D", "data", "-k", "", *address],
            lambda: subprocess.call([_program("pg_isready"), "--quiet", *address]) == 0,
            stop_signal=signal.SIGQUIT,
            **self._options,
        )

    def kill(self):
        """Crash it: no process gets to write or say anything more."""
        self._process.send_signal(signal.SIGSTOP)  # So that it starts no more children.
        children = children_of(self._process.pid)
        for child in children:
            os.kill(child, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        wait_for(lambda: not any(map(_holds_memory, children)))
        # Recovery syncs each file of every test's database by itself, which is slow unless they are clean.
        output_of("sync", "--file-system", self.folder)

    def offer_tls(self, name):
        """Serve a new self-signed certificate for the IP address `name`, and return its path."""
        request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        subject = ["-subj", "/CN=database", "-addext", f"subjectAltName=IP:{name}"]
        paths = ["-keyout", "data/server.key", "-out", "data/server.crt"]
        output_of(require("openssl", root=False), *request, *subject, *paths, **self._options)
        self.sql("ALTER SYSTEM SET ssl = on")
        self.kill()
        self.start()
        return self.folder / "data/server.crt"

    def restart_as_standby(self):
        self.kill()
        (self.folder / "data/standby.signal").touch()
        self.start()

    def sql(self, statement, url=None):
        return output_of(_program("psql"), "-XAtq", "--command", statement, url or self.url).strip()

    def create_database(self):
        """Return the URL of a new, empty database."""
        name = next(self._names)
        self.sql(f"CREATE DATABASE {name}")
        return self._url_of(name)


def _holds_memory(pid):
    """A new server refuses to start while an old process is attached to the shared memory."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return bool(Path(f"/proc/{pid}/maps").read_bytes())
    return False
