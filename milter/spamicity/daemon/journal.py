"""The record of each message: one log line, the counters, and a row of history."""

from collections import deque

from msgspec import Struct, msgpack

from spamicity import log
from spamicity.bayes.costs import Action
from spamicity.daemon.counters import Counters
from spamicity.daemon.policy import Decision
from spamicity.errors import describe
from spamicity.message.fields import decoded
from spamicity.protocols.mail import Mail, bare
from spamicity.scan import Scan
from spamicity.settings.schema import Settings
from spamicity.store.history import CLUES_KEPT, History, Record, new_id
from spamicity.text import printable, readable

MOST_WAITING = 50_000  # Rows kept in memory while the database is away.
_ROWS_AT_ONCE = 2000
_pack = msgpack.Encoder().encode
_NO_CLUES = _pack([])
_ACTION_NAMES = tuple(map(str, Action))


class _Entry(Struct, gc=False):
    mail: Mail
    scan: Scan | None
    decision: Decision | None
    note: str = ""
    held_as: str = ""


class Journal:
    """Call `write` once the client has its reply, so that it need not wait for the record."""

    def __init__(self, settings: Settings, counters: Counters) -> None:
        self._counters = counters
        self._keeps_history = settings.history.keep_days > 0
        self._unwritten: deque[_Entry] = deque()
        self._waiting: deque[Record] = deque()

    def judged(self, mail: Mail, scan: Scan, decision: Decision, held_as: str = "") -> None:
        self._unwritten.append(_Entry(mail, scan, decision, decision.note, held_as))

    def skipped(self, mail: Mail, reason: str) -> None:
        self._counters.add("skipped")
        self._unwritten.append(_Entry(mail, None, None, reason))

    def unscanned(self, mail: Mail, problem: str) -> None:
        log.warning(f"{_queue_id(mail)}: passed unscanned: {problem}")
        self._counters.add("unscanned")
        self._unwritten.append(_Entry(mail, None, None, "fault"))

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

    def write(self) -> None:
        while self._unwritten:
            entry = self._unwritten.popleft()
            try:
                self._write(entry)
            except Exception as error:  # The connection's next message must not suffer for it.
                log.warning(f"{_queue_id(entry.mail)}: its verdict was not recorded: {describe(error)}")

    def _write(self, entry: _Entry) -> None:
        record = _record(entry, self._keeps_history)
        log.mail(record.queue_id, _log_fields(entry, record))
        if entry.decision is not None:
            self._counters.add(record.action)
        if len(self._waiting) >= MOST_WAITING:
            self._counters.add("history_dropped")
        elif self._keeps_history:
            self._waiting.append(record)


def _record(entry: _Entry, with_evidence: bool) -> Record:
    mail, decision = entry.mail, entry.decision
    # Mail that we were told to leave alone has no scan, and keeps its subject to itself.
    scan = entry.scan if with_evidence else None
    verdict = decision.verdict if decision else None
    return Record(
        new_id(),
        _queue_id(mail),
        mail.client_address.decode() or "unknown",
        readable(bare(mail.sender)),
        readable(b" ".join(map(bare, mail.recipients)), 2000).lower(),
        printable(decoded(mail.subject)) if scan and mail.subject else "",
        verdict.score if verdict else None,
        verdict.required if verdict else None,
        verdict.label if verdict else "unscanned",
        _ACTION_NAMES[decision.action] if decision else "pass",
        verdict.stage._value_ if verdict else "",
        entry.note,
        _pack(scan.clues(CLUES_KEPT)) if scan else _NO_CLUES,
    )


def _log_fields(entry: _Entry, record: Record) -> str:
    score = "" if record.score is None else f" score={record.score:.3f}"
    return (
        f"action={record.action} verdict={record.label}{score}"
        f"{entry.note and f' note={entry.note}'}{entry.held_as and f' held={entry.held_as}'}"
        f" client={record.client} recipients={len(entry.mail.recipients)} size={entry.mail.size}"
    )


def _queue_id(mail: Mail) -> str:
    return readable(mail.queue_id, 64) if mail.queue_id else "NOQUEUE"
