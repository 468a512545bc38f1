"""This module finds the MTA that the settings name, or else the one that is installed."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from spamicity.mta.postconf import PostfixConfig, find_postconf
from spamicity.mta.sendmail_cf import DEFAULT_CF, SendmailConfig
from spamicity.settings.mta import MtaSettings
from spamicity.settings.schema import Settings
from spamicity.util.errors import SpamicityError

AnyPostfix = TypeVar("AnyPostfix")
AnySendmail = TypeVar("AnySendmail")


def open_mta(
    settings: MtaSettings,
    postfix: Callable[[Path | None], AnyPostfix],
    sendmail: Callable[[Path], AnySendmail],
) -> AnyPostfix | AnySendmail | None:
    if settings.sendmail:
        return sendmail(settings.sendmail)
    if settings.postfix or find_postconf():
        return postfix(settings.postfix)
    return sendmail(DEFAULT_CF) if os.path.exists(DEFAULT_CF) else None


def find_calling_mta(settings: Settings) -> PostfixConfig | SendmailConfig | None:
    """Return the MTA whose mail we filter. One that is not named counts only if it calls our milter."""
    mta, ours = open_mta(settings.mta, PostfixConfig, SendmailConfig), settings.milter.listen
    if settings.mta.postfix or settings.mta.sendmail:
        return mta
    if not (mta and ours):
        return None
    try:
        return mta if any(each.position_of(ours) is not None for each in mta.smtp_listeners()) else None
    except SpamicityError as error:
        if "No such file" in str(error):  # Postfix is installed, but was never set up.
            return None
        raise
