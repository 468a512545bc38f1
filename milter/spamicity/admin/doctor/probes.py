"""These checks talk to the daemon and to the release listener, and leave no message with either."""

import re
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase

from spamicity.admin.doctor.findings import CheckContext, Finding, critical, fine, warning
from spamicity.admin.mta.setup import read_setup
from spamicity.mail.rewrite import SHADOW_HEADER
from spamicity.mta.listeners import reachable
from spamicity.protocols.milter_client import connect, submit
from spamicity.protocols.smtp_client import Refused, smtp_session
from spamicity.protocols.transaction import PROBE_ID, Recipient
from spamicity.quarantine.digest import HELO_NAME
from spamicity.quarantine.digest.mailer import send_envelope
from spamicity.settings.values import SocketAddress
from spamicity.util.errors import SpamicityError, describe

_TIMEOUT = 10
_MESSAGE = (
    b"From: doctor@example.org\nTo: postmaster@example.com\nSubject: A test\n\nIs the filter at work?\n"
)
_OUTSIDER = "postmaster@outside.invalid"
_START = "systemctl start spamicity; if it stops again, see journalctl -u spamicity"
_READ_LOG = "see why in journalctl -u spamicity"


def test_message(context: CheckContext) -> Iterator[Finding]:
    settings = context.settings
    for address, check in (settings.milter.listen, _probe_milter), (settings.spamd.listen, _probe_spamd):
        if not address:
            continue
        try:
            with connect(reachable(address), _TIMEOUT) as stream:
                finding = check(context, stream)
        except PermissionError:
            finding = critical(f"you may not use {address}", "run `doctor` as the daemon's user or root")
        except (ConnectionRefusedError, FileNotFoundError):
            finding = critical(f"nothing listens on {address}", _START)
        except (OSError, SpamicityError) as error:
            finding = critical(
                f"{address}: {describe(error)}", "see what has that socket with `ss -lp`", _START
            )
        yield finding


def _probe_milter(context: CheckContext, stream: BufferedIOBase) -> Finding:
    reply = submit(stream, _MESSAGE, PROBE_ID, "doctor@example.org", "postmaster@example.com")
    verdict = reply.headers.get(SHADOW_HEADER.decode(), "")
    if not reply.headers:
        return warning(
            "a test message from 192.0.2.1 was not scanned",
            "narrow trusted_networks, and see with `ss -lp` that the socket is Spamicity's",
        )
    if not (found := re.search(r"score=(\S+) .*stage=(\w+)", verdict)):
        return critical("the daemon could not scan a test message", _READ_LOG)
    with suppress(SpamicityError, OSError):  # The model's own check reports these.
        if found[2] != context.status.stage:
            return warning(
                f"the daemon is at stage {found[2]}, but these settings give {context.status.stage}",
                f"have it use {context.config}, and: systemctl reload spamicity",
            )
    return fine(f"the daemon scored a test message {found[1]}")


def _probe_spamd(context: CheckContext, stream: BufferedIOBase) -> Finding:
    stream.write(b"PING SPAMC/1.5\r\n\r\n")
    stream.flush()
    if b"PONG" not in stream.readline(200):
        raise SpamicityError("the other end is no spamd")
    return fine("the spamd socket answers")


def release_listener(context: CheckContext) -> Iterator[Finding]:
    settings, mta = context.settings, context.mta
    release, ours = settings.release.smtp, settings.milter.listen
    if not ours:
        return  # Only the milter holds mail.
    listener = next((each for each in context.smtp_listeners if each.answers_at(release)), None)
    if mta and listener and listener.calls(ours):
        text = f"the release listener {listener.name} has our milter, so released mail would be held again"
        yield critical(text, mta.remove_milters, mta.reload)
        return
    try:
        refusal = _probe_release(release)
    except OSError as error:
        if settings.quarantine.method == "hold" and not listener:
            yield fine("mail is held in the MTA's queue, so no release listener is needed")
            return
        lines = [*([] if listener else mta.release_lines(release)), mta.reload] if mta else ["spamicity init"]
        yield critical(f"held mail cannot be released: {release.host_port}: {describe(error)}", *lines)
        return
    if refusal:
        yield critical(
            f"{release.host_port} refuses mail from this host: it {refusal}",
            "lift that listener's restrictions, such as TLS, logins and access lists",
        )
    elif listener:
        yield fine(f"{release.host_port} takes mail, and does not have our milter")
    else:
        yield fine(f"{release.host_port} takes mail; it is another MTA's, so its milters are unknown")


def holding(context: CheckContext) -> Iterator[Finding]:
    """The daemon holds mail only where a release would arrive as the message itself would have."""
    settings = context.settings
    if not (settings.milter.listen and settings.holds_in_maildir):
        return
    setup = read_setup(context.mta, settings)
    for problem, fix in setup.other_route.obstacles:
        yield warning(f"spam is tagged instead of held, as {problem}", *fix)
    if setup.routes and not setup.other_route.obstacles:
        yield fine("released mail would arrive as passed mail does")


def digest_relaying(context: CheckContext) -> Iterator[Finding]:
    settings, mta = context.settings, context.mta
    release = settings.release.smtp
    if not settings.milter.listen or settings.quarantine.method == "hold":
        return
    if settings.digest.domains:
        yield fine("digests go only to digest.domains")
        return
    try:
        with smtp_session(release, HELO_NAME) as smtp:
            send_envelope(smtp, settings, _OUTSIDER)
    except Refused:
        yield fine(f"{release.host_port} relays no digest to outsiders")
        return
    except OSError:
        return  # The check of the release listener reports it.
    is_ours = any(each.answers_at(release) for each in context.smtp_listeners)
    yield warning(
        f"{release.host_port} would relay a digest to the outside recipients of held outgoing mail",
        *(
            [mta.digest_guard(release), mta.reload]
            if mta and is_ours
            else ["list your own in digest.domains"]
        ),
    )


def bounce_route(context: CheckContext) -> Iterator[Finding]:
    settings, mta = context.settings, context.mta
    if not settings.milter.listen or settings.quarantine.method == "hold":
        return
    if not (ours := settings.bounces.listen):
        yield warning(
            "a digest that bounces counts as told, so `purge` may delete mail that nobody saw",
            f"add this to {context.config}:  bounces: {{listen: 'inet:127.0.0.1:7834'}}",
            "reload the daemon, and run `doctor` again for the MTA's lines",
        )
        return
    is_ours = any(each.answers_at(settings.release.smtp) for each in context.smtp_listeners)
    if mta and is_ours and not mta.routes_bounces_to(ours):
        text = f"{mta.name} does not deliver the bounces of digests to {ours}, so they are lost"
        yield critical(text, *mta.bounce_lines(ours), mta.reload)
        return
    try:
        with connect(reachable(ours), _TIMEOUT) as stream:
            if b"Spamicity" not in stream.readline(500):
                raise ConnectionError("the other end is not Spamicity")
    except OSError as error:
        yield critical(f"bounces cannot be taken: {ours}: {describe(error)}", _START)
    else:
        yield fine(f"{ours} takes the bounces of digests" + ("" if is_ours else "; their route is unknown"))


def _probe_release(release: SocketAddress) -> str | None:
    """Offer an envelope but no message, and return the refusal if there is one."""
    try:
        with smtp_session(release) as smtp:
            smtp.send_envelope(b"", [], [Recipient(b"postmaster@" + smtp.server_name)])
    except Refused as error:
        # An unknown user (5.1.1 in RFC 3463) is no fault of the listener.
        return None if " 5.1.1" in str(error) else str(error)
    return None
