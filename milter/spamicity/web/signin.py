"""This module checks the postmaster's password and keeps their session in a signed cookie."""

import hmac
import os
import threading
import time
from dataclasses import replace

from aiohttp import web
from itsdangerous import BadData, URLSafeTimedSerializer

from spamicity.quarantine.links import signer
from spamicity.quarantine.quarantine import Quarantine
from spamicity.util import log
from spamicity.web.request import PageError, PageRequest, View

MAX_ATTEMPTS_PER_CLIENT, MAX_ATTEMPTS, THROTTLE_MINUTES = 5, 100, 5

_COOKIE = "spamicity"
_SECRET_NAME = "sessions"
_SESSION_SECONDS = 12 * 3600


class Throttle:
    """A throttle limits sign-in attempts. Each counts before it is checked, so parallel ones gain nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._attempts: list[tuple[float, str]] = []

    def admit(self, client: str) -> bool:
        """Count an attempt, or return False if there have been too many."""
        now = time.monotonic()
        with self._lock:
            self._attempts = [each for each in self._attempts if each[0] > now - 60 * THROTTLE_MINUTES]
            own = sum(source == client for _, source in self._attempts)
            if own >= MAX_ATTEMPTS_PER_CLIENT or len(self._attempts) >= MAX_ATTEMPTS:
                return False
            self._attempts.append((now, client))
            return True

    def reset(self, client: str) -> None:
        with self._lock:
            self._attempts = [each for each in self._attempts if each[1] != client]


def require_session(view: View) -> View:
    """Wrap a view so that it needs the postmaster's session, and a POST needs its CSRF token too."""

    def checked_view(request: PageRequest, quarantine: Quarantine) -> web.Response:
        if not (csrf := _read_session(request, quarantine)):
            return request.redirect("/")
        if request.is_post and not hmac.compare_digest(request.text("csrf").encode(), csrf.encode()):
            raise PageError(403, "This form is out of date", "Nothing was done. Go back and reload the page.")
        return view(replace(request, csrf=csrf), quarantine)

    return checked_view


def show_form(request: PageRequest, quarantine: Quarantine) -> web.Response:
    if _read_session(request, quarantine):
        return request.redirect("/held")
    return request.render("signin", problem="")


def sign_in(throttle: Throttle, request: PageRequest, quarantine: Quarantine) -> web.Response:
    if not throttle.admit(request.client):
        return request.render("signin", 429, problem=f"Too many attempts. Wait {THROTTLE_MINUTES} minutes.")
    try:
        password = request.settings.web.read_password()
    except ValueError as error:
        log.warning(f"nobody can sign in to the web page: {error}")
        return request.render("signin", 403, problem="No usable password is set. The daemon's log says why.")
    if not hmac.compare_digest(request.fields.get("password", "").strip().encode(), password):
        log.warning(f"a wrong password for the web page came from {request.client}")
        return request.render("signin", 403, problem="That is not the password.")
    throttle.reset(request.client)
    response = request.redirect("/held")
    response.set_cookie(
        _COOKIE,
        _session_signer(quarantine, password).dumps(os.urandom(16).hex()),
        path=request.settings.web.root or "/",
        secure=(request.settings.web.url or "").lower().startswith("https:"),
        httponly=True,
        samesite="Strict",
    )
    return response


def sign_out(request: PageRequest, quarantine: Quarantine) -> web.Response:
    """End every session, so that a copied cookie stops working too."""
    quarantine.index.renew_secret(_SECRET_NAME)
    return request.redirect("/")


def _read_session(request: PageRequest, quarantine: Quarantine) -> str:
    """Return the session's CSRF token, or an empty string if there is no session."""
    try:
        sessions = _session_signer(quarantine, request.settings.web.read_password())
        return str(sessions.loads(request.cookies.get(_COOKIE, ""), max_age=_SESSION_SECONDS))
    except (BadData, ValueError):
        return ""


def _session_signer(quarantine: Quarantine, password: bytes) -> URLSafeTimedSerializer:
    """Return a signer whose key includes the password, so that changing it ends all sessions."""
    return signer(quarantine.index.secret(_SECRET_NAME) + password, "session")
