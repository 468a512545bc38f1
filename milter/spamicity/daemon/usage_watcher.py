"""The maintenance worker measures the quarantine for the scan workers, and reports when it is full."""

import time
from functools import partial

from spamicity.daemon.counters import Counters
from spamicity.daemon.tasks import LOCK_TIMEOUT, LazyConnection
from spamicity.quarantine.limits import Problem, size_problems
from spamicity.quarantine.notice import notify_reviewers
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.held_limits import read_usage, usage_version
from spamicity.util import log
from spamicity.util.errors import SpamicityError

_PAUSE_PER_SECOND_OF_WORK = 50  # So measuring takes at most 2% of the time, however much is held.
_NOTICE_RETRY_SECONDS = 3600


class UsageWatcher:
    """The watcher renews the shared usage whenever the quarantine has changed."""

    def __init__(self, settings: Settings, counters: Counters) -> None:
        self._limits, self._counters = settings.quarantine, counters
        self._quarantine = LazyConnection(partial(Quarantine, settings, LOCK_TIMEOUT))
        self._version: object = None
        self._next_measure = self._next_notice = 0.0
        self._problems: list[Problem] = []

    def refresh(self) -> None:
        with self._quarantine as quarantine:
            if (start := time.monotonic()) >= self._next_measure:
                if (version := usage_version(quarantine.index)) != self._version:
                    self._measure(quarantine)
                    self._version = version
                self._next_measure = start + _PAUSE_PER_SECOND_OF_WORK * min(time.monotonic() - start, 2)
            if self._problems and time.monotonic() >= self._next_notice:
                self._next_notice = time.monotonic() + _NOTICE_RETRY_SECONDS
                try:
                    notify_reviewers(quarantine, self._problems)
                except SpamicityError as error:
                    log.warning(str(error))

    def _measure(self, quarantine: Quarantine) -> None:
        held_before = self._counters.usage.start_measure()
        quarantine.index_arrivals()
        quarantine.resolve_copies()
        usage = read_usage(quarantine.index)
        self._counters.usage.end_measure(held_before, usage)
        problems = size_problems(usage, self._limits)
        known = {each.fix for each in self._problems}  # Its text has figures, which keep changing.
        for problem in problems:
            if problem.fix not in known:
                log.warning(str(problem))
        if self._problems and not problems:
            log.info("the quarantine has room for everyone again")
        self._problems = problems
