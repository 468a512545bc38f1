"""This module spreads batch work over all cores, with less CPU time than `concurrent.futures` takes."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from fcntl import F_SETPIPE_SZ, fcntl
from typing import BinaryIO, NoReturn, TypeVar

from spamicity.util.errors import SpamicityError, panics_as_errors

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_CHUNK = 32
_MIN_ITEMS_PER_WORKER = 64
_MAX_WORKERS = 8


def ordered_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Work as `map` does. Forked workers inherit `function` and `items`, so only results are pickled.

    `function` must not use a database connection of its caller's.
    """
    chunk = min(_MAX_CHUNK, len(items) // _MAX_CHUNK + 1)
    starts = range(0, len(items), chunk)
    workers = min(len(os.sched_getaffinity(0)), len(items) // _MIN_ITEMS_PER_WORKER, _MAX_WORKERS)
    if workers < 2 or threading.active_count() > 1:  # Another thread could hold a lock as we fork.
        yield from map(function, items)
        return
    with ExitStack() as stack:
        pipes = []
        for worker in range(workers):
            reading, writing = os.pipe()
            if (pid := os.fork()) == 0:
                os.close(reading)
                chunks = (items[start : start + chunk] for start in starts[worker::workers])
                _work(function, chunks, open(writing, "wb"))  # noqa: SIM115
            os.close(writing)
            stack.callback(os.waitpid, pid, 0)
            stack.callback(os.kill, pid, signal.SIGKILL)
            pipes.append(stack.enter_context(open(reading, "rb")))
        for number in range(len(starts)):
            try:
                results = pickle.load(pipes[number % workers])
            except (EOFError, pickle.UnpicklingError):
                raise SpamicityError("a worker process was killed") from None
            if isinstance(results, Exception):
                raise results
            yield from results


def _work(function: Callable[[Item], Result], chunks: Iterator[Sequence[Item]], pipe: BinaryIO) -> NoReturn:
    try:
        with suppress(OSError):
            fcntl(pipe, F_SETPIPE_SZ, 1 << 20)  # This lets the worker run ahead of the reader.
        try:
            with panics_as_errors():
                for chunk in chunks:
                    pipe.write(pickle.dumps([function(item) for item in chunk]))
                    pipe.flush()
        except Exception as error:
            pipe.write(pickle.dumps(error))
            pipe.flush()
    finally:
        os._exit(0)  # Our parent's files and transactions are not ours to close.
