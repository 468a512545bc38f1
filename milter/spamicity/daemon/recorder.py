"""The record of each message: one log line, the counters, and a row of history."""

from collections import deque
from contextlib import AbstractContextManager
from itertools import islice

from msgspec import Raw, msgpack

from spamicity.classifier.costs import Action
from spamicity.daemon.counters import Counters
from spamicity.filtering.policy import Decision
from spamicity.filtering.scan import Scan
from spamicity.mail.headers import MAX_VALUE_LENGTH, decoded
from spamicity.protocols.transaction import Mail, Recipient
from spamicity.settings.schema import Settings
from spamicity.store.history import MAX_CLUES_KEPT, History, Record, new_id
from spamicity.util import log
from spamicity.util.errors import describe
from spamicity.util.text import printable, readable

MAX_WAITING = 50_000  # Rows kept in memory while the database is away.
_ROWS_AT_ONCE = 2000
_MAX_RECIPIENTS_LENGTH = 2000  # Bytes.
_MAX_RECIPIENTS = 500
_ACTION_NAMES = tuple(map(str, Action))

_Outcome = tuple[float | None, float | None, str, str, str, str]  # As in a Record, from score to note.
# A row before its text is made printable. It waits packed, as objects kept between messages slow the next.
_Draft = tuple[int, str, str, bytes, bytes, bytes, _Outcome, Raw]

_pack = msgpack.Encoder().encode
_unpack = msgpack.Decoder(_Draft).decode


class VerdictRecorder:
    def __init__(self, settings: Settings, counters: Counters) -> None:
        self._counters = counters
        self._keeps_history = settings.history.keep_days > 0
        self._drafts: deque[bytes] = deque()
        self._rows: deque[Record] = deque()

    def judged(
        self, mail: Mail, scan: Scan, decision: Decision, recipients: list[Recipient], held_as: str = ""
    ) -> None:
        action, verdict, note = _ACTION_NAMES[decision.action], decision.verdict, decision.note
        self._counters.add(action)
        fields = f"action={action} verdict={verdict.label} score={verdict.score:.3f}"
        fields += f"{note and f' note={note}'}{held_as and f' held={held_as}'}"
        if decision.missing_proof:
            unproven = f"an allow rule matches, but {decision.missing_proof}"
            log.info(f"{_queue_id(mail)}: {unproven}")
            fields, note = f"{fields} allow=unproven", f"{note}; {unproven}".removeprefix("; ")
        outcome = verdict.score, verdict.required, verdict.label, action, verdict.stage, note
        self._log(fields, mail, recipients, scan, outcome)

    def deferred(self, mail: Mail, problem: str) -> None:
        log.warning(f"{_queue_id(mail)}: deferred, so that its sender splits it by recipient: {problem}")

    def skipped(self, mail: Mail, reason: str) -> None:
        self._counters.add("skipped")
        self._log_unscanned(mail, reason)

    def unscanned(self, mail: Mail, problem: str) -> None:
        log.warning(f"{_queue_id(mail)}: passed unscanned: {problem}")
        self._counters.add("unscanned")
        self._log_unscanned(mail, "fault")

    def hold_failed(self, mail: Mail, problem: str) -> None:
        log.warning(f"{_queue_id(mail)}: delivered, as it could not be held: {problem}")
        self._counters.add("hold_failures")

    def flush(self, database: AbstractContextManager[History]) -> None:
        """Rows leave memory only once they are stored. One thread at a time may call it."""
        for _ in range(len(self._drafts)):
            self._rows.append(_record(_unpack(self._drafts.popleft())))
        while rows := list(islice(self._rows, _ROWS_AT_ONCE)):
            with database as history:
                history.add(rows)
            for _ in rows:
                self._rows.popleft()

    def _log_unscanned(self, mail: Mail, note: str) -> None:
        outcome = None, None, "unscanned", "pass", "", note
        self._log(f"action=pass verdict=unscanned note={note}", mail, mail.recipients, None, outcome)

    def _log(
        self, fields: str, mail: Mail, recipients: list[Recipient], scan: Scan | None, outcome: _Outcome
    ) -> None:
        queue_id, client = _queue_id(mail), mail.client_address.decode() or "unknown"
        log.mail(queue_id, f"{fields} client={client} recipients={len(recipients)} size={mail.size}")
        if not self._keeps_history:
            return
        if len(self._drafts) + len(self._rows) >= MAX_WAITING:
            self._counters.add("history_dropped")
            return
        paths = b" ".join([each.resolved or each.path for each in recipients[:_MAX_RECIPIENTS]])[
            :_MAX_RECIPIENTS_LENGTH
        ]
        # Mail that we were told to leave alone has no scan, and keeps its subject to itself.
        subject = mail.subject[:MAX_VALUE_LENGTH] if scan and mail.subject else b""
        try:
            clues = scan.clues(MAX_CLUES_KEPT) if scan else []
            draft = (
                new_id(),
                queue_id,
                client,
                mail.sender[:_MAX_RECIPIENTS_LENGTH],
                paths,
                subject,
                outcome,
                clues,
            )
            self._drafts.append(_pack(draft))
        except Exception as error:  # The message must not suffer for it.
            log.warning(f"{queue_id}: its verdict was not recorded: {describe(error)}")


def _record(draft: _Draft) -> Record:
    row_id, queue_id, client, sender, recipients, subject, outcome, clues = draft
    return Record(
        row_id,
        queue_id,
        client,
        readable(sender),
        readable(recipients, _MAX_RECIPIENTS_LENGTH).lower(),
        printable(decoded(subject)),
        *outcome,
        bytes(clues),
    )


def _queue_id(mail: Mail) -> str:
    return readable(mail.queue_id, 64) if mail.queue_id else "NOQUEUE"
