"""This module counts the flagged mail in the history, day by day."""

import time

from spamicity.settings.values import DAY
from spamicity.store.history import History, id_at


def flagged_by_day(history: History, days: int) -> dict[int, tuple[int, int]]:
    """Return the numbers of flagged and of all verdicts, by their age in whole days.

    Mail that was not scanned is left out, and so is mail from when the model could not yet tag any.
    """
    now, day = id_at(time.time()), id_at(DAY)
    rows = history.run(
        """SELECT (? - id) / ?, COUNT(CASE WHEN action <> 'pass' THEN 1 END), COUNT(*) FROM verdicts
        WHERE id > ? AND id <= ? AND score IS NOT NULL AND stage <> 'learning' GROUP BY 1""",
        [now, day, now - days * day, now],
    )
    return {int(age): (flagged, total) for age, flagged, total in rows}
