"""This module notes the mail that the site's people send, as keyed hashes. None of its text is kept."""

import time
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import NamedTuple

from spamicity.filtering.correspondents import hashes_of_sent, is_automatic
from spamicity.mail.headers import HeaderNameTable, Headers
from spamicity.mail.message_ids import message_id_hash
from spamicity.people.names import resolve_names
from spamicity.protocols.transaction import Mail
from spamicity.settings.schema import Settings
from spamicity.store.answers import Answered, Answers
from spamicity.store.correspondents import Correspondents
from spamicity.store.held import HeldIndex
from spamicity.util.text import readable

MAX_WAITING = 10_000  # So many messages are kept in memory while the database is away.
_MESSAGES_AT_ONCE = 500
# Forwarded mail keeps the envelope sender that a stranger chose.
_FORWARDING_FIELDS = HeaderNameTable(
    dict.fromkeys(b"delivered-to x-sieve-redirected-from resent-from x-spam-status".split(), 1)
)


class _Sent(NamedTuple):
    login: str
    sender: str
    hashes: Sequence[int]
    answered: int | None
    sent_at: float


class SentMail:
    """Hashes each sent message at once, and keeps the hashes until `flush` stores them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._waiting: deque[_Sent] = deque(maxlen=MAX_WAITING)
        self._batch: list[_Sent] = []

    def note(self, mail: Mail, headers: Headers, key: int) -> None:
        if not mail.sender or is_automatic(headers):
            return
        if not mail.login and any(headers.kinds(_FORWARDING_FIELDS)):
            return
        hashes = array("q", hashes_of_sent(key, headers, (each.path for each in mail.recipients)))
        answered = message_id_hash(key, headers.value(b"in-reply-to"))
        self._waiting.append(
            _Sent(readable(mail.login), readable(mail.sender), hashes, answered, time.time())
        )

    def flush(self, database: AbstractContextManager[HeldIndex]) -> None:
        """Store what is waiting. After a failure it still waits. One thread at a time may call it."""
        while self._batch or self._waiting:
            self._batch = self._batch or list(islice(self._drain(), _MESSAGES_AT_ONCE))
            names = (name for each in self._batch for name in (each.login, each.sender) if name)
            people = resolve_names(self._settings, names)
            rows, answers = [], []
            for sent in self._batch:
                # Someone who has logged in can name any envelope sender, so only their login counts.
                sender = people[sent.sender]
                if not (sent.login or sender.is_one_person or sender.is_temporary):
                    continue
                person = people[sent.login or sent.sender].name
                alias = sender.path[0] if sender.name == person != sender.path[0] else ""
                rows += [(person, hash, sent.sent_at, alias) for hash in sent.hashes]
                if sent.answered is not None:
                    answers.append(Answered(sent.answered, person, sent.sent_at))
            if rows or answers:
                with database as index, index.writing():
                    Correspondents(index).add(rows)
                    Answers(index).add(answers)
            self._batch = []

    def _drain(self) -> Iterator[_Sent]:
        while self._waiting:
            yield self._waiting.popleft()
