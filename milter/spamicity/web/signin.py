"""The postmaster's password and session."""

import hmac
import os
import threading
import time
from dataclasses import replace

from aiohttp import web
from itsdangerous import BadData, URLSafeTimedSerializer

from spamicity.quarantine.links import signer
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.listeners import Web
from spamicity.util import log
from spamicity.util.errors import describe
from spamicity.web.request import PageRequest, Refusal, View

SHORTEST_PASSWORD = 12
GUESSES_A_CLIENT, GUESSES_IN_ALL, GUESSING_MINUTES = 5, 100, 5

_COOKIE = "spamicity"
_SECRET = "sessions"
_SESSION_SECONDS = 12 * 3600


class Throttle:
    """Wrong passwords of late. A guess is counted before it is checked, so parallel ones gain nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._guesses: list[tuple[float, str]] = []

    def admits(self, client: str) -> bool:
        now = time.monotonic()
        with self._lock:
            self._guesses = [each for each in self._guesses if each[0] > now - 60 * GUESSING_MINUTES]
            own = sum(guesser == client for _, guesser in self._guesses)
            if own >= GUESSES_A_CLIENT or len(self._guesses) >= GUESSES_IN_ALL:
                return False
            self._guesses.append((now, client))
            return True

    def forgive(self, client: str) -> None:
        with self._lock:
            self._guesses = [each for each in self._guesses if each[1] != client]


def guarded(view: View) -> View:
    """For the postmaster alone. A form must bring the session's token."""

    def guarded_view(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
        if not (csrf := _session(page_request, quarantine)):
            return page_request.redirect("/")
        if page_request.posted and not hmac.compare_digest(page_request.text("csrf").encode(), csrf.encode()):
            raise Refusal(403, "This form is out of date", "Nothing was done. Go back and reload the page.")
        return view(replace(page_request, csrf=csrf), quarantine)

    return guarded_view


def form(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    return (
        page_request.redirect("/held")
        if _session(page_request, quarantine)
        else page_request.page("signin", problem="")
    )


def sign_in(throttle: Throttle, page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    if not throttle.admits(page_request.client):
        return page_request.page(
            "signin", 429, problem=f"Too many attempts. Wait {GUESSING_MINUTES} minutes."
        )
    try:
        password = password_of(page_request.settings.web)
    except ValueError as error:
        log.warning(f"nobody can sign in to the web page: {error}")
        return page_request.page(
            "signin", 403, problem="No usable password is set. The daemon's log says why."
        )
    if not hmac.compare_digest(page_request.fields.get("password", "").strip().encode(), password):
        log.warning(f"a wrong password for the web page came from {page_request.client}")
        return page_request.page("signin", 403, problem="That is not the password.")
    throttle.forgive(page_request.client)
    response = page_request.redirect("/held")
    response.set_cookie(
        _COOKIE,
        _session_signer(quarantine, password).dumps(os.urandom(16).hex()),
        path=page_request.settings.web.root or "/",
        secure=(page_request.settings.web.url or "").lower().startswith("https:"),
        httponly=True,
        samesite="Strict",
    )
    return response


def sign_out(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    """Ends every session, so that a copied cookie dies too."""
    quarantine.index.renew_secret(_SECRET)
    return page_request.redirect("/")


def password_of(settings: Web) -> bytes:
    """Raises ValueError, with the fix, if there is no usable one."""
    if not settings.password_file:
        raise ValueError("web.password_file is not set")
    try:
        password = settings.password_file.read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        reason = describe(error) if isinstance(error, OSError) else "it is not UTF-8"
        raise ValueError(f"web.password_file: {reason}") from None
    if len(password) < SHORTEST_PASSWORD or "\n" in password:
        raise ValueError(f"web.password_file must hold one line of {SHORTEST_PASSWORD} characters or more")
    return password.encode()


def _session(page_request: PageRequest, quarantine: Quarantine) -> str:
    """The session's token for forms, or nothing if there is no session."""
    try:
        sessions = _session_signer(quarantine, password_of(page_request.settings.web))
        return str(sessions.loads(page_request.cookies.get(_COOKIE, ""), max_age=_SESSION_SECONDS))
    except (BadData, ValueError):
        return ""


def _session_signer(quarantine: Quarantine, password: bytes) -> URLSafeTimedSerializer:
    """A new password ends the old one's sessions."""
    return signer(quarantine.index.secret(_SECRET) + password, "session")
