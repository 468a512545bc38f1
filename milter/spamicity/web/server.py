"""The HTTP side of the page: routes, limits, and the headers that keep a browser from doing more."""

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

from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.engine import Unavailable
from spamicity.util import log
from spamicity.util.errors import describe
from spamicity.util.templates import render
from spamicity.util.threads import WatchedExecutor
from spamicity.web import postmaster, recipient, signin, trends, verdicts
from spamicity.web.request import LOCK_TIMEOUT, PageRequest, Refusal, View

_THREADS = 8
_LARGEST_FORM = 64 * 1024
_FORM_SECONDS = 30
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
    # aiohttp's logs quote the request line, which may hold a recipient's link.
    silent = logging.Logger(__name__, logging.CRITICAL + 1)
    # A release waits for the MTA, so it must not take the threads that draw the pages.
    threads, acting_threads = WatchedExecutor(_THREADS, "web"), WatchedExecutor(_THREADS, "web actions")
    runner = web.AppRunner(
        _application(settings, threads, acting_threads),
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
        for pool in threads, acting_threads:
            pool.shutdown(wait=False, cancel_futures=True)


def _application(settings: Settings, threads: Executor, acting_threads: Executor) -> web.Application:
    guarded = signin.guarded
    routes: list[tuple[Callable[..., web.RouteDef], str, View]] = [
        (web.get, "/mail/{token}", recipient.held_mail),
        (web.post, "/mail/{token}", recipient.act),
        (web.get, "/mail/{token}/{id}", recipient.one_message),
        (web.get, "/", signin.form),
        (web.post, "/sign-in", partial(signin.sign_in, signin.Throttle())),
        (web.post, "/sign-out", guarded(signin.sign_out)),
        (web.get, "/held", guarded(postmaster.held_mail)),
        (web.post, "/held", guarded(postmaster.act)),
        (web.get, "/held/{id}", guarded(postmaster.one_message)),
        (web.get, "/verdicts", guarded(verdicts.search)),
        (web.get, "/verdicts/{id}", guarded(verdicts.explanation)),
        (web.get, "/trends", guarded(trends.plots)),
    ]
    root = settings.web.root
    application = web.Application(client_max_size=_LARGEST_FORM)
    for add, path, view in routes:
        is_action = add is web.post and not path.startswith("/sign-")
        application.add_routes(
            [add(root + path, _handler(settings, acting_threads if is_action else threads, view))]
        )
    if root:
        application.router.add_get(root, _handler(settings, threads, signin.form))
    application.router.add_get(root + "/style.css", _style)
    application.on_response_prepare.append(_add_headers)
    return application


def _handler(
    settings: Settings, threads: Executor, view: View
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        posted = request.method == "POST"
        fields = await _form(request) if posted else MultiDict(request.query)
        page_request = PageRequest(
            settings, posted, request.match_info, fields, request.cookies, _client(request)
        )
        return await asyncio.get_running_loop().run_in_executor(threads, _answer, view, page_request)

    return handle


async def _form(request: web.Request) -> MultiDict[str]:
    if request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none"):
        raise web.HTTPForbidden(text="This form came from another site, so nothing was done.")
    if request.content_type != "application/x-www-form-urlencoded":
        raise web.HTTPUnsupportedMediaType(text="Only the page's own forms are taken.")
    try:
        async with asyncio.timeout(_FORM_SECONDS):
            return MultiDict((name, str(value)) for name, value in (await request.post()).items())
    except (ValueError, LookupError, TimeoutError):
        raise web.HTTPBadRequest(text="The form could not be read.") from None


def _client(request: web.Request) -> str:
    """A proxy on this host puts the address that it saw last in X-Forwarded-For."""
    if request.remote and not ip_address(request.remote).is_loopback:
        return request.remote
    forwarded = ",".join(request.headers.getall("X-Forwarded-For", [])).rpartition(",")[2]
    return forwarded.strip()[:64] or request.remote or "local"


def _answer(view: View, page_request: PageRequest) -> web.Response:
    try:
        with Quarantine(page_request.settings, LOCK_TIMEOUT) as quarantine:
            return view(page_request, quarantine)
    except Refusal as error:
        refusal = error
    except NotHeld:
        refusal = Refusal(404, "No such message", "It may have been deleted.")
    except Exception as error:
        log.warning(f"the web page failed: {describe(error)}")
        status = 503 if isinstance(error, Unavailable) else 500
        refusal = Refusal(status, "This did not work", "No mail is lost. Try again in a minute.")
    return page_request.page("refusal", refusal.status, refusal=refusal)


async def _style(request: web.Request) -> web.Response:
    return web.Response(text=render("web/pages/style.css"), content_type="text/css")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
