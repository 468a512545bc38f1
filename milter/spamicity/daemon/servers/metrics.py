"""This is the daemon's HTTP server for monitoring: `/metrics` for Prometheus, and `/health`."""

import logging
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from itertools import accumulate
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from spamicity import __version__
from spamicity.classifier.costs import Action
from spamicity.classifier.thresholds import Stage
from spamicity.daemon.counters import SCAN_SECONDS
from spamicity.daemon.model_reloader import ModelReloader
from spamicity.daemon.tasks import LOCK_TIMEOUT, LazyConnection, PeriodicTask
from spamicity.daemon.worker import WorkerConfig
from spamicity.quarantine.limits import overdue_copies
from spamicity.settings.values import DAY
from spamicity.store.held import Filter, HeldIndex
from spamicity.store.held_limits import EVERYONE
from spamicity.store.ledger import Ledger
from spamicity.store.waiting import WaitingLessons

_STORE_READ_SECONDS = 5
_COUNTERS = {
    "skipped": "Messages passed unscanned on purpose, such as outgoing or released mail.",
    "unscanned": "Messages passed unscanned because of a fault.",
    "partial_scans": "Messages judged by their start because their scan passed the deadline.",
    "hold_failures": "Messages delivered because they could not be held.",
    "tagged_for_room": "Messages tagged because the quarantine, or a share of it, was full.",
    "bad_connections": "Connections closed or refused for what they sent.",
    "history_dropped": "Verdicts left out of the history while the database was away.",
    "worker_restarts": "Workers that ended unasked and were replaced.",
}


@asynccontextmanager
async def serve_metrics(config: WorkerConfig, tasks: list[PeriodicTask]) -> AsyncIterator[None]:
    monitor = Monitor(config, tasks)
    application = web.Application()
    application.add_routes([web.get("/metrics", monitor.metrics), web.get("/health", monitor.health)])
    # aiohttp would log a traceback, with the peer's bytes, for each malformed request.
    logger = logging.Logger("metrics", logging.CRITICAL)
    runner = web.AppRunner(application, access_log=None, logger=logger, shutdown_timeout=1)
    await runner.setup()
    monitor.reader.start()
    try:
        await web.SockSite(runner, config.sockets["metrics"]).start()
        yield
    finally:
        await runner.cleanup()


class Monitor(Collector):
    """The monitor answers both requests. A periodic task reads the store, so a scrape never waits for it."""

    def __init__(self, config: WorkerConfig, tasks: list[PeriodicTask]) -> None:
        self._settings = settings = config.settings
        self._counters = config.counters
        self._reloader = ModelReloader(settings, config.unsaved)
        self._ledger = LazyConnection(partial(Ledger, settings, LOCK_TIMEOUT))
        self._index = LazyConnection(partial(HeldIndex, settings, LOCK_TIMEOUT))
        self._held: int | None = None
        self._overdue = 0
        self._feedback: list[Metric] = []
        self._learned_at: float | None = None
        self.reader = PeriodicTask("reading figures for the metrics", self._read_store, _STORE_READ_SECONDS)
        self._tasks = [*tasks, self.reader]

    async def metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def health(self, _: web.Request) -> web.Response:
        problems = self.problems()
        return web.json_response(
            {"healthy": not problems, "problems": problems}, status=503 if problems else 200
        )

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("spamicity_build", "The running version.", {"version": __version__})
        yield _gauge("healthy", "1 if /health finds no problem.", not self.problems())
        yield _gauge("shadow", "1 in shadow mode.", self._settings.shadow)
        yield _gauge("scanners", "Scanning workers that are alive.", len(self._counters.live_scanners()))
        yield from self._traffic_metrics()
        yield from self._store_metrics()

    def problems(self) -> list[str]:
        """List what is wrong. The causes may name paths and hosts, so they are only in the log."""
        scanners, wanted = self._counters.live_scanners(), self._settings.workers
        problems = [f"{task.name} is failing" for task in self._tasks if task.problem]
        if len(scanners) < wanted:
            problems.append(f"{len(scanners)} of {wanted} scanners are alive")
        if not all(scanner.has_model for scanner in scanners):
            problems.append("a scanner has no model, so it passes mail unscanned")
        if any(scanner.failing_tasks for scanner in scanners):
            problems.append("a scanner cannot use the database")
        if self._counters.has_thread_trouble():
            problems.append("a worker has a dead or stuck thread")
        return problems

    def _traffic_metrics(self) -> Iterator[Metric]:
        total = self._counters.total
        messages = CounterMetricFamily(
            "spamicity_messages", "Scanned messages, by action.", labels=["action"]
        )
        for action in map(str, Action):
            messages.add_metric([action], total(action))
        yield messages
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"spamicity_{name}", meaning, total(name))
        counts = accumulate(total(f"scans_within_{bound}") for bound in (*SCAN_SECONDS, "inf"))
        buckets = list(zip((*map(str, SCAN_SECONDS), "+Inf"), counts, strict=True))
        yield HistogramMetricFamily(
            "spamicity_scan_seconds", "Time of a scan.", buckets, total("scan_seconds")
        )

    def _store_metrics(self) -> Iterator[Metric]:
        if scanner := self._reloader.scanner:
            lessons = GaugeMetricFamily("spamicity_lessons", "Lessons in the model.", labels=["label"])
            for label, count in zip(("ham", "spam"), scanner.model.lessons, strict=True):
                lessons.add_metric([label], count)
            stages = GaugeMetricFamily("spamicity_stage", "1 for the model's stage.", labels=["stage"])
            for stage in Stage:
                stages.add_metric([stage.value], stage is scanner.judge.stage_status.stage)
            yield from (lessons, stages)
            yield _gauge("tokens", "Tokens in the model.", scanner.model.token_counts.size)
        if self._learned_at is not None:
            yield _gauge("model_age_seconds", "Time since the latest lesson.", time.time() - self._learned_at)
        used = self._counters.usage.fullness(EVERYONE, self._settings.quarantine)
        yield _gauge("quarantine_used_ratio", "The part of the quarantine's size limit that is used.", used)
        yield from self._feedback
        if self._held is not None:
            yield _gauge("overdue_copies", "Held copies past the age limit, told to nobody.", self._overdue)
            yield _gauge("held_messages", "Messages that wait in the quarantine.", self._held)

    def _read_store(self) -> None:
        self._reloader.refresh()
        with self._ledger as ledger:
            self._learned_at = ledger.last_learned_at()
            corrections = ledger.corrections_since(time.time() - DAY)
            waiting = WaitingLessons(ledger).count_by_reason()
        with self._index as index:
            self._held = index.count(Filter())
            self._overdue = len(overdue_copies(index, self._settings.quarantine))
            released = index.count_released(time.time() - DAY)
        labels = [is_spam for _, is_spam, source in corrections if source not in ("quarantine", "train")]
        reports = {"ham": labels.count(False), "spam": labels.count(True)}
        self._feedback = [
            _gauges("reports_last_day", "People's reports of the last 24 hours.", "label", reports),
            _gauge("releases_last_day", "Held copies that were released in the last 24 hours.", released),
            _gauges("waiting_lessons", "Lessons that wait, by the reason.", "reason", waiting),
        ]


def _gauges(name: str, meaning: str, label: str, values: Mapping[Any, int]) -> Metric:
    family = GaugeMetricFamily(f"spamicity_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"spamicity_{name}", meaning, value)
