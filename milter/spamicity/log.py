"""One line for each event, on standard error, as text or JSON.

The standard library's logging would add a tenth to the cost of a message.
"""

import os
import time

import cython
from msgspec import json

from spamicity.text import printable

_LONGEST_LINE = 2000
_as_json = False


def use_format(name: str) -> None:
    global _as_json
    _as_json = name == "json"


def info(message: str) -> None:
    _event("info", message, message)


def warning(message: str) -> None:
    _event("warning", message, f"warning: {message}")


def mail(queue_id: str, fields: dict[str, str | int | float]) -> None:
    """The values must be printable and have no spaces. Floats are given to three places."""
    if _as_json:
        rounded = {name: round(each, 3) if isinstance(each, float) else each for name, each in fields.items()}
        _write(json.encode({"queue_id": queue_id, "time": time.time(), "level": "info", **rounded}))
        return
    words: list[str] = [queue_id, ":"]
    for name, value in fields.items():
        words += (" ", name, "=", f"{value:.3f}" if isinstance(value, float) else f"{value}")
    _write("".join(words).encode())


def _event(level: str, message: str, text: str) -> None:
    if _as_json:
        _write(
            json.encode({"time": time.time(), "level": level, "message": printable(message, _LONGEST_LINE)})
        )
    else:
        _write(f"spamicity: {printable(text, _LONGEST_LINE)}".encode())


@cython.cfunc
def _write(line: bytes) -> None:
    try:
        os.write(2, line + b"\n")
    except OSError:
        return  # A full or closed log must not stop mail.
