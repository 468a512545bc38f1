"""One line for each event, on standard error, as text or JSON.

The standard library's logging would add a tenth to the cost of a message.
"""

import os
import time

from msgspec import json

from spamicity.util.text import printable

_MAX_LINE_LENGTH = 2000
_NUMBERS = {"score": float, "recipients": int, "size": int}
_as_json = False


def use_format(name: str) -> None:
    global _as_json
    _as_json = name == "json"


def info(message: str) -> None:
    _event("info", message, message)


def warning(message: str) -> None:
    _event("warning", message, f"warning: {message}")


def mail(queue_id: str, fields: str) -> None:
    """`fields` is `name=value` pairs between spaces. The values must be printable."""
    if _as_json:
        pairs = (field.split("=", 1) for field in fields.split(" "))
        values = {name: _NUMBERS.get(name, str)(value) for name, value in pairs}
        _write(json.encode({"queue_id": queue_id, "time": time.time(), "level": "info", **values}))
    else:
        _write(f"{queue_id}: {fields}".encode())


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
