"""People's reports wait in a local folder, so that nobody waits for the database."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import IO

from msgspec import DecodeError, Struct, msgpack

from spamicity.classifier.lessons import Trust
from spamicity.feedback.quota import ReporterQuota
from spamicity.feedback.traces import was_tagged
from spamicity.mail.canonical import MAX_HEADER_BYTES, canonical, identity
from spamicity.mailboxes.content import EmptyMessage
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.ledger import Ledger
from spamicity.training.trainer import LabelledMessage, Outcome, open_trainer
from spamicity.util import files, log
from spamicity.util.errors import SpamicityError

MAX_WAITING = 20_000
MOVED = "imap"  # The source of a report that is a move between folders.


class SpoolFull(SpamicityError):
    pass


class _Report(Struct):
    teaching: LabelledMessage
    echo: bool  # It may be a mail client's rule that files what we tagged.


def spool_report(
    settings: Settings, message: bytes | IO[bytes], is_spam: bool, reporter: str, source: str
) -> None:
    """Returns once the report is on the disk. The caller vouches for `reporter`."""
    file = BytesIO(message) if isinstance(message, bytes) else message
    echo = source == MOVED and is_spam and bool(was_tagged(file.read(MAX_HEADER_BYTES)))
    file.seek(0)
    content = canonical(file, settings.site)
    if content.isspace():
        raise EmptyMessage("the reported message is empty")
    if not reporter.strip():
        raise SpamicityError("a report needs its reporter's name")
    files.make_folder(settings.state_dir)
    folder = files.make_folder(_folder(settings))
    if len(os.listdir(folder)) >= MAX_WAITING:
        raise SpoolFull(f"{MAX_WAITING} reports are waiting for the database already")
    name = f"{time.time_ns():020}-{os.urandom(4).hex()}"
    teaching = LabelledMessage(content, is_spam, Trust.REPORTED, source, reporter.strip())
    with files.write_durably(folder / f"{name}.report", folder / f"{name}.draft") as draft:
        draft.write(msgpack.encode(_Report(teaching, echo)))


def list_spooled_reports(settings: Settings) -> list[Path]:
    """Oldest first."""
    return sorted(_folder(settings).glob("*.report"))


def learn_reports(settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> Counter[Outcome]:
    """If this fails, the reports stay. One that a crash leaves behind is known the next time."""
    if not list_spooled_reports(settings):
        return Counter()
    with files.lock_file(settings.state_dir / "reports.lock"):
        paths = list_spooled_reports(settings)
        with open_trainer(settings, lock_timeout) as trainer:
            quota = ReporterQuota(trainer, settings)
            outcomes = trainer.learn(filter(quota.admits, _teachings(paths, trainer.ledger)))
        quota.warn()
        for path in paths:
            path.unlink()
        for draft in _folder(settings).glob("*.draft"):
            if int(draft.name[:20]) / 1e9 < time.time() - DAY:
                draft.unlink()
    return outcomes


def _teachings(paths: list[Path], ledger: Ledger) -> Iterator[LabelledMessage]:
    seen: set[bytes] = set()
    for path in paths:
        try:
            report = msgpack.decode(path.read_bytes(), type=_Report)
        except DecodeError as error:
            log.warning(f"{path}: a damaged report is dropped ({error})")
            continue
        message = identity(report.teaching.content)
        # An echo is no evidence, except that it takes back a move out of Junk.
        if not report.echo or message in seen or ledger.entries_of([message]):
            seen.add(message)
            yield report.teaching


def _folder(settings: Settings) -> Path:
    return settings.state_dir / "reports"
