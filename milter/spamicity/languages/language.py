"""This module renders texts, numbers, dates and templates in one language."""

import os
from datetime import datetime
from functools import cache
from pathlib import Path

from babel import Locale
from babel.dates import parse_pattern
from babel.numbers import format_decimal
from jinja2 import Environment, pass_eval_context
from jinja2.nodes import EvalContext
from markupsafe import escape

from spamicity.languages.catalogue import SHIPPED, Translation, read_catalogue
from spamicity.util import log
from spamicity.util.templates import new_environment, when

ENGLISH = "en"


class Language:
    """A language, with the site's overrides. Whatever is missing or broken there is taken from ours."""

    def __init__(self, code: str = ENGLISH, overrides: Path | None = None) -> None:
        """`code` is a locale that Babel knows, such as de or pt_BR."""
        self.tag = code.replace("_", "-")
        # Plain English puts the day before the month.
        self._locale = Locale.parse("en_GB" if code == ENGLISH else code)
        skeletons = self._locale.datetime_skeletons
        self._time_pattern = parse_pattern(f"{skeletons['MMMd'].pattern} {skeletons['Hm'].pattern}")
        self._texts: dict[str, Translation] = {}
        self._plurals: dict[str, Translation] = {}
        for name in dict.fromkeys([ENGLISH, code.partition("_")[0], code]):
            for folder in filter(None, [SHIPPED, overrides]):
                self._add_catalogue(folder / f"{name}.po")
        self._shipped = self.new_environment(None)
        self._overridden = self.new_environment(overrides) if overrides else None
        self._warn_once = cache(log.warning)

    def gettext(self, text: str, /, **values: object) -> str:
        return self._translate(text) % values

    def ngettext(self, singular: str, plural: str, count: int, /, **values: object) -> str:
        """Return the form for `count`, which the text calls %(num)s."""
        return self._translate_plural(singular, plural, count) % values

    def number(self, value: float) -> str:
        return format_decimal(value, "#,##0", self._locale)

    def decimal(self, value: float) -> str:
        return format_decimal(value, "0.0", self._locale)

    def when(self, seconds: float, format: str = "") -> str:
        """Return a day and time in the host's time zone. `format` is as for strftime."""
        if format:
            return when(seconds, format)
        return self._time_pattern.apply(datetime.fromtimestamp(seconds), self._locale)

    def render(self, template: str, /, **values: object) -> str:
        """Render the site's template of that path if there is one that works, and otherwise ours."""
        if self._overridden:
            try:
                return self._overridden.get_template(template).render(values)
            except Exception as error:  # A template can raise anything.
                self._warn_once(f"overrides_dir: {template} failed, so the shipped one is used: {error}")
        return self._shipped.get_template(template).render(values)

    def new_environment(self, overrides: Path | None) -> Environment:
        # A translation is text, so HTML templates escape it as they do its values.
        @pass_eval_context
        def gettext(context: EvalContext, text: str) -> str:
            translated = self._translate(text)
            return escape(translated) if context.autoescape else translated

        @pass_eval_context
        def ngettext(context: EvalContext, singular: str, plural: str, count: int) -> str:
            translated = self._translate_plural(singular, plural, count)
            return escape(translated) if context.autoescape else translated

        environment = new_environment(overrides)
        environment.add_extension("jinja2.ext.i18n")
        environment.install_gettext_callables(gettext, ngettext, newstyle=True)  # type: ignore[attr-defined]
        environment.filters.update(number=self.number, decimal=self.decimal, when=self.when)
        environment.globals["language"] = self.tag
        environment.globals["direction"] = self._locale.text_direction
        return environment

    def _add_catalogue(self, path: Path) -> None:
        if os.path.exists(path):
            translations, problems = read_catalogue(path)
            for text, translation in translations.items():
                (self._plurals if translation.is_plural else self._texts)[text] = translation
            for problem in problems:
                log.warning(f"overrides_dir: {problem}")

    def _translate(self, text: str) -> str:
        found = self._texts.get(text)
        return found.forms[0] if found else text

    def _translate_plural(self, singular: str, plural: str, count: int) -> str:
        if found := self._plurals.get(singular):
            text = found.forms[found.form_for(count)]
        else:
            text = singular if count == 1 else plural
        return text.replace("%(num)s", self.number(count))
