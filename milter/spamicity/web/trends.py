"""This view plots the volume, scores and corrections of the last two weeks."""

from bisect import bisect
from collections import Counter, defaultdict
from datetime import date, datetime, timedelta
from itertools import pairwise

from aiohttp import web

from spamicity.admin.status import read_status
from spamicity.classifier.costs import Action
from spamicity.evaluation.plot import Axis, Series, bar_plot, score_histogram
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.engine import Row
from spamicity.store.history import History
from spamicity.store.ledger import Ledger
from spamicity.util.templates import when
from spamicity.web.request import LOCK_TIMEOUT, PageRequest

_DAYS = 14
_MAX_SAMPLE_PER_HOUR = 100
# Each kind of correction has a name and a CSS class.
_RESCUED = "good mail rescued", "ham"
_REPORTED = "missed spam reported", "spam"
_CONFIRMED = "held spam confirmed", "plain"

Heights = defaultdict[str, dict[float, float]]


class Traffic:
    """This counts messages by action. Each hour's total is exact, but a busy hour is split by a sample."""

    def __init__(self, history: History, midnights: list[float]) -> None:
        self.by_day: Heights = defaultdict(lambda: defaultdict(float))
        self.by_score: Heights = defaultdict(lambda: defaultdict(float))
        self.total = 0
        self.is_sampled = False
        for day, (start, end) in enumerate(pairwise(midnights)):
            hours = [*range(int(start), int(end), 3600), end]
            self._add_day(day, *history.sample_periods(hours, _MAX_SAMPLE_PER_HOUR))

    def _add_day(self, day: int, totals: Row, sample: list[Row]) -> None:
        self.total += sum(totals)
        self.is_sampled |= max(totals) > _MAX_SAMPLE_PER_HOUR
        for hour, action, score, count in sample:
            messages = count * max(1, totals[hour] / _MAX_SAMPLE_PER_HOUR)
            self.by_day[action][day] += messages
            if score is not None:
                self.by_score[action][score] += messages


def show_plots(request: PageRequest, quarantine: Quarantine) -> web.Response:
    days = [date.today() + timedelta(offset) for offset in range(1 - _DAYS, 2)]
    midnights = [datetime(day.year, day.month, day.day).timestamp() for day in days]
    with History(request.settings, LOCK_TIMEOUT) as history:
        traffic = Traffic(history, midnights)
    corrections = _count_corrections(request.settings, midnights)
    status = read_status(request.settings)
    ticks = [(day + 0.5, when(midnights[day], "%-d %b")) for day in range(_DAYS - 1, -1, -3)]
    day_axis = Axis("", 0, _DAYS, ticks)
    return request.render(
        "trends",
        days=_DAYS,
        status=status,
        traffic=traffic,
        corrected={name: sum(heights.values()) for name, _, heights in corrections},
        volume=bar_plot("Messages a day, by action", day_axis, "messages", _by_action(traffic.by_day)),
        scores=score_histogram(_by_action(traffic.by_score), status.thresholds),
        corrections=bar_plot("Corrections a day", day_axis, "corrections", corrections),
    )


def _by_action(heights: Heights) -> list[Series]:
    return [(name, name, heights[name]) for name in map(str, Action) if name in heights]


def _count_corrections(settings: Settings, midnights: list[float]) -> list[Series]:
    by_day: dict[tuple[str, str], Counter[float]] = {
        kind: Counter() for kind in (_RESCUED, _REPORTED, _CONFIRMED)
    }
    with Ledger(settings, LOCK_TIMEOUT) as ledger:
        for learned_at, is_spam, source in ledger.corrections_since(midnights[0]):
            kind = (_CONFIRMED if source == "quarantine" else _REPORTED) if is_spam else _RESCUED
            by_day[kind][bisect(midnights, learned_at) - 1] += 1
    return [(name, css_class, {**counts}) for (name, css_class), counts in by_day.items()]
