"""The record of each message: one log line, the counters, and a row of history."""

from collections import deque

from msgspec import msgpack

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


class Journal:
    def __init__(self, settings: Settings, counters: Counters) -> None:
        self._counters = counters
        self._keeps_history = settings.history.keep_days > 0
        self._waiting: deque[Record] = deque()

    def judged(self, mail: Mail, scan: Scan, decision: Decision, held_as: str = "") -> None:
        verdict, action = decision.verdict, str(decision.action)
        fields: dict[str, str | int | float] = {
            "action": action,
            "verdict": verdict.label,
            "score": round(verdict.score, 3),
        }
        if decision.note:
            fields["note"] = decision.note
        if held_as:
            fields["held"] = held_as
        self._counters.add(action)
        self._note(mail, fields, scan, decision)

    def skipped(self, mail: Mail, reason: str) -> None:
        self._counters.add("skipped")
        self._note(mail, {"action": "pass", "verdict": "unscanned", "note": reason})

    def unscanned(self, mail: Mail, problem: str) -> None:
        log.warning(f"{_queue_id(mail)}: passed unscanned: {problem}")
        self._counters.add("unscanned")
        self._note(mail, {"action": "pass", "verdict": "unscanned", "note": "fault"})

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

    def _note(
        self,
        mail: Mail,
        fields: dict[str, str | int | float],
        scan: Scan | None = None,
        decision: Decision | None = None,
    ) -> None:
        queue_id, client = _queue_id(mail), mail.client_address.decode() or "unknown"
        fields["client"], fields["recipients"], fields["size"] = client, len(mail.recipients), mail.size
        log.mail(queue_id, fields)
        if not self._keeps_history:
            return
        if len(self._waiting) >= MOST_WAITING:
            self._counters.add("history_dropped")
            return
        # Mail that we were told to leave alone keeps its subject to itself.
        subject = (mail.subject or b"")[:1000] if scan else b""
        verdict = decision.verdict if decision else None
        self._waiting.append(
            Record(
                new_id(),
                queue_id,
                client,
                readable(bare(mail.sender)),
                readable(b" ".join(map(bare, mail.recipients)), 2000).lower(),
                printable(decoded(subject)) if b"=?" in subject else readable(subject.strip()),
                verdict.score if verdict else None,
                verdict.required if verdict else None,
                str(fields["verdict"]),
                str(fields["action"]),
                str(verdict.stage) if verdict else "",
                str(fields.get("note", "")),
                msgpack.encode(scan.clues(CLUES_KEPT)) if scan else _NO_CLUES,
            )
        )


def _queue_id(mail: Mail) -> str:
    return readable(mail.queue_id, 64) or "NOQUEUE"
