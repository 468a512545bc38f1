"""What a check is given, and what it gives back."""

from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from spamicity.admin.mta.listeners import Mta, SmtpListener
from spamicity.admin.status import Status, stored_status
from spamicity.settings.schema import Settings


class Level(IntEnum):
    """The exit statuses of monitoring plugins."""

    OK = 0
    WARNING = 1
    CRITICAL = 2


class Finding(NamedTuple):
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
    def __init__(self, config: Path, settings: Settings, mta: Mta | None) -> None:
        self.config, self.settings, self.mta = config, settings, mta

    @cached_property
    def status(self) -> Status:
        return stored_status(self.settings)

    @cached_property
    def smtp_listeners(self) -> list[SmtpListener]:
        return self.mta.smtp_listeners() if self.mta else []
