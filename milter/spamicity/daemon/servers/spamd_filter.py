"""This module answers one spamd request. The client keeps the message, so nothing is held or rejected."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import IO
from urllib.parse import quote

from spamicity.classifier.costs import Action
from spamicity.daemon.context import Context
from spamicity.daemon.servers.spool import FileSpool, open_content
from spamicity.feedback.reports import spool_report
from spamicity.filtering.deadline import MAX_INLINE_SIZE
from spamicity.filtering.decision import Decision, group_by_action
from spamicity.filtering.pipeline import Result
from spamicity.filtering.scan import Scan
from spamicity.mail.rewrite import FLAG_HEADER, Header, blocks_of, rewrite_headers, rewrite_message
from spamicity.protocols import spamd
from spamicity.protocols.spamd import Command, ProtocolError, Request, Status
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.text import printable, readable

TELL_REPORTER = "spamd"  # The User header is only a claim, so all clients share one name and daily cap.

_CLUES_REPORTED = 10
_MAX_CLUE_LENGTH = 60
_NEED_ALL = (Command.PROCESS, Command.HEADERS, Command.TELL)


class SpamdFilter:
    """Takes each request of the spamd protocol through the pipeline, and words the reply."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.settings

    def open_spool(self) -> FileSpool:
        return FileSpool(self._settings.state_dir)

    def is_slow(self, request: Request) -> bool:
        """Whether the reply takes the disk or a large scan, and must be worked out off the event loop."""
        return request.size > MAX_INLINE_SIZE or request.is_compressed or request.command is Command.TELL

    def reply(self, request: Request) -> Generator[bytes, None, None]:
        """Yield the reply in bounded blocks. Any ProtocolError comes before the first."""
        if request.command in (Command.PING, Command.SKIP):
            yield spamd.PONG if request.command is Command.PING else b""
        elif request.is_compressed:
            with closing(self.open_spool()) as spool:
                blocks, request.message, request.size = blocks_of(_open_message(request)), spool, 0
                for block in spamd.inflate(blocks):
                    spool.write(block)
                    request.size += len(block)
                yield from self._answer(request)
        else:
            yield from self._answer(request)

    def _answer(self, request: Request) -> Iterator[bytes]:
        message = _open_message(request)
        if request.command is Command.TELL:
            yield self._tell(request, message)
            return
        result = self._judge(request, message)
        [decision] = result.decisions
        is_spam = decision.action is not Action.PASS and not self._settings.shadow
        numbers = (decision.verdict.score, decision.verdict.required) if decision.verdict else (0.0, 1.0)
        body = partial(self._body, request, message, result, is_spam)
        if isinstance(request.message, bytes):
            whole = b"".join(body())
            yield spamd.verdict_reply(request, is_spam, *numbers, len(whole)) + whole
        else:
            yield spamd.verdict_reply(request, is_spam, *numbers, sum(map(len, body())))
            yield from body()

    def _judge(self, request: Request, message: IO[bytes]) -> Result:
        pipeline, recorder = self._context.pipeline, self._context.recorder
        mail = pipeline.recover_envelope(message, request.size, request.user)
        result = pipeline.run(message.read() if mail.size <= spamd.MAX_BYTES_IN_MEMORY else message, mail)
        if not result.scan:
            recorder.record_fault(mail, result.error)
            return result
        [group] = group_by_action(mail.recipients, result.decisions)
        taken = (
            (group.action, "shadow")
            if self._settings.shadow
            else (min(group.action, Action.TAG), group.decisions[0].note)
        )
        recorder.record(mail, result.scan, group.with_action(*taken))
        return result

    def _body(self, request: Request, message: IO[bytes], result: Result, is_spam: bool) -> Iterable[bytes]:
        command, shadow, [decision] = request.command, self._settings.shadow, result.decisions
        if command in (Command.PROCESS, Command.HEADERS):
            headers, remove_forged, tag = decision.edits(self._settings)
            if _is_from_haraka(request) and not (is_spam or shadow):
                # It drops only those of the sender's fields that we name, and adds none that is empty.
                headers.append((FLAG_HEADER, b""))
            message.seek(0)
            rewrite = rewrite_message if command is Command.PROCESS else _headers_for_spamc
            return rewrite(message, headers, remove_forged, tag)
        if command is Command.SYMBOLS:
            # Rules that act on a symbol must not act in shadow mode.
            return [b"SPAMICITY_SHADOW" if shadow else _symbols(decision)]
        if command is Command.REPORT or (command is Command.REPORT_IFSPAM and is_spam):
            return [_explanation(decision, result.scan)]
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
            spool_report(self._settings, message, label == b"spam", TELL_REPORTER, TELL_REPORTER)
        except (SpamicityError, OSError) as error:
            raise ProtocolError(f"not learned: {printable(describe(error))}", Status.UNAVAILABLE) from None
        log.info(
            f"TELL: a report of {label.decode()}, claimed to be from {readable(request.user) or 'nobody'}"
        )
        return spamd.tell_reply(did_set=True)


def _open_message(request: Request) -> IO[bytes]:
    needs_all = request.command in _NEED_ALL or request.is_compressed
    if needs_all and isinstance(request.message, FileSpool) and not request.message.is_whole:
        raise ProtocolError("the message could not be spooled; is the disk full?", Status.IOERR)
    return open_content(request.message)


def _is_from_haraka(request: Request) -> bool:
    return request.command is Command.HEADERS and b"content-length" not in request.headers


def _headers_for_spamc(
    message: IO[bytes], headers: list[Header], remove_forged: bool, subject_tag: str | None
) -> Iterator[bytes]:
    end = spamd.spamc_body_start(blocks_of(message))
    message.seek(0)
    yield from rewrite_headers(message, headers, remove_forged, subject_tag)
    while (lacking := end - message.tell()) > 0:
        yield message.read(min(lacking, spamd.MAX_BYTES_IN_MEMORY))


def _symbols(decision: Decision) -> bytes:
    if not decision.verdict:
        return b"SPAMICITY_UNSCANNED"
    words = filter(None, (decision.verdict.label, str(decision.action), decision.note))
    return ",".join(f"SPAMICITY_{word.upper().replace('-', '_')}" for word in words).encode()


def _explanation(decision: Decision, scan: Scan | None) -> bytes:
    """Clients put the text of a REPORT into headers and SMTP replies, so it is short lines of plain ASCII."""
    action, verdict, note = decision.action, decision.verdict, decision.note
    if not (scan and verdict):
        return b"Spamicity: verdict=unscanned\n"
    lines = [
        f"Spamicity: verdict={verdict.label} action={action} stage={verdict.stage}{note and f' note={note}'}",
        f"{verdict.score:+8.3f} (the score; spam from {verdict.required:.3f})",
        *([f"{decision.share.amount:+8.3f} (the recipient's own share)"] if decision.share else []),
        *(f"{share:+8.3f} {_inert(name)}" for name, share in scan.clues(_CLUES_REPORTED)),
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def _inert(token: str) -> str:
    """Percent-encode a token, so that it cannot read as markup, an encoded word or a `name=value`."""
    return quote(token[:_MAX_CLUE_LENGTH], safe=" :/@", errors="replace")
