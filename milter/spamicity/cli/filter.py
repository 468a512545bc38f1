"""Copy one message from standard input to standard output, with our headers. For procmail and maildrop.

If it cannot be scanned, it is marked unscanned, and the exit status is still 0.

examples:
  spamicity filter < message.eml
  spamicity filter --recipient ann@example.org < message.eml
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from io import BufferedReader, BytesIO
from itertools import chain
from typing import IO

from spamicity.classifier.costs import Action
from spamicity.classifier.thresholds import Verdict
from spamicity.filtering.headers import verdict_headers
from spamicity.filtering.scan import Scanner
from spamicity.mail.rewrite import blocks_of, rewrite_message
from spamicity.settings.load import load_settings
from spamicity.settings.schema import Settings
from spamicity.training.loading import load_model
from spamicity.util import log
from spamicity.util.errors import describe

MEMORY_LIMIT = 4 * 1024 * 1024  # A larger message waits in a temporary file.


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--recipient", default="", metavar="ADDRESS", help="whose entry in `policies` applies"
    )


def run(args: Namespace) -> None:
    message, unkept = _keep(sys.stdin.buffer)
    settings, action, verdict, note = Settings(), Action.PASS, None, ""
    try:
        settings = load_settings(args.config)
        action, verdict, note = _decide(message, settings, args.recipient)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in a Rust library is no Exception.
        log.warning(f"passed unscanned: {describe(error)}")
    shadow = settings.shadow
    tag = None if shadow or action is Action.PASS else settings.subject_tag
    headers = verdict_headers(verdict, action, shadow, note)
    message.seek(0)
    sys.stdout.buffer.writelines(chain(rewrite_message(message, headers, not shadow, tag), unkept))


def _decide(message: IO[bytes], settings: Settings, recipient: str) -> tuple[Action, Verdict, str]:
    scanner = Scanner(load_model(settings), settings)
    scan = scanner.scan(message)
    if not settings.policies:
        return scan.verdict.action, scan.verdict, ""
    from spamicity.filtering.delivered import decision_for, mail_of
    from spamicity.filtering.policy import Policies

    mail = mail_of(message, 0, os.fsencode(recipient), settings.site.relays)
    decision = decision_for(mail, Policies(settings), scanner, scan)
    return decision.action, decision.verdict, decision.note


def _keep(stream: IO[bytes]) -> tuple[IO[bytes], Iterable[bytes]]:
    """The message, to be read twice. If the disk is full, its start, and the rest to be read once."""
    start = stream.read(MEMORY_LIMIT)
    if len(start) < MEMORY_LIMIT:
        return BytesIO(start), ()
    from tempfile import TemporaryFile

    rest = blocks_of(stream)
    file, unwritten = None, b""
    try:
        file = TemporaryFile(buffering=0)  # noqa: SIM115
        for unwritten in chain([start], rest):
            while unwritten:
                unwritten = unwritten[file.write(unwritten) :]
    except OSError as error:
        log.warning(f"a large message is judged by its start, as spooling it failed: {describe(error)}")
    if file is None or file.tell() < len(start):
        return BytesIO(start), rest
    file.seek(0)
    return BufferedReader(file), chain([unwritten], rest)
