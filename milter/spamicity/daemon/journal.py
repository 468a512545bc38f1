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
# Rows made together cost half as much, as their code is then in the cache. Until then each holds its message.
_DRAFTS_AT_ONCE = 8
_pack = msgpack.Encoder().encode
_NO_CLUES = _pack([])
_ACTION_NAMES = tuple(map(str, Action))


class _Entry(Struct, gc=False):
    id: int
    queue_id: str
    client: str
    mail: Mail
    scan: Scan | None
    decision: Decision | None
    note: str


class Journal:
    def __init__(self, settings: Settings, counters: Counters) -> None:
        self._counters = counters
        self._keeps_history = settings.history.keep_days > 0
        self._undrafted: deque[_Entry] = deque()
        self._waiting: deque[Record] = deque()

    def judged(self, mail: Mail, scan: Scan, decision: Decision, held_as: str = "") -> None:
        action, verdict, note = _ACTION_NAMES[decision.action], decision.verdict, decision.note
        self._counters.add(action)
        outcome = f"action={action} verdict={verdict.label} score={verdict.score:.3f}"
        outcome += f"{note and f' note={note}'}{held_as and f' held={held_as}'}"
        self._log(outcome, mail, scan, decision, note)

    def skipped(self, mail: Mail, reason: str) -> None:
        self._counters.add("skipped")
        self._log(f"action=pass verdict=unscanned note={reason}", mail, None, None, reason)

    def unscanned(self, mail: Mail, problem: str) -> None:
        log.warning(f"{_queue_id(mail)}: passed unscanned: {problem}")
        self._counters.add("unscanned")
        self._log("action=pass verdict=unscanned note=fault", mail, None, None, "fault")

    def hold_failed(self, mail: Mail, problem: str) -> None:
        log.warning(f"{_queue_id(mail)}: delivered, as it could not be held: {problem}")
        self._counters.add("hold_failures")

    @property
    def has_rows(self) -> bool:
        return bool(self._waiting or self._undrafted)

    def flush(self, history: History) -> None:
        """Rows leave memory only once they are stored."""
        self._draft_rows()
        while count := min(len(self._waiting), _ROWS_AT_ONCE):
            rows = [self._waiting.popleft() for _ in range(count)]
            try:
                history.add(rows)
            except BaseException:
                self._waiting.extendleft(reversed(rows))
                raise

    def _draft_rows(self) -> None:
        while True:
            try:
                entry = self._undrafted.popleft()
            except IndexError:  # Asking first would not do, as several threads come here.
                return
            if len(self._waiting) >= MOST_WAITING:
                self._counters.add("history_dropped")
                continue
            try:
                self._waiting.append(_record(entry))
            except Exception as error:  # The message at hand must not suffer for it.
                log.warning(f"{entry.queue_id}: its verdict was not recorded: {describe(error)}")

    def _log(self, outcome: str, mail: Mail, scan: Scan | None, decision: Decision | None, note: str) -> None:
        queue_id, client = _queue_id(mail), mail.client_address.decode() or "unknown"
        log.mail(queue_id, f"{outcome} client={client} recipients={len(mail.recipients)} size={mail.size}")
        if self._keeps_history:
            self._undrafted.append(_Entry(new_id(), queue_id, client, mail, scan, decision, note))
            if len(self._undrafted) >= _DRAFTS_AT_ONCE:
                self._draft_rows()


def _record(entry: _Entry) -> Record:
    mail, scan, decision = entry.mail, entry.scan, entry.decision
    verdict = decision.verdict if decision else None
    return Record(
        entry.id,
        entry.queue_id,
        entry.client,
        readable(bare(mail.sender)),
        readable(b" ".join(map(bare, mail.recipients)), 2000).lower(),
        # Mail that we were told to leave alone has no scan, and keeps its subject to itself.
        printable(decoded(mail.subject)) if scan and mail.subject else "",
        verdict.score if verdict else None,
        verdict.required if verdict else None,
        verdict.label if verdict else "unscanned",
        _ACTION_NAMES[decision.action] if decision else "pass",
        str(verdict.stage) if verdict else "",
        entry.note,
        _pack(scan.clues(CLUES_KEPT)) if scan else _NO_CLUES,
    )


def _queue_id(mail: Mail) -> str:
    return readable(mail.queue_id, 64) if mail.queue_id else "NOQUEUE"
