"""These checks look at what recipients and the postmaster need: links, the password and the languages."""

import shlex
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from os import R_OK
from urllib.parse import SplitResult, urlsplit

from spamicity.admin.doctor.findings import CheckContext, Finding, fine, warning
from spamicity.admin.doctor.host import find_unusable
from spamicity.settings.listeners import Web
from spamicity.settings.values import SocketAddress
from spamicity.util.errors import describe
from spamicity.util.users import user_name

_TIMEOUT = 5
_FIX_PROXY = "start the daemon and the HTTPS proxy; `spamicity init` prints the proxy's lines"


def links(context: CheckContext) -> Iterator[Finding]:
    web = context.settings.web
    if web.url and _is_loopback(urlsplit(web.url).hostname or ""):
        yield warning(
            f"links to {web.url} work on this host only", "set web.url to the page's public address"
        )
    elif web.listen and _is_local(web.listen):
        yield _probe_proxy(web)
    elif web.url or web.listen:
        yield fine(f"digests link to {web.url or 'the page at web.listen'}")
    elif context.settings.holds_in_maildir and context.status.held:
        yield warning(
            "mail is held, but the web page is off, so digests carry no link and people cannot release it",
            "set web.listen and web.url, and run `spamicity init` for the proxy's lines",
        )
    else:
        yield fine("the web page is off, and no mail waits for it")


def _is_local(address: SocketAddress) -> bool:
    return bool(address.path) or _is_loopback(address.host)


def _is_loopback(host: str) -> bool:
    return host in ("::1", "localhost") or host.startswith("127.")


def _probe_proxy(web: Web) -> Finding:
    """Only a proxy on this host can reach the page, so we ask for it there, and look no name up."""
    if not web.url:
        return warning(
            "the links in digests cannot reach a page that listens on this host only",
            "set web.url to the page's address",
        )
    try:
        if _serves_our_page(urlsplit(web.url), web.root):
            return fine(f"this host's proxy serves the page at {web.url}")
        problem = "this host answers there, but not with our page"
    except ssl.SSLCertVerificationError as error:
        return warning(
            f"browsers will refuse the certificate of {web.url}: {error.verify_message}",
            "give the proxy a trusted certificate for that name, or correct web.url",
        )
    except (OSError, HTTPException, ValueError) as error:
        problem = f"no proxy answers on 127.0.0.1: {describe(error)}"
    return warning(f"links to {web.url} do not work: {problem}", _FIX_PROXY)


def _serves_our_page(url: SplitResult, root: str) -> bool:
    is_https = url.scheme == "https"
    with closing(HTTPConnection("127.0.0.1", url.port or (443 if is_https else 80), _TIMEOUT)) as connection:
        connection.connect()
        if is_https:
            plain: socket.socket = connection.sock
            connection.sock = ssl.create_default_context().wrap_socket(plain, server_hostname=url.hostname)
        connection.request("GET", f"{root}/style.css", headers={"Host": url.netloc})
        response = connection.getresponse()
        return response.status == HTTPStatus.OK and response.headers.get_content_type() == "text/css"


def password(context: CheckContext) -> Iterator[Finding]:
    settings = context.settings
    if not (path := settings.web.password_file):
        yield fine("web.password_file is not set, so nobody can sign in as the postmaster")
        return
    if not path.exists():
        yield warning(f"there is no {path}, so the postmaster cannot sign in", "spamicity init")
        return
    user = user_name((settings.state_dir if settings.state_dir.is_dir() else path).stat().st_uid)
    name = shlex.quote(str(path))
    make_private = f"chown {user} {name} && chmod 600 {name}"
    if path.stat().st_mode & 0o006:
        problem = f"every user can read or change the postmaster's password in {path}"
        yield warning(problem, make_private, "# Then put a new password in it.")
    elif unusable := find_unusable(user, path, R_OK):
        fix = f"chmod o+x {shlex.quote(str(unusable))}" if unusable.is_dir() else make_private
        yield warning(f"{user} cannot read {path}, so the postmaster cannot sign in", fix)
    else:
        try:
            settings.web.read_password()
            yield fine(f"the postmaster's password is in {path}")
        except ValueError as error:
            yield warning(str(error), f"rm {name} && spamicity init")


def languages(context: CheckContext) -> Iterator[Finding]:
    from spamicity.languages.overrides import find_problems  # Babel and Jinja are slow to import.

    settings = context.settings
    problems = list(find_problems(settings))
    if (folder := settings.overrides_dir) and folder.is_dir() and settings.state_dir.is_dir():
        user = user_name(settings.state_dir.stat().st_uid)
        if any(find_unusable(user, path, R_OK) for path in (folder, *folder.rglob("*")) if path.exists()):
            yield warning(f"{user} cannot read all of {folder}", f"chmod -R a+rX {shlex.quote(str(folder))}")
            return
    for problem in problems:
        yield warning(problem, "correct it and reload; until then, the shipped text is used")
    if not problems:
        yield fine("every language that is set has its texts")
