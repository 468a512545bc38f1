"""Plots of the last two weeks: volume, scores and corrections."""

from bisect import bisect
from collections import Counter, defaultdict
from datetime import date, datetime, timedelta
from itertools import pairwise

from aiohttp import web

from spamicity.admin.status import status_of
from spamicity.classifier.costs import Action
from spamicity.classifier.lessons import Trust
from spamicity.evaluation.plot import Axis, Series, bar_plot, score_histogram
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.history import History, id_at
from spamicity.store.ledger import Ledger
from spamicity.util.templates import when
from spamicity.web.request import LOCK_TIMEOUT, PageRequest

_DAYS = 14
_SAMPLE_AN_HOUR = 100
_CORRECTIONS = {
    "good mail rescued": ("ham", "is_spam = 0"),
    "missed spam reported": ("spam", "is_spam = 1 AND source <> 'quarantine'"),
    "held spam confirmed": ("plain", "is_spam = 1 AND source = 'quarantine'"),
}

Heights = defaultdict[str, dict[float, float]]


class Traffic:
    """Messages by action. Each hour's total is exact, and a busy hour is split as its first verdicts were."""

    def __init__(self, history: History, midnights: list[float]) -> None:
        self.by_day: Heights = defaultdict(lambda: defaultdict(float))
        self.by_score: Heights = defaultdict(lambda: defaultdict(float))
        self.total = 0
        self.is_sampled = False
        for day, (start, end) in enumerate(pairwise(midnights)):
            hours = list(pairwise(map(id_at, [*range(int(start), int(end), 3600), end])))
            self._add_day(history, day, hours)

    def _add_day(self, history: History, day: int, hours: list[tuple[int, int]]) -> None:
        rows, ids = "FROM verdicts WHERE id >= ? AND id < ?", [id for hour in hours for id in hour]
        [totals] = history.run("SELECT " + ", ".join([f"(SELECT COUNT(*) {rows})"] * len(hours)), ids)
        self.total += sum(totals)
        self.is_sampled |= max(totals) > _SAMPLE_AN_HOUR
        samples = " UNION ALL ".join(
            f"""SELECT {hour}, action, ROUND(score - 0.5), COUNT(*)
            FROM (SELECT action, score {rows} ORDER BY id LIMIT {_SAMPLE_AN_HOUR}) sample GROUP BY 2, 3"""
            for hour in range(len(hours))
        )
        for hour, action, score, count in history.run(samples, ids):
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
    query = "SELECT learned_at FROM lessons WHERE learned_at >= ? AND trust >= ? AND retired_by IS NULL AND "
    series: list[Series] = []
    with Ledger(settings, LOCK_TIMEOUT) as ledger:
        for name, (tone, condition) in _CORRECTIONS.items():
            rows = ledger.run(query + condition, [midnights[0], int(Trust.REPORTED)])
            series.append((name, tone, {**Counter(float(bisect(midnights, at) - 1) for (at,) in rows)}))
    return series
