"""One line for each event, on standard error, as text or JSON.

The standard library's logging would add a tenth to the cost of a message.
"""

import os
import time

from msgspec import json

from spamicity.text import printable

Fields = dict[str, str | int | float]

_LONGEST_LINE = 2000
_as_json = False


def use_format(name: str) -> None:
    global _as_json
    _as_json = name == "json"


def info(message: str) -> None:
    _event("info", message, message)


def warning(message: str) -> None:
    _event("warning", message, f"warning: {message}")


def mail(messages: list[tuple[str, Fields]]) -> None:
    """A line for each queue id. The values must be printable and have no spaces."""
    if _as_json:
        common = {"time": time.time(), "level": "info"}
        lines = [json.encode({"queue_id": queue_id, **common, **fields}) for queue_id, fields in messages]
    else:
        lines = [
            " ".join([f"{queue_id}:", *[f"{name}={value}" for name, value in fields.items()]]).encode()
            for queue_id, fields in messages
        ]
    _write(b"\n".join(lines))


def _event(level: str, message: str, text: str) -> None:
    if _as_json:
        _write(
            json.encode({"time": time.time(), "level": level, "message": printable(message, _LONGEST_LINE)})
        )
    else:
        _write(f"spamicity: {printable(text, _LONGEST_LINE)}".encode())


def _write(line: bytes) -> None:
    try:
        os.write(2, line + b"\n")
    except OSError:
        return  # A full or closed log must not stop mail.
