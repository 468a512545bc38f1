"""The supervisor is the daemon's first process. It owns the sockets, and starts and stops the workers.

It has no threads and no open database, so that it can fork at any time.
"""

import os
import resource
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import uvloop

from spamicity import __version__
from spamicity.daemon import maintenance_worker, systemd
from spamicity.daemon import scan_worker as scanning
from spamicity.daemon.counters import MAX_PROCESSES, Counters
from spamicity.daemon.listeners import Listeners, Sockets
from spamicity.daemon.servers.retries import Retries
from spamicity.daemon.state_folder import StateWatch, prepare_state
from spamicity.daemon.worker import RETIRE, WebServer, WorkerConfig
from spamicity.settings.schema import Settings
from spamicity.store.snapshot import Snapshot
from spamicity.util import files, log
from spamicity.util.errors import SpamicityError, describe, panics_as_errors

MAX_HEARTBEAT_AGE = 60  # A worker that is silent for this many seconds is killed.
_RESTART_PAUSE = 1.0  # This many seconds follow the death of a worker that was not yet ready.
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD)


class Role(NamedTuple):
    """A role is a kind of worker: its name in the log, its main coroutine and the sockets that it serves."""

    name: str
    main: Callable[[WorkerConfig], Coroutine[None, None, None]]
    services: tuple[str, ...]


SCANNER = Role("scanner", scanning.scan_mail, scanning.SERVICES)
MAINTENANCE_WORKER = Role(
    "maintenance worker", maintenance_worker.run_maintenance, maintenance_worker.SERVICES
)


@dataclass
class Worker:
    """This is the supervisor's record of one worker process."""

    role: Role
    row: int  # This is its row in the shared counters.
    lifeline: socket.socket
    started: float
    ready: bool = False
    retired: bool = False
    gave_up: bool = False


