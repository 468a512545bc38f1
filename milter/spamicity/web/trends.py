"""Plots of the last two weeks: volume, scores and corrections."""

from bisect import bisect
from collections import Counter, defaultdict
from datetime import date, datetime, timedelta
from itertools import pairwise

from aiohttp import web

from spamicity.admin.status import status_of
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
_SAMPLE_AN_HOUR = 100
# Each kind of correction has a name and a CSS class.
_RESCUED = "good mail rescued", "ham"
_REPORTED = "missed spam reported", "spam"
_CONFIRMED = "held spam confirmed", "plain"

Heights = defaultdict[str, dict[float, float]]


class Traffic:
    """Messages by action. Each hour's total is exact, and a busy hour is split as its first verdicts were."""

    def __init__(self, history: History, midnights: list[float]) -> None:
        self.by_day: Heights = defaultdict(lambda: defaultdict(float))
        self.by_score: Heights = defaultdict(lambda: defaultdict(float))
        self.total = 0
        self.is_sampled = False
        for day, (start, end) in enumerate(pairwise(midnights)):
            hours = [*range(int(start), int(end), 3600), end]
            self._add_day(day, *history.sample_periods(hours, _SAMPLE_AN_HOUR))

    def _add_day(self, day: int, totals: Row, sample: list[Row]) -> None:
        self.total += sum(totals)
        self.is_sampled |= max(totals) > _SAMPLE_AN_HOUR
        for hour, action, score, count in sample:
            messages = count * max(1, totals[hour] / _SAMPLE_AN_HOUR)
            self.by_day[action][day] += messages
            if score is not None:
                self.by_score[action][score] += messages


def plots(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    days = [date.today() + timedelta(offset) for offset in range(1 - _DAYS, 2)]
    midnights = [datetime(day.year, day.month, day.day).timestamp() for day in days]
    with History(page_request.settings, LOCK_TIMEOUT) as history:
        traffic = Traffic(history, midnights)
    corrections = _corrections(page_request.settings, midnights)
    status = status_of(page_request.settings)
    ticks = [(day + 0.5, when(midnights[day], "%-d %b")) for day in range(_DAYS - 1, -1, -3)]
    calendar = Axis("", 0, _DAYS, ticks)
    return page_request.page(
        "trends",
        days=_DAYS,
        status=status,
        traffic=traffic,
        corrected={name: sum(heights.values()) for name, _, heights in corrections},
        volume=bar_plot("Messages a day, by action", calendar, "messages", _by_action(traffic.by_day)),
        scores=score_histogram(_by_action(traffic.by_score), status.bounds),
        corrections=bar_plot("Corrections a day", calendar, "corrections", corrections),
    )


def _by_action(heights: Heights) -> list[Series]:
    return [(name, name, heights[name]) for name in map(str, Action) if name in heights]


def _corrections(settings: Settings, midnights: list[float]) -> list[Series]:
    by_day: dict[tuple[str, str], Counter[float]] = {
        kind: Counter() for kind in (_RESCUED, _REPORTED, _CONFIRMED)
    }
    with Ledger(settings, LOCK_TIMEOUT) as ledger:
        for learned_at, is_spam, source in ledger.corrections_since(midnights[0]):
            kind = (_CONFIRMED if source == "quarantine" else _REPORTED) if is_spam else _RESCUED
            by_day[kind][bisect(midnights, learned_at) - 1] += 1
    return [(name, css_class, {**counts}) for (name, css_class), counts in by_day.items()]
