"""This module takes a scan worker's part of the sample, the recent mail on which lessons are tried."""

import time
from collections import deque
from contextlib import AbstractContextManager

from spamicity.classifier.costs import Action
from spamicity.filtering.decision import Group
from spamicity.filtering.scan import Scan
from spamicity.mail.canonical import identity
from spamicity.mail.headers import Headers
from spamicity.mail.message_ids import keyed_hash, message_id_hash
from spamicity.people.directory import Directory
from spamicity.protocols.transaction import Mail
from spamicity.settings.schema import Settings
from spamicity.store.sample import MAX_FLAGGED, MAX_PASSED, MailSample, SampledMessage
from spamicity.training.tokenizing import token_format

SECONDS_PER_MESSAGE = 120  # Once it has taken enough to fill the sample, a worker takes one in this time.
MAX_RECIPIENTS = 20  # Only so many of a message's recipients are kept.
_TURN_LENGTH = 4


class _RateLimit:
    """This token bucket starts full. Once it is half empty, senders and recipients must take turns."""

    def __init__(self, size: int) -> None:
        self._fill_time = size * SECONDS_PER_MESSAGE
        self.open_at = time.monotonic() - self._fill_time
        self._latest: deque[bytes] = deque(maxlen=2 * _TURN_LENGTH)

    def admit(self, now: float, sender: bytes, recipient: bytes) -> bool:
        is_scarce = now - self.open_at < self._fill_time / 2
        if is_scarce and (sender in self._latest or recipient in self._latest):
            return False
        self._latest += sender, recipient
        self.open_at = max(self.open_at, now - self._fill_time) + SECONDS_PER_MESSAGE
        return True


class Sampler:
    """A sampler picks messages as they are delivered, and keeps their hashes until `flush` stores them."""

    def __init__(self, settings: Settings) -> None:
        self._limits = _RateLimit(2 * MAX_PASSED), _RateLimit(2 * MAX_FLAGGED)
        self._directory = Directory(settings)
        self._taken: deque[tuple[SampledMessage, list[str]]] = deque()

    def offer(self, mail: Mail, scan: Scan, group: Group) -> None:
        is_flagged = scan.verdict.label == "spam"
        limit, now = self._limits[is_flagged], time.monotonic()
        if now < limit.open_at or not group.recipients:
            return
        domain = mail.sender.rpartition(b"@")[2].lower()
        # What a rule or someone's taste decided against the model says nothing of the site's mail.
        if is_flagged == (group.action is Action.PASS) or len(self._taken) >= MAX_PASSED + MAX_FLAGGED:
            return
        if not limit.admit(now, domain, group.recipients[0].path.lower()):
            return
        model = scan.scanner.model
        message = SampledMessage(
            identity(scan.content),
            "",
            int(is_flagged),
            time.time(),
            message_id_hash(model.key, Headers(scan.content).value(b"message-id")),
            keyed_hash(model.key, b"sender", domain),
            keyed_hash(model.key, b"client", mail.client_address),
            token_format(model),
            scan.tokens.hashes,
        )
        self._taken.append((message, [each.key for each in group.recipients[:MAX_RECIPIENTS]]))

    def flush(self, database: AbstractContextManager[MailSample]) -> None:
        """Store what was taken. It leaves memory only then. One thread at a time may call it."""
        if not (taken := list(self._taken.copy())):
            return
        resolved = self._directory.resolve_many({key for _, keys in taken for key in keys})
        messages = []
        for message, keys in taken:
            people = {name for key in keys for name in resolved[key].people or [resolved[key].name]}
            messages.append(message._replace(people="\n".join(sorted(people)[:MAX_RECIPIENTS]).lower()))
        with database as sample:
            sample.add(messages)
        for _ in taken:
            self._taken.popleft()
