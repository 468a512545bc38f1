"""The scan worker answers the MTA and spamd's clients. Its event loop never waits for a database."""

import asyncio
import codecs
import gc
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from spamicity.daemon.context import Context
from spamicity.daemon.counters import ScannerState
from spamicity.daemon.listeners import BACKLOG
from spamicity.daemon.model_reloader import ModelReloader
from spamicity.daemon.servers.connections import Connection, close_idle
from spamicity.daemon.servers.milter import MilterConnection
from spamicity.daemon.servers.milter_filter import MailFilter
from spamicity.daemon.servers.spamd import SpamdConnection
from spamicity.daemon.servers.spamd_filter import SpamdFilter
from spamicity.daemon.tasks import LOCK_TIMEOUT, LazyConnection, PeriodicTask
from spamicity.daemon.worker import WorkerConfig, WorkerLifecycle
from spamicity.mail.charsets import MAIL_CODECS
from spamicity.store.held import HeldIndex
from spamicity.store.history import History
from spamicity.store.sample import MailSample
from spamicity.store.sender_rules import SenderRules
from spamicity.tokenizer.tokens import tokenize

SERVICES = ("milter", "spamd")
# After SIGTERM, a connection gets so many seconds. Postfix does not reconnect within an SMTP session,
# so even a quiet one gets a moment.
QUIET_GRACE = 3
BUSY_GRACE = 30


async def scan_mail(config: WorkerConfig) -> None:
    lifecycle = WorkerLifecycle(config)
    settings, counters = config.settings, config.counters
    context = Context(settings, counters, ModelReloader(settings, config.unsaved), config.retries)
    context.setup_reader.refresh()  # The first message must not be held where it could not be released.
    context.directory.refresh()
    history = PeriodicTask(
        "recording verdicts",
        partial(context.recorder.flush, LazyConnection(lambda: History(settings, LOCK_TIMEOUT))),
        0.5,
    )
    sampling = PeriodicTask(
        "sampling mail",
        partial(context.recorder.sampler.flush, LazyConnection(lambda: MailSample(settings, LOCK_TIMEOUT))),
        1,
    )
    sent_mail = PeriodicTask(
        "recording correspondents",
        partial(context.sent_mail.flush, LazyConnection(lambda: HeldIndex(settings, LOCK_TIMEOUT))),
        0.25,
    )
    profiles = PeriodicTask(
        "reading taste and correspondents",
        partial(_reload_profiles, context, LazyConnection(lambda: HeldIndex(settings, LOCK_TIMEOUT))),
        0.5,
    )
    tasks = [
        history,
        sent_mail,
        profiles,
        sampling,
        PeriodicTask("following the ledger", context.reloader.refresh, 0.5),
        PeriodicTask("reading allowed and blocked senders", _SenderRuleReloader(context).refresh, 1),
        PeriodicTask("resolving addresses", context.directory.refresh, 1),
        PeriodicTask("reading the MTA's configuration", context.setup_reader.refresh, 5),
    ]
    for task in tasks:
        task.start()

    connections: set[Connection] = set()
    loop = asyncio.get_running_loop()
    servers = [
        await loop.create_server(
            _protocol(name, listener, context, connections), sock=listener, backlog=BACKLOG
        )
        for name, listener in config.sockets.items()
    ]
    lifecycle.every(60, partial(close_idle, connections))
    lifecycle.every(2, partial(_publish_health, context, tasks, lifecycle))
    _warm_up(context)
    lifecycle.ready()

    await lifecycle.stopping.wait()
    counters.report_scanner(None)
    for server in servers:
        server.close()
    await _drain(connections, lifecycle)
    history.stop(run_once_more=True)
    sent_mail.stop(run_once_more=True)
    sampling.stop(run_once_more=True)


def _warm_up(context: Context) -> None:
    """Load the imports, tables and memory that the first messages would otherwise wait for."""
    message = "Content-Type: text/html\n\n<p>Wаrm\n".encode()  # The "а" is Cyrillic.
    with suppress(Exception):  # A fault in scanning is reported with each real message.
        tokenize(message, key=1)  # There may be no model yet.
        if scanner := context.reloader.scanner:
            scanner.scan(message)
    for codec in MAIL_CODECS.values():
        codecs.lookup(codec)
    # Once glibc has freed a block this large, it stops returning smaller ones to the kernel each time.
    bytes(8 * 1024 * 1024)
    sys.setswitchinterval(0.0002)  # A thread with a large message must not keep the event loop waiting.
    gc.freeze()
    context.deadline.start()


def _protocol(
    name: str, listener: socket.socket, context: Context, connections: set[Connection]
) -> Callable[[], Connection]:
    if name == "spamd":
        return partial(SpamdConnection, connections, SpamdFilter(context), context.counters)
    is_tcp = listener.family != socket.AF_UNIX
    return partial(MilterConnection, connections, MailFilter(context), context.counters, is_tcp)


def _publish_health(context: Context, tasks: list[PeriodicTask], lifecycle: WorkerLifecycle) -> None:
    if not lifecycle.stopping.is_set():
        failing = sum(bool(task.problem) for task in tasks)
        context.counters.report_scanner(ScannerState(context.reloader.scanner is not None, failing))


async def _drain(connections: set[Connection], lifecycle: WorkerLifecycle) -> None:
    await asyncio.sleep(0.05)  # A connection that was just accepted is not in the set yet.
    while connections and not lifecycle.is_terminating:
        await asyncio.sleep(0.1)
    start = time.monotonic()
    while connections and (waited := time.monotonic() - start) < BUSY_GRACE:
        for connection in list(connections):
            if waited > QUIET_GRACE and not connection.is_busy:
                connection.transport.close()
        await asyncio.sleep(0.05)


def _reload_profiles(context: Context, connection: LazyConnection[HeldIndex]) -> None:
    with connection as index:
        context.profiles.refresh(index)
    by_person = context.profiles.by_person
    context.pipeline.personal.find_profile = by_person.get if by_person else None


class _SenderRuleReloader:
    def __init__(self, context: Context) -> None:
        self._policies = context.pipeline.policies
        self._index = LazyConnection(lambda: HeldIndex(context.settings, LOCK_TIMEOUT))
        self._version: object = None

    def refresh(self) -> None:
        with self._index as index:
            version = SenderRules(index).version()
            if version != self._version:
                self._policies.use_stored_rules(SenderRules(index).find())
                self._version = version
