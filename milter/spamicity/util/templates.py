"""This module renders Jinja templates. In an .html one, every value is escaped."""

import time
from functools import cache
from pathlib import Path

from jinja2 import (
    ChoiceLoader,
    Environment,
    FileSystemLoader,
    PackageLoader,
    StrictUndefined,
    select_autoescape,
)

from spamicity.util.text import printable


def render(template: str, /, **values: object) -> str:
    """Render the template at that path within the package."""
    return _environment().get_template(template).render(values)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def when(seconds: float, format: str = "%-d %b %H:%M") -> str:
    return time.strftime(format, time.localtime(seconds))


def new_environment(overrides: Path | None = None) -> Environment:
    """Return an environment in which a template in `overrides` replaces ours of the same path."""
    shipped = PackageLoader("spamicity", ".")
    environment = Environment(
        loader=ChoiceLoader([FileSystemLoader(overrides), shipped]) if overrides else shipped,
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(printable=printable, counted=counted, when=when, number="{:,.0f}".format)
    return environment


_environment = cache(new_environment)
