"""The worker that answers the MTA. Its event loop never waits for a database."""

import asyncio
import gc
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import webencodings
from webencodings.labels import LABELS

from spamicity.daemon.chores import PATIENCE, Chore, Line
from spamicity.daemon.connections import Connection, close_idle
from spamicity.daemon.context import Context
from spamicity.daemon.counters import ScannerState
from spamicity.daemon.follower import Follower
from spamicity.daemon.listeners import BACKLOG
from spamicity.daemon.mailfilter import MailFilter
from spamicity.daemon.milter import MilterConnection
from spamicity.daemon.spamd import SpamdConnection
from spamicity.daemon.spamdfilter import SpamdFilter
from spamicity.daemon.worker import Assignment, Life
from spamicity.message.address import address_key
from spamicity.message.tokens import tokenize
from spamicity.store.held import HeldIndex
from spamicity.store.history import History

SERVICES = ("milter", "spamd")
# On SIGTERM. Postfix does not reconnect within an SMTP session, so even a quiet connection gets a moment.
QUIET_GRACE = 3
BUSY_GRACE = 30


async def scan_mail(assignment: Assignment) -> None:
    life = Life(assignment)
    settings, counters = assignment.settings, assignment.counters
    context = Context(settings, counters, Follower(settings, assignment.unsaved), assignment.retries)
    context.setup_reader.refresh()  # The first message must not be held where it could not be released.
    history = Chore(
        "recording verdicts", partial(context.journal.flush, Line(lambda: History(settings, PATIENCE))), 0.5
    )
    chores = [
        history,
        Chore("following the ledger", context.follower.refresh, 0.5),
        Chore("reading allowed senders", _AllowedSenders(context).refresh, 1),
        Chore("reading the MTA's configuration", context.setup_reader.refresh, 5),
    ]
    for chore in chores:
        chore.start()

    connections: set[Connection] = set()
    loop = asyncio.get_running_loop()
    servers = [
        await loop.create_server(
            _protocol(name, listener, context, connections), sock=listener, backlog=BACKLOG
        )
        for name, listener in assignment.sockets.items()
    ]
    life.every(60, partial(close_idle, connections))
    life.every(2, partial(_report, context, chores, life))
    _warm_up(context)
    life.ready()

    await life.leaving.wait()
    counters.report_scanner(None)
    for server in servers:
        server.close()
    await _drain(connections, life)
    history.stop(one_last_time=True)


def _warm_up(context: Context) -> None:
    """Pay now what the first messages would: imports, tables and memory."""
    message = "Content-Type: text/html\n\n<p>Wаrm\n".encode()  # The "а" is Cyrillic.
    with suppress(Exception):  # A fault in scanning is reported with each real message.
        tokenize(message, key=1)  # There may be no model yet.
        context.scanner().scan(message)
    for charset in set(LABELS.values()):
        webencodings.lookup(charset)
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


def _report(context: Context, chores: list[Chore], life: Life) -> None:
    if not life.leaving.is_set():
        failing = sum(bool(chore.problem) for chore in chores)
        context.counters.report_scanner(ScannerState(context.follower.scanner is not None, failing))


async def _drain(connections: set[Connection], life: Life) -> None:
    await asyncio.sleep(0.05)  # A connection that was just accepted is not in the set yet.
    while connections and not life.in_a_hurry:
        await asyncio.sleep(0.1)
    start = time.monotonic()
    while connections and (waited := time.monotonic() - start) < BUSY_GRACE:
        for connection in list(connections):
            if waited > QUIET_GRACE and not connection.is_busy:
                connection.transport.close()
        await asyncio.sleep(0.05)


class _AllowedSenders:
    def __init__(self, context: Context) -> None:
        self._policies = context.policies
        self._index = Line(lambda: HeldIndex(context.settings, PATIENCE))
        self._version: object = None

    def refresh(self) -> None:
        with self._index as index:
            version = index.run("SELECT COUNT(*), MAX(allowed_at) FROM allowed_senders")
            if version == self._version:
                return
            allowed: dict[str, set[str]] = {}
            for recipient, sender in index.run("SELECT recipient, sender FROM allowed_senders"):
                allowed.setdefault(address_key(recipient), set()).add(address_key(sender))
            self._policies.allowed, self._version = allowed, version
