"""This module is the web page's HTTP server: its routes, its limits and its security headers."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Executor
from contextlib import asynccontextmanager
from functools import partial
from ipaddress import ip_address

from aiohttp import web
from multidict import MultiDict

from spamicity.languages import N_
from spamicity.languages.choice import english
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.engine import Unavailable
from spamicity.util import log
from spamicity.util.errors import describe
from spamicity.util.threads import WatchedExecutor
from spamicity.web import postmaster, recipient, signin, trends, verdicts
from spamicity.web.request import LOCK_TIMEOUT, PageError, PageRequest, View
from spamicity.web.signin import require_session

_THREADS = 8
_MAX_FORM_BYTES = 64 * 1024
_FORM_TIMEOUT = 30
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
    "Server": "Spamicity",
}


@asynccontextmanager
async def serve(settings: Settings, sock: socket.socket) -> AsyncIterator[None]:
    # aiohttp's logs quote the request line, which may contain a recipient's link.
    silent = logging.Logger(__name__, logging.CRITICAL + 1)
    # A release waits for the MTA, so it must not take the threads that render pages.
    threads, action_threads = WatchedExecutor(_THREADS, "web"), WatchedExecutor(_THREADS, "web actions")
    runner = web.AppRunner(
        _application(settings, threads, action_threads),
        access_log=None,
        logger=silent,
        keepalive_timeout=30,
        shutdown_timeout=5,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, sock).start()
        yield
    finally:
        await runner.cleanup()
        for pool in threads, action_threads:
            pool.shutdown(wait=False, cancel_futures=True)


def _application(settings: Settings, threads: Executor, action_threads: Executor) -> web.Application:
    routes: list[tuple[Callable[..., web.RouteDef], str, View]] = [
        (web.get, "/mail/{token}", recipient.list_messages),
        (web.post, "/mail/{token}", recipient.handle_form),
        (web.get, "/mail/{token}/{id}", recipient.show_message),
        (web.get, "/", signin.show_form),
        (web.post, "/sign-in", partial(signin.sign_in, signin.Throttle())),
        (web.post, "/sign-out", require_session(signin.sign_out)),
        (web.get, "/held", require_session(postmaster.list_messages)),
        (web.post, "/held", require_session(postmaster.handle_form)),
        (web.get, "/held/{id}", require_session(postmaster.show_message)),
        (web.get, "/verdicts", require_session(verdicts.search)),
        (web.get, "/verdicts/{id}", require_session(verdicts.show_verdict)),
        (web.get, "/trends", require_session(trends.show_plots)),
    ]
    root = settings.web.root
    application = web.Application(client_max_size=_MAX_FORM_BYTES)
    for add, path, view in routes:
        is_action = add is web.post and not path.startswith("/sign-")
        pool = action_threads if is_action else threads
        application.add_routes([add(root + path, _handler(settings, pool, view))])
    if root:
        application.router.add_get(root, _handler(settings, threads, signin.show_form))
    application.router.add_get(root + "/style.css", partial(_serve_stylesheet, settings))
    application.on_response_prepare.append(_add_headers)
    return application


def _handler(
    settings: Settings, threads: Executor, view: View
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(http_request: web.Request) -> web.Response:
        is_post = http_request.method == "POST"
        try:
            fields = await _read_form(http_request) if is_post else MultiDict(http_request.query)
            answer = partial(_run_view, view)
        except PageError as error:
            fields, answer = MultiDict(), partial(_refuse, error)
        path_values, client = http_request.match_info, _client_address(http_request)
        cookies, accepted = http_request.cookies, http_request.headers.get("Accept-Language", "")
        request = PageRequest(
            settings, is_post, path_values, fields, cookies, client, accepted, english(settings)
        )
        return await asyncio.get_running_loop().run_in_executor(threads, answer, request)

    return handle


async def _read_form(http_request: web.Request) -> MultiDict[str]:
    if http_request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none"):
        raise PageError(403, N_("This form came from another site"), N_("Nothing was done."))
    if http_request.content_type != "application/x-www-form-urlencoded":
        raise PageError(415, N_("The form could not be read"), N_("Nothing was done."))
    try:
        async with asyncio.timeout(_FORM_TIMEOUT):
            return MultiDict((name, str(value)) for name, value in (await http_request.post()).items())
    except (ValueError, LookupError, TimeoutError):
        raise PageError(400, N_("The form could not be read"), N_("Nothing was done.")) from None


def _client_address(http_request: web.Request) -> str:
    """Return the client's address. A proxy on this host appends the one that it saw to X-Forwarded-For."""
    if http_request.remote and not ip_address(http_request.remote).is_loopback:
        return http_request.remote
    forwarded = ",".join(http_request.headers.getall("X-Forwarded-For", [])).rpartition(",")[2]
    return forwarded.strip()[:64] or http_request.remote or "local"


def _choose_language(request: PageRequest) -> None:
    if "token" in request.path_values:  # Until the link is checked, the site or the browser decides.
        request.use_language_of("")


def _refuse(error: PageError, request: PageRequest) -> web.Response:
    _choose_language(request)
    return request.render_error(error)


def _run_view(view: View, request: PageRequest) -> web.Response:
    _choose_language(request)
    try:
        with Quarantine(request.settings, LOCK_TIMEOUT) as quarantine:
            return view(request, quarantine)
    except PageError as raised:
        error = raised
    except NotHeld:
        error = PageError(404, N_("No such message"), N_("It may have been deleted."))
    except Exception as failure:
        log.warning(f"the web page failed: {describe(failure)}")
        status = 503 if isinstance(failure, Unavailable) else 500
        error = PageError(status, N_("This did not work"), N_("No mail is lost. Try again in a minute."))
    return request.render_error(error)


async def _serve_stylesheet(settings: Settings, http_request: web.Request) -> web.Response:
    return web.Response(text=english(settings).render("web/pages/style.css"), content_type="text/css")


async def _add_headers(http_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
