"""The record of each message: one log line, the counters, and a row of history."""

import asyncio
import threading
import time
from collections import deque

from msgspec import Struct, msgpack

from spamicity import log
from spamicity.daemon.counters import Counters
from spamicity.daemon.policy import Decision
from spamicity.message.fields import decoded
from spamicity.protocols.mail import Mail, bare
from spamicity.scan import Scan
from spamicity.settings.schema import Settings
from spamicity.store.history import CLUES_KEPT, History, Record, new_id
from spamicity.text import printable, readable

MOST_WAITING = 50_000  # Rows kept in memory while the database is away.
_ROWS_AT_ONCE = 2000
_NO_CLUES = msgpack.encode([])
# Messages this close together are written down a moment later, several at once, which halves the cost.
_RUSH_GAP = 0.001
_RUSH_DELAY = 0.004


class _Entry(Struct, gc=False):
    mail: Mail
    scan: Scan | None
    decision: Decision | None
    note: str = ""
    held_as: str = ""


class Journal:
    def __init__(self, settings: Settings, counters: Counters) -> None:
        self._counters = counters
        self._keeps_history = settings.history.keep_days > 0
        self._loop_thread = threading.get_ident()
        self._last_entry_at = 0.0
        self._rush: list[_Entry] = []
        self._waiting: deque[Record] = deque()

    def judged(self, mail: Mail, scan: Scan, decision: Decision, held_as: str = "") -> None:
        entry = _Entry(mail, scan, decision, decision.note, held_as)
        before, self._last_entry_at = self._last_entry_at, time.monotonic()
        if self._last_entry_at - before > _RUSH_GAP or threading.get_ident() != self._loop_thread:
            self._write([entry])
            return
        if not self._rush:
            asyncio.get_running_loop().call_later(_RUSH_DELAY, self._end_rush)
        self._rush.append(entry)

    def skipped(self, mail: Mail, reason: str) -> None:
        self._counters.add("skipped")
        self._write([_Entry(mail, None, None, reason)])

    def unscanned(self, mail: Mail, problem: str) -> None:
        log.warning(f"{_queue_id(mail)}: passed unscanned: {problem}")
        self._counters.add("unscanned")
        self._write([_Entry(mail, None, None, "fault")])

    def hold_failed(self, mail: Mail, problem: str) -> None:
        log.warning(f"{_queue_id(mail)}: delivered, as it could not be held: {problem}")
        self._counters.add("hold_failures")

    @property
    def has_rows(self) -> bool:
        return bool(self._waiting)

    def flush(self, history: History) -> None:
        """Rows leave memory only once they are stored."""
        while count := min(len(self._waiting), _ROWS_AT_ONCE):
            rows = [self._waiting.popleft() for _ in range(count)]
            try:
                history.add(rows)
            except BaseException:
                self._waiting.extendleft(reversed(rows))
                raise

    def _end_rush(self) -> None:
        entries, self._rush = self._rush, []
        self._write(entries)

    def _write(self, entries: list[_Entry]) -> None:
        records = [_record(entry, self._keeps_history) for entry in entries]
        log.mail(
            [
                (record.queue_id, _log_fields(entry, record))
                for entry, record in zip(entries, records, strict=True)
            ]
        )
        for record in records:
            if record.score is not None:
                self._counters.add(record.action)
        if len(self._waiting) >= MOST_WAITING:
            self._counters.add("history_dropped", len(records))
        elif self._keeps_history:
            self._waiting += records


def _record(entry: _Entry, with_evidence: bool) -> Record:
    mail, decision = entry.mail, entry.decision
    verdict = decision.verdict if decision else None
    # Mail that we were told to leave alone has no scan, and keeps its subject to itself.
    scan = entry.scan if with_evidence else None
    subject = (mail.subject or b"") if scan else b""
    return Record(
        new_id(),
        _queue_id(mail),
        mail.client_address.decode() or "unknown",
        readable(bare(mail.sender)),
        readable(b" ".join(map(bare, mail.recipients)), 2000).lower(),
        printable(decoded(subject)) if b"=?" in subject else readable(subject.strip()),
        verdict.score if verdict else None,
        verdict.required if verdict else None,
        verdict.label if verdict else "unscanned",
        str(decision.action) if decision else "pass",
        str(verdict.stage) if verdict else "",
        entry.note,
        msgpack.encode(scan.clues(CLUES_KEPT)) if scan else _NO_CLUES,
    )


def _log_fields(entry: _Entry, record: Record) -> log.Fields:
    fields: log.Fields = {"action": record.action, "verdict": record.label}
    if record.score is not None:
        fields["score"] = round(record.score * 1000) / 1000
    if entry.note:
        fields["note"] = entry.note
    if entry.held_as:
        fields["held"] = entry.held_as
    fields["client"], fields["recipients"], fields["size"] = (
        record.client,
        len(entry.mail.recipients),
        entry.mail.size,
    )
    return fields


def _queue_id(mail: Mail) -> str:
    return readable(mail.queue_id, 64) if mail.queue_id else "NOQUEUE"
