"""This module writes one line for each event to standard error, as text or JSON.

The standard library's logging would add a tenth to the cost of a message.
"""

import os
import time

from msgspec import Struct, json, to_builtins
from msgspec.structs import replace

from spamicity.util.text import printable

_MAX_LINE_LENGTH = 2000
_as_json = False


class MailEvent(Struct, omit_defaults=True, gc=False):
    """These are the fields of one message's line. Their values must be printable, and have no spaces."""

    queue_id: str
    action: str
    verdict: str
    client: str
    recipients: int
    size: int
    score: float | None = None
    note: str = ""
    held: str = ""
    allow: str = ""


def use_format(name: str) -> None:
    global _as_json
    _as_json = name == "json"


def info(message: str) -> None:
    _event("info", message, message)


def warning(message: str) -> None:
    _event("warning", message, f"warning: {message}")


def mail(event: MailEvent) -> None:
    if _as_json:
        fields = to_builtins(replace(event, score=event.score and round(event.score, 3)))
        _write(json.encode({"time": time.time(), "level": "info", **fields}))
        return
    score = "" if event.score is None else f" score={event.score:.3f}"
    note = event.note and f" note={event.note}"
    held = event.held and f" held={event.held}"
    allow = event.allow and f" allow={event.allow}"
    _write(
        f"{event.queue_id}: action={event.action} verdict={event.verdict}{score}{note}{held}{allow}"
        f" client={event.client} recipients={event.recipients} size={event.size}".encode()
    )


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
