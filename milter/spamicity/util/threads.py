"""This module keeps track of what background threads are doing, so that one that is stuck can be noticed."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from spamicity.util.errors import panics_as_errors

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_started: dict[threading.Thread, float] = {}  # This says when each busy thread began its current job.


@contextmanager
def watch_job() -> Iterator[None]:
    """Time the block as one job of this thread. A panic in it leaves as an ordinary exception."""
    thread = threading.current_thread()
    _started[thread] = time.monotonic()
    try:
        with panics_as_errors():
            yield
    finally:
        del _started[thread]


def longest_job() -> tuple[float, str]:
    """Return the seconds for which the oldest unfinished job has run, and its thread's name."""
    now = time.monotonic()
    return max(((now - start, thread.name) for thread, start in _started.copy().items()), default=(0.0, ""))


class WatchedExecutor(ThreadPoolExecutor):
    """This thread pool runs each job under `watch_job`."""

    def submit(
        self, function: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        return super().submit(watch_job()(function), *args, **kwargs)
