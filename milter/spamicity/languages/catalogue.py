"""This module reads gettext catalogues (.po files), and leaves out the entries that could not be shown."""

import re
from collections.abc import Callable
from gettext import c2py
from pathlib import Path
from typing import NamedTuple

from babel import Locale
from babel.messages.catalog import Message
from babel.messages.pofile import read_po

from spamicity.util.errors import describe

SHIPPED = Path(__file__).parent

_PLACEHOLDER = re.compile(r"%\((\w+)\)s|%%")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class Translation(NamedTuple):
    """A translation has one form, or one for each plural form of its language."""

    forms: tuple[str, ...]
    form_for: Callable[[int], int]
    is_plural: bool


class Catalogue(NamedTuple):
    """A catalogue holds translations by their English text, and says what is wrong with the others."""

    translations: dict[str, Translation]
    problems: list[str]


def read_catalogue(path: Path) -> Catalogue:
    """Read a file that is named after its language, such as de.po or pt_BR.po."""
    try:
        with path.open("rb") as file:
            parsed = read_po(file, Locale.parse(path.stem), abort_invalid=True)
        form_for = c2py(parsed.plural_expr)
        if not all(0 <= form_for(count) < parsed.num_plurals for count in range(1000)):
            raise ValueError("Plural-Forms chooses a form that it does not have")
    except Exception as error:  # Babel's parser raises errors of many kinds.
        return Catalogue({}, [f"{path}: {describe(error) if isinstance(error, OSError) else error}"])
    catalogue = Catalogue({}, [])
    for message in parsed:
        forms = _as_tuple(message.string)
        if not (message.id and any(forms)) or message.fuzzy:
            continue
        if problem := _find_problem(message):
            catalogue.problems.append(f"{path}, line {message.lineno}: {problem}")
        else:
            choose = form_for if message.pluralizable else lambda count: 0
            catalogue.translations[_as_tuple(message.id)[0]] = Translation(
                forms, choose, message.pluralizable
            )
    return catalogue


def _find_problem(message: Message) -> str:
    # Entries are found by their msgid, so only that says which values there will be.
    given = _placeholders(_as_tuple(message.id)[0]) | ({"num"} if message.pluralizable else set())
    for form in _as_tuple(message.string):
        used = _placeholders(form)
        if not form:
            return "a plural form is missing"
        if _CONTROL.search(form):
            return "a text must be one line, without control characters"
        if "%" in _PLACEHOLDER.sub("", form):
            return "write a placeholder as %(name)s, and a percent sign as %%"
        if unknown := used - given:
            return f"the English text has no %({min(unknown)})s"
        if missing := given - used - {"num"}:  # A form may spell its number out.
            return f"the translation lacks %({min(missing)})s"
    return ""


def _placeholders(text: str) -> set[str]:
    return set(_PLACEHOLDER.findall(text)) - {""}


def _as_tuple(texts: str | tuple[str, ...] | list[str] | None) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts or ())
