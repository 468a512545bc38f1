"""This module writes one line for each event to standard error, as text or JSON.

The standard library's logging would add a tenth to the cost of a message.
"""

import os
import time

from msgspec import json

from spamicity.util.text import printable

_MAX_LINE_LENGTH = 2000
_as_json = False


def use_format(name: str) -> None:
    global _as_json
    _as_json = name == "json"


def info(message: str) -> None:
    _event("info", message, message)


def warning(message: str) -> None:
    _event("warning", message, f"warning: {message}")


def mail(queue_id: str, fields: dict[str, object]) -> None:
    """Write the line for one message. The values must be printable, and have no spaces."""
    if _as_json:
        rounded = {name: round(value, 3) for name, value in fields.items() if isinstance(value, float)}
        _write(json.encode({"queue_id": queue_id, "time": time.time(), "level": "info", **fields, **rounded}))
    else:
        pairs = [
            f"{name}={value:.3f}" if type(value) is float else f"{name}={value}"
            for name, value in fields.items()
        ]
        _write(f"{queue_id}: {' '.join(pairs)}".encode())


def _event(level: str, message: str, text: str) -> None:
    if _as_json:
        _write(
            json.encode(
                {"time": time.time(), "level": level, "message": printable(message, _MAX_LINE_LENGTH)}
            )
        )
    else:
        _write(f"spamicity: {printable(text, _MAX_LINE_LENGTH)}".encode())


def _write(line: bytes) -> None:
    try:
        os.write(2, line + b"\n")
    except OSError:
        return  # A full or closed log must not stop mail.
