"""This module describes faults of the input or the environment, as opposed to bugs."""

from collections.abc import Iterator
from contextlib import contextmanager


class SpamicityError(Exception):
    """This is an expected failure. Its text is one line: the cause and, where we know it, the fix."""


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, SpamicityError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}"


@contextmanager
def panics_as_errors() -> Iterator[None]:
    """A panic in a Rust library is a BaseException, which `except Exception` would let through."""
    try:
        yield
    except (Exception, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as panic:
        raise RuntimeError(describe(panic)) from panic
