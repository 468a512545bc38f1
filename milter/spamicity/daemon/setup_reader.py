"""This module keeps a worker's knowledge of the MTA's configuration current."""

import time
from pathlib import Path

from spamicity.admin.mta.choice import find_mta
from spamicity.admin.mta.setup import Setup, read_setup
from spamicity.settings.schema import Settings
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.files import stamps_of

_READ_EVERY = 600  # Seconds. A change to the MTA's files is noticed sooner.
_RETRY_AFTER = 15


class SetupReader:
    """Reads the MTA's configuration again when its files change, and warns of what prevents holding."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stamps: dict[Path, int | None] = {}
        self._due = 0.0
        self._warnings: list[str] = []
        self.setup = Setup()

    def refresh(self) -> None:
        if time.monotonic() < self._due and stamps_of(self._stamps) == self._stamps:
            return
        self._due = time.monotonic() + _READ_EVERY
        if not (self._settings.milter.listen and (mta := find_mta(self._settings.mta))):
            return
        try:
            self._stamps = stamps_of(mta.files())
            self.setup = read_setup(mta, self._settings)
        except (SpamicityError, OSError) as error:
            self._stamps, self._due = {}, time.monotonic() + _RETRY_AFTER
            self._warn([f"{mta.name}'s configuration cannot be read: {describe(error)}"])
            return
        if self.setup.is_provisional:
            self._due = time.monotonic() + _RETRY_AFTER
        obstacles = self.setup.other_route.obstacles if self._settings.holds_in_maildir else ()
        self._warn(
            [
                f"spam is tagged instead of held, as {each.problem}; run `spamicity doctor`"
                for each in obstacles
            ]
        )

    def _warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._warnings:
                log.warning(warning)
        self._warnings = warnings
