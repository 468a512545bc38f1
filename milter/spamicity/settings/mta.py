"""The settings that say which MTA calls the milter."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from spamicity.settings.values import Section


class MtaSettings(Section, frozen=True):
    postfix: Annotated[
        Path | None,
        Meta(description="The folder with Postfix's main.cf. If null, Postfix's commands choose it."),
    ] = None
    sendmail: Annotated[
        Path | None,
        Meta(description="The path of sendmail.cf. If null, the usual one is read if there is no Postfix."),
    ] = None
    harmless_milters: Annotated[
        tuple[str, ...],
        Meta(
            description="Milters that could edit recipients but never do, written as in the MTA's settings."
        ),
    ] = ()
    harmless_tables: Annotated[
        tuple[str, ...],
        Meta(
            description="Postfix access tables whose REDIRECT, HOLD, FILTER or BCC a release may go around."
        ),
    ] = ()

    def __post_init__(self) -> None:
        if self.postfix and self.sendmail:
            raise ValueError("name either `postfix` or `sendmail`, not both")
