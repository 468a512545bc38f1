"""This module chooses a reader's language, from the settings or else from their browser."""

import os
import re
from functools import cache
from pathlib import Path

from babel import localedata

from spamicity.languages.catalogue import SHIPPED
from spamicity.languages.language import ENGLISH, Language
from spamicity.settings.policy import by_normal_name
from spamicity.settings.schema import Settings

_MAX_HEADER_LENGTH = 500
_ACCEPTED = re.compile(r"\s*([A-Za-z0-9-]+)\s*(?:;\s*q=([01](?:\.[0-9]*)?)\s*)?")

# Reading every policy for every digest would take quadratic time, so the last answer is kept.
_last_policies: tuple[Settings, dict[str, str]] | None = None


def language_for(settings: Settings, person: str = "", accept_language: str = "") -> Language:
    """Return the language of the person, their domain or the site, else the browser's, else English."""
    named = _policy_languages(settings)
    levels = person, person.rpartition("@")[2], "default"
    for tag in *map(named.get, levels), settings.language:
        if tag and (code := find_locale(tag, settings.overrides_dir)):
            return _load(code, settings.overrides_dir)
    # A browser only chooses among the catalogues, so that it cannot make us load every locale there is.
    offered = available(settings.overrides_dir)
    wanted = (name for tag in _accepted(accept_language) for name in _names(tag))
    return _load(next((name for name in wanted if name in offered), ENGLISH), settings.overrides_dir)


def english(settings: Settings) -> Language:
    return _load(ENGLISH, settings.overrides_dir)


def find_locale(tag: str, overrides: Path | None) -> str | None:
    """Return the locale for a tag such as de-AT, or None if no catalogue has its language."""
    names = _names(tag)
    if available(overrides).isdisjoint(names):
        return None
    return next(name for name in names if name in _known_locales())


@cache
def available(overrides: Path | None) -> frozenset[str]:
    """Return the locales that have a catalogue."""
    folders = [folder for folder in (SHIPPED, overrides) if folder and os.access(folder, os.R_OK | os.X_OK)]
    names = {path.stem for folder in folders for path in folder.glob("*.po")}
    return frozenset({ENGLISH, *names} & _known_locales())


@cache
def _known_locales() -> set[str]:
    return set(localedata.locale_identifiers())


@cache
def _load(code: str, overrides: Path | None) -> Language:
    return Language(code, overrides)


def _names(tag: str) -> list[str]:
    """Return pt_BR and pt for the tag pt-br."""
    language, *rest = re.split("[-_]", tag.lower())
    return [
        "_".join([language, *(part.title() if len(part) == 4 else part.upper() for part in rest)]),
        language,
    ]


def _accepted(header: str) -> list[str]:
    """Return the tags of an Accept-Language header, the most wanted first (RFC 9110, 12.5.4)."""
    matches = filter(None, map(_ACCEPTED.fullmatch, header[:_MAX_HEADER_LENGTH].split(",")))
    weights = {match[1]: float(match[2] or 1) for match in matches}
    return sorted((tag for tag in weights if weights[tag]), key=lambda tag: -weights[tag])


def _policy_languages(settings: Settings) -> dict[str, str]:
    global _last_policies
    if not (last := _last_policies) or last[0] is not settings:
        policies = by_normal_name(settings.policies).items()
        last = _last_policies = settings, {name: each.language for name, each in policies if each.language}
    return last[1]
