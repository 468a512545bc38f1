"""What a check is given, and what it gives back."""

from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from spamicity.mta.wiring import Entrance, Mta
from spamicity.settings.schema import Settings
from spamicity.status import Status, stored_status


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


class Patient:
    def __init__(self, config: Path, settings: Settings, mta: Mta | None) -> None:
        self.config, self.settings, self.mta = config, settings, mta

    @cached_property
    def status(self) -> Status:
        return stored_status(self.settings)

    @cached_property
    def entrances(self) -> list[Entrance]:
        return self.mta.entrances() if self.mta else []
