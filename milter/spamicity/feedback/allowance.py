"""How much one person may teach."""

import re
import time
from collections import Counter

from spamicity import log
from spamicity.bayes.lessons import Trust
from spamicity.learning.trainer import Teaching
from spamicity.message.identity import identity
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Ledger
from spamicity.text import printable

DAY = 86400


class Allowance:
    """Make it within a training, so that the count holds across routes, processes and hosts.

    Each label and trust is counted apart: a busy Archive must not use up its owner's corrections.
    """

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger = ledger
        self._per_day = settings.reports.per_day
        self._used: Counter[tuple[str, bool, int]] = Counter()
        self._granted: set[tuple[bytes, str, bool]] = set()
        self._over: Counter[str] = Counter()
        query = """SELECT reporter, is_spam, trust, COUNT(*) FROM lessons
            WHERE learned_at > ? AND source != 'train' GROUP BY reporter, is_spam, trust"""
        for reporter, is_spam, trust, count in ledger.run(query, [time.time() - DAY]):
            self._used[_person(reporter), bool(is_spam), trust] += count

    def admits(self, teaching: Teaching) -> bool:
        """Saying the same thing again is free."""
        reporter = printable(teaching.reporter).lower()
        word = identity(teaching.content), reporter, teaching.is_spam
        query = "SELECT is_spam FROM lessons WHERE identity = ? AND reporter = ? ORDER BY seq DESC LIMIT 1"
        if word in self._granted or self._ledger.run(query, word[:2]) == [(teaching.is_spam,)]:
            return True
        kind = _person(reporter), teaching.is_spam, int(teaching.trust)
        if self._used[kind] >= self._per_day:
            self._over[reporter] += teaching.trust != Trust.GUESSED
            return False
        self._used[kind] += 1
        self._granted.add(word)
        return True

    def warn(self) -> None:
        for reporter, count in (+self._over).items():
            log.warning(f"{reporter} is over the cap (reports.per_day: {self._per_day}): {count} not learned")


def _person(reporter: str) -> str:
    """Anyone can make up more addresses with a plus sign."""
    return re.sub(r"\+[^@]*", "", reporter)
