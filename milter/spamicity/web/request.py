"""This module defines what a view gets and may raise. Views block, so they run in threads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import urlencode

from aiohttp import web
from multidict import MultiDict

from spamicity.languages.choice import language_for
from spamicity.languages.language import Language
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.util.text import printable

PAGE_SIZE = 50
LOCK_TIMEOUT = 10.0  # A page waits this many seconds for another writer.
_MAX_DIGITS = 19


class PageError(Exception):
    """A view raises this to answer with an error page. `values` fill in its translated texts."""

    def __init__(self, status: int, title: str, advice: str, **values: object) -> None:
        self.status, self.title, self.advice, self.values = status, title, advice, values


@dataclass
class PageRequest:
    """This is an HTTP request that has been read whole, with the means to answer it."""

    settings: Settings
    is_post: bool
    path_values: Mapping[str, str]  # These are the variable parts of the route, such as {id}.
    fields: MultiDict[str]  # These come from the form of a POST, and otherwise from the query string.
    cookies: Mapping[str, str]
    client: str
    accept_language: str
    language: Language
    csrf: str = ""  # This token is set once the postmaster is known to be signed in.

    def use_language_of(self, person: str) -> None:
        self.language = language_for(self.settings, person, self.accept_language)

    def text(self, name: str) -> str:
        return printable(self.fields.get(name, "")).strip()

    def number(self, name: str) -> int:
        return parse_int(self.text(name))

    def url(self, path: str, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.settings.web.root}{path}{'?' if given else ''}{given}"

    def render(self, name: str, http_status: int = 200, **values: object) -> web.Response:
        text = self.language.render(f"web/pages/{name}.html", request=self, url=self.url, **values)
        return web.Response(text=text, status=http_status, content_type="text/html")

    def render_error(self, error: PageError) -> web.Response:
        title, advice = (self.language.gettext(text, **error.values) for text in (error.title, error.advice))
        return self.render("error", error.status, title=title, advice=advice)

    def redirect(self, path: str, **query: object) -> web.Response:
        return web.Response(status=303, headers={"Location": self.url(path, **query)})


View = Callable[[PageRequest, Quarantine], web.Response]


def parse_int(text: str) -> int:
    """Return the number, capped to fit a database's integer, or 0 if `text` is not one."""
    return min(int(text), 2**63 - 1) if text.isdecimal() and len(text) <= _MAX_DIGITS else 0
