"""Copy one message from standard input to standard output, with our headers. For procmail and maildrop.

If it cannot be scanned, it is marked unscanned, and the exit status is still 0.

examples:
  spamicity filter < message.eml
  spamicity filter --recipient ann@example.org < message.eml
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from io import BufferedReader, BytesIO
from itertools import chain
from typing import IO

from spamicity.cli.options import add_recipient
from spamicity.filtering.decision import UNSCANNED
from spamicity.filtering.pipeline import Result, load_pipeline
from spamicity.mail.rewrite import blocks_of, rewrite_message
from spamicity.settings.load import load_settings
from spamicity.settings.schema import Settings
from spamicity.util import log
from spamicity.util.errors import describe, panics_as_errors

MEMORY_LIMIT = 4 * 1024 * 1024  # A larger message waits in a temporary file.


def configure(parser: ArgumentParser) -> None:
    add_recipient(parser)


def run(args: Namespace) -> None:
    message, unkept = _keep(sys.stdin.buffer)
    settings = Settings()
    try:
        settings = load_settings(args.config)
        with panics_as_errors():
            result = load_pipeline(settings).run_delivered(args.recipient, message)
    except Exception as error:
        result = Result([UNSCANNED], error=error)
    if result.error:
        log.warning(f"passed unscanned: {describe(result.error)}")
    message.seek(0)
    sys.stdout.buffer.writelines(
        chain(rewrite_message(message, *result.decisions[0].edits(settings)), unkept)
    )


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
