"""This module auto-learns as spam the mail that we held or tagged, and that nobody corrected in time."""

import time
from collections.abc import Iterator
from math import inf

from spamicity.classifier.lessons import Trust
from spamicity.mail.canonical import MAX_HEADER_BYTES, canonical, identity
from spamicity.mail.headers import Headers
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.ledger import Ledger
from spamicity.training.trainer import LabelledMessage
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe

AUTO_LEARN_REPORTER = "unreviewed"  # This stands as the reporter of held mail that nobody looked at.

_QUOTA_WINDOW = 30 * DAY
_HAM_PER_AUTO_LEARNED = 2


def was_tagged(start: bytes) -> bool | None:
    """Say from a message's first bytes whether we tagged it. Return None if it has no verdict."""
    start = start[:MAX_HEADER_BYTES]
    head = Headers(start, start.find(b"\n") + 1 if start.startswith(b"From ") else 0)
    if head.value(b"x-spam-flag").lower() == b"yes":
        return True
    return False if head.value(b"x-spam-status") else None


def auto_learn_cutoff(settings: Settings) -> float:
    """Return the time before which mail must have been held or tagged to be auto-learned."""
    grace = settings.retrain.guess_after_days
    return -inf if grace is None else time.time() - grace * DAY


class AutoLearner:
    """An auto-learner admits messages to one retraining, as far as its quota goes.

    A model that learns its own verdicts drifts, so the quota depends on the ham that people supply.
    """

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger = ledger
        self.considered: list[str] = []  # The ids of the held messages that it has read.
        self.cutoff = auto_learn_cutoff(settings)
        ham, auto_learned = ledger.count_ham_and_auto_learned(since=time.time() - _QUOTA_WINDOW)
        self.remaining: int = (
            0 if self.cutoff == -inf else max(0, ham // _HAM_PER_AUTO_LEARNED - auto_learned)
        )

    def admit(self, content: bytes) -> bool:
        """Say whether to auto-learn this message, and if so count it against the quota."""
        if not self.remaining or self._ledger.entries_of([identity(content)]):
            return False
        self.remaining -= 1
        return True

    def read_quarantine(self, quarantine: Quarantine) -> Iterator[LabelledMessage]:
        """Yield held messages, newest first. Those over the quota are left for a later retraining."""
        for id in quarantine.index.auto_learn_candidates(self.cutoff, self.remaining):
            self.considered.append(id)
            try:
                with quarantine.open(id) as (_, file):
                    content = canonical(file, quarantine.settings.site)
            except (SpamicityError, OSError) as error:
                log.warning(f"{id} was not learned: {describe(error)}")
                continue
            if self.admit(content):
                yield LabelledMessage(content, True, Trust.AUTO_LEARNED, "quarantine", AUTO_LEARN_REPORTER)
