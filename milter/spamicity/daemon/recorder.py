"""This module records each message in the log, the counters and the history."""

from collections import deque
from contextlib import AbstractContextManager
from itertools import islice

from msgspec import msgpack

from spamicity.classifier.costs import Action
from spamicity.daemon.counters import Counters
from spamicity.daemon.sampler import Sampler
from spamicity.filtering.decision import Decision, Group
from spamicity.filtering.scan import Scan
from spamicity.mail.header_text import header_text
from spamicity.mail.headers import Headers
from spamicity.protocols.transaction import Mail, Recipient
from spamicity.settings.schema import Settings
from spamicity.store.history import MAX_CLUES_KEPT, History, Record, new_id
from spamicity.util import log
from spamicity.util.errors import describe
from spamicity.util.text import printable, readable

MAX_WAITING = 50_000  # So many rows are kept in memory while the database is away.
_ROWS_AT_ONCE = 2000
_MAX_RECIPIENTS_LENGTH = 2000
_ACTION_NAMES = tuple(map(str, Action))


class VerdictRecorder:
    """Logs and counts each outcome at once, and keeps its history row until `flush` stores it."""

    def __init__(self, settings: Settings, counters: Counters) -> None:
        self._counters = counters
        self._keeps_history = settings.history.keep_days > 0
        self.sampler = Sampler(settings)
        self._rows: deque[Record] = deque()

    def record(self, mail: Mail, scan: Scan, group: Group, held_as: str = "") -> None:
        """Write one record for the recipients of each distinct decision."""
        self.sampler.offer(mail, scan, group)
        if len(group.decisions) == 1:
            self._record(mail, scan, group.decisions[0], group.recipients, held_as)
            return
        by_decision: dict[Decision, list[Recipient]] = {}
        for recipient, decision in zip(group.recipients, group.decisions, strict=True):
            by_decision.setdefault(decision, []).append(recipient)
        for decision, recipients in by_decision.items():
            self._record(mail, scan, decision, recipients, held_as)

    def record_skipped(self, mail: Mail, reason: str) -> None:
        self._counters.add("skipped")
        self._record(mail, None, Decision(Action.PASS, None, reason), mail.recipients)

    def record_fault(self, mail: Mail, error: BaseException | None) -> None:
        self.warn(mail, f"passed unscanned: {error and describe(error)}", "unscanned")
        self._record(mail, None, Decision(Action.PASS, None, "fault"), mail.recipients)

    def warn(self, mail: Mail, problem: str, counter: str = "") -> None:
        log.warning(f"{_queue_id(mail)}: {problem}")
        if counter:
            self._counters.add(counter)

    def flush(self, database: AbstractContextManager[History]) -> None:
        """Store the waiting rows. They leave memory only then. One thread at a time may call it."""
        for _ in range(0, len(self._rows), _ROWS_AT_ONCE):
            rows = list(islice(self._rows, _ROWS_AT_ONCE))
            with database as history:
                history.add(rows)
            for _ in rows:
                self._rows.popleft()

    def _record(
        self,
        mail: Mail,
        scan: Scan | None,
        decision: Decision,
        recipients: list[Recipient],
        held_as: str = "",
    ) -> None:
        queue_id, client = _queue_id(mail), mail.client_address.decode() or "unknown"
        action, verdict, note = _ACTION_NAMES[decision.action], decision.verdict, decision.note
        label, score = (verdict.label, verdict.score) if verdict else ("unscanned", None)
        event = log.MailEvent(
            queue_id, action, label, client, len(recipients), mail.size, score, note, held_as
        )
        if verdict:
            self._counters.add(action)
        if decision.missing_proof:
            unproven = f"an allow rule matches, but {decision.missing_proof}"
            log.info(f"{queue_id}: {unproven}")
            event.allow, note = "unproven", f"{note}; {unproven}".removeprefix("; ")
        log.mail(event)
        if not self._keeps_history:
            return
        if len(self._rows) >= MAX_WAITING:
            self._counters.add("history_dropped")
            return
        try:
            paths = b" ".join([each.resolved or each.path for each in recipients])
            row = Record(
                new_id(),
                queue_id,
                client,
                readable(mail.sender),
                readable(paths, _MAX_RECIPIENTS_LENGTH).lower(),
                # Mail that we leave alone has no scan, and keeps its subject to itself.
                printable(header_text(mail.subject)) if scan and mail.subject else "",
                score,
                verdict.required if verdict else None,
                label,
                action,
                verdict.stage if verdict else "",
                note,
                msgpack.encode([*decision.personal_clues, *scan.shares(MAX_CLUES_KEPT)] if scan else []),
                readable(Headers(scan.content).value(b"message-id")) if scan else "",
                held_as,
            )
            self._rows.append(row)
        except Exception as error:  # The message must not suffer for it.
            self.warn(mail, f"its verdict was not recorded: {describe(error)}")


def _queue_id(mail: Mail) -> str:
    return readable(mail.queue_id, 64) if mail.queue_id else "NOQUEUE"
