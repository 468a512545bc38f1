"""This module gathers the mail on which a change to the model is tried, and scores it."""

from collections.abc import Sequence
from typing import NamedTuple

from spamicity.classifier.model import Model
from spamicity.settings.schema import Settings
from spamicity.store.engine import StoreError
from spamicity.store.ledger import Entry, Ledger
from spamicity.store.sample import MailSample
from spamicity.training import replica
from spamicity.training.tokenizing import token_format
from spamicity.util import log

_MAX_CACHED_BYTES = 16 * 1024 * 1024
_cache: dict[tuple[bytes, bytes], bytes] = {}  # The key is a token format and a message's identity.


class TrialMessage(NamedTuple):
    """This is a message from the sample, or one that the ledger has a lesson of."""

    identity: bytes
    hashes: bytes
    is_spam: bool  # For the sample, this is only the verdict that it got.
    people: frozenset[str]  # They got it, or they taught it.
    seen_at: float
    sender: int | None = None  # A hash of its domain.
    lesson: Entry | None = None

    def score(self, model: Model, lesson: Entry | None) -> float:
        """Return the score that the message would get if `lesson`, its own, had not been learned."""
        if lesson is None:
            return model.weigh(self.hashes, exact=False).score
        model.subtract(self.hashes, lesson.is_spam, lesson.weight or 0)
        score = model.weigh(self.hashes, exact=False).score
        model.add(self.hashes, lesson.is_spam, lesson.weight or 0)
        return score


def read_sample(settings: Settings, model: Model) -> list[TrialMessage]:
    try:
        with MailSample(settings) as sample:
            rows = sample.read(token_format(model))
    except StoreError as error:
        log.warning(f"lessons are tried without the sample of recent mail: {error}")
        return []
    return [
        TrialMessage(
            each.identity,
            each.hashes,
            bool(each.is_flagged),
            frozenset(each.people.split("\n")),
            each.seen_at,
            each.sender_hash,
        )
        for each in rows
    ]


def read_lessons(ledger: Ledger, model: Model, is_spam: bool, limit: int) -> list[TrialMessage]:
    """Return the latest messages of one class that people labelled. Those of `train` are nobody's own."""
    latest = ledger.lessons_of(ledger.recent_identities(is_spam, limit)).values()
    lessons = [lesson for lesson in latest if lesson.is_spam == is_spam]
    return [
        TrialMessage(
            each.identity,
            hashes,
            is_spam,
            frozenset(["" if each.source == "train" else each.reporter]),
            each.learned_at,
            lesson=each,
        )
        for each, hashes in zip(lessons, cached_hashes(ledger, model, lessons), strict=True)
    ]


def cached_hashes(ledger: Ledger, model: Model, entries: Sequence[Entry]) -> list[bytes]:
    """Return the entries' token hashes. One trial after another reads much the same lessons."""
    prefix = token_format(model)
    found = {each.identity: _cache.get((prefix, each.identity)) for each in entries}
    missing = [each for each in entries if found[each.identity] is None]
    if missing:
        if sum(map(len, list(_cache.values()))) > _MAX_CACHED_BYTES:
            _cache.clear()
        for each, hashes in zip(missing, replica.hashes_of(ledger, model, missing), strict=True):
            found[each.identity] = _cache[prefix, each.identity] = hashes
    return [found[each.identity] or b"" for each in entries]
