"""One request, as a view sees it. Views block, and run off the event loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import urlencode

from aiohttp import web
from multidict import MultiDict

from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.util.templates import render
from spamicity.util.text import printable

PAGE_SIZE = 50
LOCK_TIMEOUT = 10.0  # Seconds that a page waits for another writer.
_MAX_DIGITS = 19


class Refusal(Exception):
    """Ends a view with a page that says only this."""

    def __init__(self, status: int, title: str, advice: str) -> None:
        self.status, self.title, self.advice = status, title, advice


@dataclass(frozen=True)
class PageRequest:
    settings: Settings
    posted: bool
    place: Mapping[str, str]  # The variable parts of the path.
    fields: MultiDict[str]  # Of the form, or else of the query.
    cookies: Mapping[str, str]
    client: str
    csrf: str = ""  # Set once the postmaster is known to be signed in.

    def text(self, name: str) -> str:
        return printable(self.fields.get(name, "")).strip()

    def number(self, name: str) -> int:
        return whole_number(self.text(name))

    def url(self, path: str, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.settings.web.root}{path}{'?' if given else ''}{given}"

    def page(self, name: str, http_status: int = 200, **values: object) -> web.Response:
        text = render(f"web/pages/{name}.html", page_request=self, url=self.url, **values)
        return web.Response(text=text, status=http_status, content_type="text/html")

    def redirect(self, path: str, **query: object) -> web.Response:
        return web.Response(status=303, headers={"Location": self.url(path, **query)})


View = Callable[[PageRequest, Quarantine], web.Response]


def whole_number(text: str) -> int:
    """0 for anything that is none. The result fits a database's integer."""
    return min(int(text), 2**63 - 1) if text.isdecimal() and len(text) <= _MAX_DIGITS else 0