class Supervisor:
    """The supervisor keeps the configured workers running, through crashes and reloads."""

    def __init__(self, load_settings: Callable[[], Settings], serve_web: WebServer) -> None:
        self._serve_web = serve_web
        self._load_settings = load_settings
        self._listeners = Listeners()
        self._counters = Counters()
        self._retries = Retries()
        self._workers: dict[int, Worker] = {}
        self._superseded: list[int] = []  # They serve until their successors are ready.
        self._settings: Settings
        self._state_watch: StateWatch
        self._fatal_error = ""
        self._sockets: Sockets = {}
        self._unsaved: Snapshot | None = None
        self._announced = self._stopping = False
        self._next_start = 0.0
        self._state_folder_lock = ExitStack()
        self._signals, self._signal_writer = socket.socketpair()

    def run(self) -> None:
        _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno())
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)
        try:
            self._configure(self._load_settings())
            while self._workers or not self._stopping:
                self._check_state_folder()
                self._supervise_workers()
                self._wait(min(_RESTART_PAUSE, systemd.watchdog_interval() or _RESTART_PAUSE))
        finally:
            self._listeners.close()
        if self._fatal_error:
            raise SpamicityError(self._fatal_error)
        log.info("stopped")

    def _check_state_folder(self) -> None:
        if self._stopping or not self._state_watch.has_replacement():
            return
        if self._state_watch.became_read_only and "NOTIFY_SOCKET" in os.environ:
            # systemd's sandbox lets us write only to the folder that was there at the start.
            self._fatal_error = f"{self._settings.state_dir}: its replacement is read-only until a restart"
            self._stop()
        else:
            self._reload(lambda: self._settings)

    def _configure(self, settings: Settings) -> None:
        files.make_folder(settings.state_dir)
        if not self._workers:  # A port in use should show before a long rebuild, not after it.
            log.use_format(settings.log.format)
            self._listeners.open(settings)
        with _extend_systemd_timeouts():
            unsaved = prepare_state(settings)
        try:
            self._sockets = self._listeners.open(settings)
        except SpamicityError:
            if self._workers and settings.model != self._settings.model:
                with (
                    _extend_systemd_timeouts()
                ):  # The old settings stay in force, so the model goes back to them.
                    prepare_state(self._settings)
            raise
        self._state_folder_lock.close()
        self._state_folder_lock.enter_context(files.lock_folder(settings.state_dir))
        self._state_watch = self._state_folder_lock.enter_context(StateWatch(settings))
        self._settings, self._unsaved, self._announced = settings, unsaved, False
        log.use_format(settings.log.format)

    def _reload(self, get_settings: Callable[[], Settings]) -> None:
        systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            if len(self._workers) > MAX_PROCESSES // 2:
                raise SpamicityError("too many earlier workers still have connections open")
            with panics_as_errors():
                self._configure(get_settings())
        except Exception as error:  # Whatever it is, it must not end the workers that serve.
            log.warning(f"not reloaded, and the old settings stay in force: {describe(error)}")
            systemd.notify("READY=1")
            return
        for pid, worker in self._workers.items():
            if not worker.retired:
                worker.retired = True
                self._superseded.append(pid)

    def _stop(self) -> None:
        self._stopping = True
        systemd.notify("STOPPING=1")
        self._listeners.close()
        for pid in self._workers:
            os.kill(pid, signal.SIGTERM)

    def _wait(self, seconds: float) -> None:
        starting = {worker.lifeline: worker for worker in self._workers.values() if not worker.ready}
        for source in select.select([self._signals, *starting], [], [], seconds)[0]:
            if source in starting:
                starting[source].ready = bool(source.recv(1))
                continue
            numbers = source.recv(4096)
            if signal.SIGTERM in numbers or signal.SIGINT in numbers:
                self._stop()
            elif signal.SIGHUP in numbers and not self._stopping:
                self._reload(self._load_settings)
        self._reap()

    def _reap(self) -> None:
        for pid in list(self._workers):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            worker = self._workers.pop(pid)
            worker.lifeline.close()
            if not (worker.retired or self._stopping):
                code = os.waitstatus_to_exitcode(status)
                log.warning(f"the {worker.role.name} {pid} ended with {code}; replacing it")
                self._counters.add("worker_restarts")
                if not worker.ready:
                    self._next_start = time.monotonic() + _RESTART_PAUSE

    def _supervise_workers(self) -> None:
        now = time.monotonic()
        for pid, worker in self._workers.items():
            if now - max(worker.started, self._counters.last_beat(worker.row)) > MAX_HEARTBEAT_AGE:
                log.warning(f"the {worker.role.name} {pid} is stuck; killing it")
                os.kill(pid, signal.SIGKILL)
            elif self._counters.gave_up_at(worker.row) > worker.started and not worker.gave_up:
                worker.gave_up = worker.retired = True  # Its successor starts while it finishes its mail.
                self._counters.add("worker_restarts")
                os.kill(pid, signal.SIGTERM)
        if systemd.watchdog_interval():
            systemd.notify("WATCHDOG=1")
        if self._stopping or now < self._next_start:
            return
        for role, count in (SCANNER, self._settings.workers), (MAINTENANCE_WORKER, 1):
            running = sum(each.role is role and not each.retired for each in self._workers.values())
            for _ in range(count - running):
                self._start(role)
        if not self._announced and all(worker.ready or worker.retired for worker in self._workers.values()):
            self._announce()

    def _announce(self) -> None:
        for pid in set(self._superseded) & self._workers.keys():
            os.kill(pid, RETIRE)
        addresses = ", ".join(
            f"{name} on {_address_of(listener)}" for name, listener in self._sockets.items()
        )
        log.info(f"{'reloaded' if self._superseded else f'version {__version__} is ready'}: {addresses}")
        self._superseded, self._announced = [], True
        systemd.notify("READY=1")

    def _start(self, role: Role) -> None:
        row = min(set(range(1, MAX_PROCESSES)) - {worker.row for worker in self._workers.values()})
        ours, theirs = socket.socketpair()
        # Until the worker has its own handlers, signals to it must wait.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*_SIGNALS, RETIRE])
        started = time.monotonic()
        if (pid := os.fork()) == 0:
            ours.close()
            self._run_worker(role, row, theirs)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
        self._workers[pid] = Worker(role, row, ours, started)

    def _run_worker(self, role: Role, row: int, lifeline: socket.socket) -> NoReturn:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for number in signal.SIGINT, signal.SIGHUP:  # A terminal sends these to the whole group.
                signal.signal(number, signal.SIG_IGN)
            sockets = {name: listener for name, listener in self._sockets.items() if name in role.services}
            others = [listener for name, listener in self._sockets.items() if name not in sockets]
            lifelines = [worker.lifeline for worker in self._workers.values()]
            for inherited in self._signals, self._signal_writer, *others, *lifelines:
                inherited.close()
            self._counters.use_row(row)
            files.pin(self._state_watch.originals)
            config = WorkerConfig(
                self._settings,
                sockets,
                self._counters,
                self._retries,
                self._serve_web,
                lifeline,
                self._unsaved,
            )
            uvloop.run(role.main(config))
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)


@contextmanager
def _extend_systemd_timeouts() -> Iterator[None]:
    """A rebuild may outlast both the watchdog and the time that a start or a reload is given."""
    interval = min(_RESTART_PAUSE, systemd.watchdog_interval() or _RESTART_PAUSE)
    signal.signal(signal.SIGALRM, lambda *_: systemd.notify("WATCHDOG=1", "EXTEND_TIMEOUT_USEC=60000000"))
    signal.setitimer(signal.ITIMER_REAL, interval, interval)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _address_of(listener: socket.socket) -> str:
    name = listener.getsockname()
    return f"unix:{name!s}" if listener.family == socket.AF_UNIX else f"inet:{name[0]}:{name[1]}"
