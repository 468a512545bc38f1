"""`doctor` notices a jump in the share of mail flagged, and takes no ordinary day for one."""

import time

import pytest

from spamicity.admin.doctor.findings import CheckContext, Level
from spamicity.admin.doctor.learning import flagged_share
from spamicity.store.history import History, Record, id_at


@pytest.mark.parametrize(
    ("days", "level"),
    [
        pytest.param([(120, 200), *[(40, 200)] * 7], Level.WARNING, id="jump"),
        pytest.param([(28, 30), *[(3, 15)] * 7], Level.WARNING, id="small site, large jump"),
        pytest.param([(12, 25), *[(3, 15)] * 7], Level.OK, id="small site, chance"),
        pytest.param([(5, 5), *[(0, 5)] * 7], Level.OK, id="tiny site"),
        pytest.param([(60, 80), *[(60, 300)] * 5, (60, 85), (60, 75)], Level.OK, id="weekend"),
        pytest.param([(120, 200), (40, 200)], Level.OK, id="new site"),
    ],
)
def test_the_last_day_against_the_week(stored, days, level):
    records = [
        Record(
            id_at(time.time() - (age + 0.5) * 86400) + n,
            *[""] * 5,
            0.0,
            2.3,
            "",
            action,
            "mature",
            "",
            b"\x90",
        )
        for age, (flagged, total) in enumerate(days)
        for n, action in enumerate(["tag"] * flagged + ["pass"] * (total - flagged))
    ]
    with History(stored.settings) as history:
        history.add(records)
    [finding] = flagged_share(CheckContext(stored.config, stored.settings, None))
    assert finding.level is level, finding.text
