"""A check is given a context, and yields findings."""

from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from spamicity.admin.status import Status, read_status
from spamicity.mta.listeners import Mta, SmtpListener
from spamicity.settings.schema import Settings


class Level(IntEnum):
    """A level says how serious a finding is. Its value is a monitoring plugin's exit status."""

    OK = 0
    WARNING = 1
    CRITICAL = 2


class Finding(NamedTuple):
    """A finding is one result of a check, with the commands or advice that fix it."""

    level: Level
    text: str
    fix: tuple[str, ...] = ()


def fine(text: str) -> Finding:
    return Finding(Level.OK, text)


def warning(text: str, *fix: str) -> Finding:
    return Finding(Level.WARNING, text, fix)


def critical(text: str, *fix: str) -> Finding:
    return Finding(Level.CRITICAL, text, fix)


class CheckContext:
    """This is what the checks share. The stored status and the MTA's listeners are read only once."""

    def __init__(self, config: Path, settings: Settings, mta: Mta | None) -> None:
        self.config, self.settings, self.mta = config, settings, mta

    @cached_property
    def status(self) -> Status:
        return read_status(self.settings, read_only=True)

    @cached_property
    def smtp_listeners(self) -> list[SmtpListener]:
        return self.mta.smtp_listeners() if self.mta else []
