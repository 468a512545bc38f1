"""Mail that we held or tagged, and that nobody corrected in time, is guessed to be spam."""

import time
from collections.abc import Iterator
from math import inf

from spamicity.classifier.lessons import Trust
from spamicity.mail.canonical import canonical, identity
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.ledger import Ledger
from spamicity.training.trainer import LabelledMessage
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe

AUTO_LEARN_REPORTER = "unreviewed"  # The reporter of held mail that nobody looked at.

_RECENT = 30 * DAY
_HAM_FOR_EACH_GUESS = 2


def ripe_before(settings: Settings) -> float:
    """Mail that was held or tagged before this time is guessed to be spam."""
    grace = settings.retrain.guess_after_days
    return -inf if grace is None else time.time() - grace * DAY


class AutoLearner:
    """A model that learns its own verdicts runs away, unless real ham keeps pace."""

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger = ledger
        self.considered: list[str] = []  # Ids of held mail.
        grace = settings.retrain.guess_after_days
        self.ripe_before = ripe_before(settings)
        ham, guessed = ledger.count_ham_and_auto_learned(since=time.time() - _RECENT)
        self.room: int = 0 if grace is None else max(0, ham // _HAM_FOR_EACH_GUESS - guessed)

    def admits(self, content: bytes) -> bool:
        if not self.room or self._ledger.entries_of([identity(content)]):
            return False
        self.room -= 1
        return True

    def from_quarantine(self, quarantine: Quarantine) -> Iterator[LabelledMessage]:
        """Newest first. Those that find no room now may find it later."""
        if not self.room:
            return
        for id in quarantine.index.auto_learn_candidates(self.ripe_before, self.room):
            self.considered.append(id)
            try:
                with quarantine.open(id) as (_, file):
                    content = canonical(file, quarantine.settings.site)
            except (SpamicityError, OSError) as error:
                log.warning(f"{id} was not learned: {describe(error)}")
                continue
            if self.admits(content):
                yield LabelledMessage(content, True, Trust.AUTO_LEARNED, "quarantine", AUTO_LEARN_REPORTER)

    def mark_considered(self, quarantine: Quarantine) -> None:
        quarantine.index.mark_auto_learned(self.considered)
