"""The deadline for reading a message, and the bounded part that is read instead when it passes.

The deadline counts the CPU time of the scanning thread, so a busy machine does not bring it closer. A timer
signal checks it, and raises an exception in a thread that is past it. The exception arrives only in Python
code. The MIME and HTML parsers release the GIL but cannot be stopped, so `message` limits what they get.
"""

import ctypes
import signal
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from spamicity.mail.headers import HeaderNameTable, Headers
from spamicity.tokenizer.tokenset import COMPILED

# A larger message is scanned in a thread, so that what cannot be stopped is short on the event loop.
MAX_INLINE_SIZE = 64 * 1024

_SLOWDOWN = 1 if COMPILED else 30
MAX_SECONDS_ON_LOOP = 0.05 * _SLOWDOWN
MAX_SECONDS_IN_THREAD = 0.3 * _SLOWDOWN
_CHECK_EVERY = 0.01  # Seconds of the process's CPU time, so an idle worker is never woken.

MAX_PARTIAL_HEADERS = 8 * 1024
MAX_PARTIAL_BODY = 4 * 1024
_MIME_FIELDS = HeaderNameTable({b"content-*": 1})

_Result = TypeVar("_Result")


class DeadlineExceeded(BaseException):
    """A thread has used up its time. It is no Exception, so the code that it interrupts cannot catch it."""


class Deadline:
    """Stops work that takes too much CPU time, in any thread. A process can have only one."""

    def __init__(self) -> None:
        self._main_thread = threading.main_thread().ident
        self._ends: dict[int, float] = {}  # For each working thread, the CPU time at which it must stop.
        self._lock = threading.RLock()  # The signal may come while the main thread holds it.

    def start(self) -> None:
        """Call it in the main thread. Until then nothing is stopped."""
        signal.signal(signal.SIGVTALRM, self._stop_late_threads)
        signal.siginterrupt(signal.SIGVTALRM, False)
        signal.setitimer(signal.ITIMER_VIRTUAL, _CHECK_EVERY, _CHECK_EVERY)

    def run(self, work: Callable[[bytes], _Result], content: bytes) -> _Result:
        """Returns `work(content)`, or raises DeadlineExceeded."""
        thread = threading.get_ident()
        seconds = MAX_SECONDS_ON_LOOP if thread == self._main_thread else MAX_SECONDS_IN_THREAD
        self._ends[thread] = time.thread_time() + seconds
        try:
            return work(content)
        finally:
            with self._lock:  # No exception can be sent to this thread once it has left.
                self._ends.pop(thread, None)

    def _stop_late_threads(self, *_: object) -> None:
        with self._lock:
            for thread, end in self._ends.copy().items():
                if time.clock_gettime(time.pthread_getcpuclockid(thread)) < end:
                    continue
                self._ends.pop(thread, None)
                if thread == self._main_thread:
                    raise DeadlineExceeded
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(DeadlineExceeded)
                )


def plain_start(content: bytes) -> bytes:
    """The start of a canonical message's headers and of its body, made plain text so that no parser runs."""
    head = Headers(content[:MAX_PARTIAL_HEADERS])
    fields = [head.span(at, at + 1) for at, is_mime in enumerate(head.kinds(_MIME_FIELDS)) if not is_mime]
    body_start = Headers(content).end + 1
    return b"".join(fields).rstrip(b"\n") + b"\n\n" + content[body_start : body_start + MAX_PARTIAL_BODY]
