"""This module auto-learns as spam the mail that the model itself held, and that nobody reviewed in time."""

import time
from collections.abc import Iterator

from spamicity.classifier.lessons import Trust
from spamicity.mail.canonical import MAX_HEADER_BYTES, canonical, identity
from spamicity.mail.headers import Headers
from spamicity.quarantine.envelope import HELD_BY_MODEL
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.ledger import Ledger
from spamicity.store.waiting import WaitingLessons
from spamicity.training.trainer import LabelledMessage
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe

AUTO_LEARN_REPORTER = "unreviewed"  # This stands as the reporter of held mail that nobody looked at.

MAX_READ = 10_000  # One retraining looks at so many held messages.
_QUOTA_WINDOW = 30 * DAY
_HAM_PER_AUTO_LEARNED = 2


def was_tagged(start: bytes) -> bool | None:
    """Say from a message's first bytes whether we tagged it. Return None if it has no verdict."""
    start = start[:MAX_HEADER_BYTES]
    head = Headers(start, start.find(b"\n") + 1 if start.startswith(b"From ") else 0)
    if head.value(b"x-spam-flag").lower() == b"yes":
        return True
    return False if head.value(b"x-spam-status") else None


class AutoLearner:
    """An auto-learner admits messages to one retraining, as far as its quota goes.

    A model that learns its own verdicts drifts, so the quota depends on the ham that people supply.
    """

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger = ledger
        self.considered: list[str] = []  # The ids of the held messages that it has read.
        self._grace_days = settings.retrain.guess_after_days
        since = time.time() - _QUOTA_WINDOW
        ham, auto_learned = ledger.count_ham_and_auto_learned(since)
        auto_learned += WaitingLessons(ledger).count_auto_learned(since)
        self._remaining = max(0, ham // _HAM_PER_AUTO_LEARNED - auto_learned)

    def read_quarantine(self, quarantine: Quarantine) -> Iterator[LabelledMessage]:
        """Yield held messages, newest first. Those over the quota are left for a later retraining."""
        if self._grace_days is None:
            return
        for id in quarantine.index.auto_learn_candidates(time.time() - self._grace_days * DAY, MAX_READ):
            if not self._remaining:
                return
            self.considered.append(id)
            try:
                with quarantine.open(id) as (envelope, file):
                    if envelope.held_by != HELD_BY_MODEL:
                        continue
                    content = canonical(file, quarantine.settings.site)
            except (SpamicityError, OSError) as error:
                log.warning(f"{id} was not learned: {describe(error)}")
                continue
            if not self._ledger.entries_of([identity(content)]):
                self._remaining -= 1
                yield LabelledMessage(content, True, Trust.AUTO_LEARNED, "quarantine", AUTO_LEARN_REPORTER)
