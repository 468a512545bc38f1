"""What we answer to one spamd request. The client keeps the message, so nothing is held or rejected here."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from io import BytesIO
from typing import IO, NamedTuple
from urllib.parse import quote

from msgspec.structs import astuple, replace

from spamicity.classifier.costs import Action
from spamicity.daemon.context import Context
from spamicity.daemon.servers.spool import FileSpool
from spamicity.feedback.reports import spool_report
from spamicity.filtering.deadline import MAX_INLINE_SIZE
from spamicity.filtering.delivered import decision_for, mail_of
from spamicity.filtering.headers import FLAG_HEADER, Header, verdict_headers
from spamicity.filtering.policy import Decision
from spamicity.filtering.scan import Scan
from spamicity.mail.rewrite import blocks_of, rewrite_headers, rewrite_message
from spamicity.protocols import spamd
from spamicity.protocols.spamd import Command, ProtocolError, Request, Status
from spamicity.protocols.transaction import Mail
from spamicity.settings.values import networks
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.text import printable, readable

TELLER = "spamd"  # User is only a claim, so all who TELL are one reporter, with one daily cap.

_CLUES_REPORTED = 10
_MAX_CLUE_LENGTH = 60
_NEED_ALL = (Command.PROCESS, Command.HEADERS, Command.TELL)


class _Finding(NamedTuple):
    scan: Scan
    decision: Decision


class SpamdFilter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.settings
        self._relays = networks(context.settings.relays)

    def open_spool(self) -> FileSpool:
        return FileSpool(self._settings.state_dir)

    def is_slow(self, request: Request) -> bool:
        """Whether the reply takes the disk or a large scan, and must be worked out off the event loop."""
        return request.size > MAX_INLINE_SIZE or request.is_compressed or request.command is Command.TELL

    def reply(self, request: Request) -> Generator[bytes, None, None]:
        """In bounded blocks. A ProtocolError comes before the first."""
        if request.command in (Command.PING, Command.SKIP):
            yield spamd.PONG if request.command is Command.PING else b""
        elif request.is_compressed:
            with closing(self.open_spool()) as spool:
                blocks, request.message, request.size = blocks_of(_opened(request)), spool, 0
                for block in spamd.inflate(blocks):
                    spool.write(block)
                    request.size += len(block)
                yield from self._answer(request)
        else:
            yield from self._answer(request)

    def _answer(self, request: Request) -> Iterator[bytes]:
        message = _opened(request)
        if request.command is Command.TELL:
            yield self._tell(request, message)
            return
        finding = self._judge(mail_of(message, request.size, request.user, self._relays), message)
        is_spam = bool(finding and finding.decision.action is not Action.PASS and not self._settings.shadow)
        verdict = finding.decision.verdict if finding else None
        numbers = (verdict.score, verdict.required) if verdict else (0.0, 1.0)
        body = partial(self._body, request, message, finding, is_spam)
        if isinstance(request.message, bytes):
            whole = b"".join(body())
            yield spamd.verdict_reply(request, is_spam, *numbers, len(whole)) + whole
        else:
            yield spamd.verdict_reply(request, is_spam, *numbers, sum(map(len, body())))
            yield from body()

    def _judge(self, mail: Mail, message: IO[bytes]) -> _Finding | None:
        context = self._context
        try:
            scanner = context.scanner()
            message.seek(0)
            scan = context.timed_scan(
                scanner, message.read() if mail.size <= spamd.MAX_BYTES_IN_MEMORY else message
            )
            decision = decision_for(mail, context.policies, scanner, scan)
            if self._settings.shadow:
                context.recorder.judged(mail, scan, replace(decision, note="shadow"), mail.recipients)
            else:
                context.recorder.judged(
                    mail, scan, replace(decision, action=min(decision.action, Action.TAG)), mail.recipients
                )
            return _Finding(scan, decision)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in a Rust library is no Exception.
            context.recorder.unscanned(mail, describe(error))
            return None

    def _body(
        self, request: Request, message: IO[bytes], finding: _Finding | None, is_spam: bool
    ) -> Iterable[bytes]:
        command, shadow = request.command, self._settings.shadow
        if command in (Command.PROCESS, Command.HEADERS):
            rewrite: Callable[..., Iterator[bytes]] = (
                rewrite_message if command is Command.PROCESS else _head_for_spamc
            )
            tag = self._settings.subject_tag if is_spam else None
            headers = _headers(finding, shadow)
            if _is_from_haraka(request) and not (is_spam or shadow):
                # It drops only those of the sender's fields that we name, and adds none that is empty.
                headers.append((FLAG_HEADER, b""))
            message.seek(0)
            return rewrite(message, headers, not shadow, tag)
        if command is Command.SYMBOLS:
            return [_symbols(finding, shadow)]
        if command is Command.REPORT or (command is Command.REPORT_IFSPAM and is_spam):
            return [_report(finding)]
        return []

    def _tell(self, request: Request, message: IO[bytes]) -> bytes:
        if not self._settings.spamd.tell:
            raise ProtocolError("TELL is off; set spamd.tell to true", Status.UNAVAILABLE)
        if b"local" in request.tell_targets(b"remove"):
            raise ProtocolError("a lesson is erased only by `spamicity forget`", Status.UNAVAILABLE)
        label = request.headers.get(b"message-class", b"").lower()
        if label not in (b"ham", b"spam") or not (
            request.tell_targets(b"set") or request.tell_targets(b"remove")
        ):
            raise ProtocolError("TELL needs `Message-class: ham` or `spam`, and `Set: local`")
        if b"local" not in request.tell_targets(b"set"):
            return spamd.tell_reply(did_set=False)
        try:
            spool_report(self._settings, message, label == b"spam", TELLER, TELLER)
        except (SpamicityError, OSError) as error:
            raise ProtocolError(f"not learned: {printable(describe(error))}", Status.UNAVAILABLE) from None
        log.info(
            f"TELL: a report of {label.decode()}, claimed to be from {readable(request.user) or 'nobody'}"
        )
        return spamd.tell_reply(did_set=True)


def _opened(request: Request) -> IO[bytes]:
    if isinstance(request.message, bytes):
        return BytesIO(request.message)
    assert isinstance(request.message, FileSpool)
    if not request.message.is_whole and (request.command in _NEED_ALL or request.is_compressed):
        raise ProtocolError("the message could not be spooled; is the disk full?", Status.IOERR)
    return request.message.rewound()


def _is_from_haraka(request: Request) -> bool:
    return request.command is Command.HEADERS and b"content-length" not in request.headers


def _headers(finding: _Finding | None, shadow: bool) -> list[Header]:
    if finding is None:
        return verdict_headers(None, Action.PASS, shadow)
    return verdict_headers(finding.decision.verdict, finding.decision.action, shadow, finding.decision.note)


def _head_for_spamc(
    message: IO[bytes], headers: list[Header], remove_forged: bool, subject_tag: str | None
) -> Iterator[bytes]:
    end = spamd.spamc_body_start(blocks_of(message))
    message.seek(0)
    yield from rewrite_headers(message, headers, remove_forged, subject_tag)
    while (lacking := end - message.tell()) > 0:
        yield message.read(min(lacking, spamd.MAX_BYTES_IN_MEMORY))


def _symbols(finding: _Finding | None, shadow: bool) -> bytes:
    if shadow:  # Rules that act on a symbol must not act yet.
        return b"SPAMICITY_SHADOW"
    if finding is None:
        return b"SPAMICITY_UNSCANNED"
    action, verdict, note, _ = astuple(finding.decision)
    words = filter(None, (verdict.label, str(action), note))
    return ",".join(f"SPAMICITY_{word.upper().replace('-', '_')}" for word in words).encode()


def _report(finding: _Finding | None) -> bytes:
    """Clients put it into headers and SMTP replies, so it is short lines of plain ASCII."""
    if finding is None:
        return b"Spamicity: verdict=unscanned\n"
    action, verdict, note, _ = astuple(finding.decision)
    lines = [
        f"Spamicity: verdict={verdict.label} action={action} stage={verdict.stage}{note and f' note={note}'}",
        f"{verdict.score:+8.3f} (the score; spam from {verdict.required:.3f})",
        *(f"{share:+8.3f} {_inert(name)}" for name, share in finding.scan.clues(_CLUES_REPORTED)),
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def _inert(token: str) -> str:
    """Percent-encoded, so that no token reads as markup, an encoded word or one of our own `name=value`."""
    return quote(token[:_MAX_CLUE_LENGTH], safe=" :/@", errors="replace")
