"""This module finds the mistakes in a site's own texts, languages and templates, for `doctor`."""

from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, TemplateSyntaxError, meta

from spamicity.languages.catalogue import SHIPPED, read_catalogue
from spamicity.languages.choice import available, find_locale
from spamicity.languages.language import Language
from spamicity.settings.schema import Settings

_PACKAGE = SHIPPED.parent
_TEMPLATE_FOLDERS = ("quarantine/digest", "web/pages")
_TEMPLATE_SUFFIXES = (".html", ".txt", ".css")


def find_problems(settings: Settings) -> Iterator[str]:
    folder = settings.overrides_dir
    for tag in sorted(
        {settings.language or "", *(each.language or "" for each in settings.policies.values())}
    ):
        if tag and not find_locale(tag, folder):
            yield f"language {tag} has no catalogue; there are {', '.join(sorted(available(folder)))}"
    if not folder:
        return
    if not folder.is_dir():
        yield f"overrides_dir: {folder} is not a folder"
        return
    for path in sorted(folder.glob("*.po")):
        yield from _check_catalogue(path)
    environment = Language().new_environment(None)
    for path in sorted(folder.rglob("*")):
        if path.suffix in _TEMPLATE_SUFFIXES and (problem := _check_template(environment, folder, path)):
            yield problem


def _check_catalogue(path: Path) -> Iterator[str]:
    if path.stem not in available(path.parent):
        yield f"{path} is not named after a language; write it like nl.po or pt_BR.po"
        return
    translations, problems = read_catalogue(path)
    yield from problems
    ours = read_catalogue(SHIPPED / "de.po").translations  # Each shipped catalogue has every text.
    for text, translation in translations.items():
        if text not in ours:
            yield f"{path}: {text!r} is not one of our texts, so its entry has no effect"
        elif translation.is_plural != ours[text].is_plural:
            yield f"{path}: {text!r} must {'not ' * translation.is_plural}have a msgid_plural"


def _check_template(environment: Environment, folder: Path, path: Path) -> str:
    name = path.relative_to(folder)
    if str(name.parent) not in _TEMPLATE_FOLDERS or not (_PACKAGE / name).is_file():
        return f"{path} replaces nothing; our templates are in {' and '.join(_TEMPLATE_FOLDERS)}"
    # A template is given the values that ours in the same folder use.
    ours = (each for each in (_PACKAGE / name.parent).iterdir() if each.suffix in _TEMPLATE_SUFFIXES)
    given = {value for each in ours for value in _values_used(environment, each)}
    try:
        unknown = _values_used(environment, path) - given
    except TemplateSyntaxError as error:
        return f"{path}, line {error.lineno}: {error.message}"
    except (OSError, UnicodeError) as error:
        return f"{path}: {error}"
    return f"{path}: there is no value named {min(unknown)}" if unknown else ""


def _values_used(environment: Environment, path: Path) -> set[str]:
    return meta.find_undeclared_variables(environment.parse(path.read_text("utf-8")))
