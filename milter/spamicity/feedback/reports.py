"""This module spools users' spam and ham reports in a folder, so that nobody waits for the database."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO

from msgspec import DecodeError, Struct, field, msgpack
from msgspec.structs import replace

from spamicity.classifier.lessons import Trust
from spamicity.feedback.admission import admit
from spamicity.feedback.auto_learning import was_tagged
from spamicity.feedback.taste import record_spooled_taste, taste_report
from spamicity.mail.canonical import MAX_HEADER_BYTES, canonical, identity
from spamicity.mailboxes.content import EmptyMessage
from spamicity.people.names import resolve_names
from spamicity.people.resolution import Resolution
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.database import LOCK_TIMEOUT
from spamicity.store.ledger import Ledger
from spamicity.store.taste import TasteReport
from spamicity.store.waiting import WaitingLessons
from spamicity.training.trainer import LabelledMessage, Outcome, open_trainer
from spamicity.util import files, log
from spamicity.util.errors import SpamicityError

MAX_WAITING = 20_000
MOVED = "imap"  # This is the source of a report that is a move between folders.


class SpoolFull(SpamicityError):
    """This error says that too many reports are waiting to be learned."""


class _Report(Struct):
    """This is the content of one file in the spool."""

    message: LabelledMessage = field(name="teaching")  # Spooled reports have it under that name.
    follows_our_tag: bool = field(name="echo")  # A mail client's rule may have moved what we tagged.
    taste: TasteReport | None = None


def spool_report(
    settings: Settings, message: bytes | IO[bytes], is_spam: bool, reporter: str, source: str
) -> None:
    """Write a report durably to the spool. The caller must have authenticated `reporter`."""
    file = BytesIO(message) if isinstance(message, bytes) else message
    follows_our_tag = source == MOVED and is_spam and bool(was_tagged(file.read(MAX_HEADER_BYTES)))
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
    labelled = LabelledMessage(content, is_spam, Trust.REPORTED, source, reporter.strip())
    taste = taste_report(settings, file, labelled, follows_our_tag)
    with files.write_durably(folder / f"{name}.report", folder / f"{name}.draft") as draft:
        draft.write(msgpack.encode(_Report(labelled, follows_our_tag, taste)))


def list_spooled_reports(settings: Settings) -> list[Path]:
    """Return the files of the reports that wait to be learned, oldest first."""
    return sorted(_folder(settings).glob("*.report"))


def learn_reports(settings: Settings, lock_timeout: float = LOCK_TIMEOUT) -> Counter[Outcome]:
    """Learn the spooled reports and delete them. After a failure they stay, and a repeat does no harm."""
    if not list_spooled_reports(settings):
        return Counter()
    with files.lock_file(settings.state_dir / "reports.lock"):
        paths = list_spooled_reports(settings)
        record_spooled_taste(settings, paths, lock_timeout)
        people = resolve_names(settings, _read_reporters(paths))
        with open_trainer(settings, lock_timeout) as trainer:
            outcomes = admit(trainer, settings, _read_reports(paths, people, trainer.ledger))
        for path in paths:
            path.unlink()
        for draft in _folder(settings).glob("*.draft"):
            if int(draft.name[:20]) / 1e9 < time.time() - DAY:
                draft.unlink()
    return outcomes


def drop_reports(settings: Settings, choose: Callable[[Iterable[str]], list[str]], is_dry_run: bool) -> int:
    """Delete and count the spooled reports of those reporters that `choose` picks."""
    with files.lock_file(settings.state_dir / "reports.lock"):
        reporters = {}
        for path in list_spooled_reports(settings):
            with suppress(DecodeError):
                reporters[path] = msgpack.decode(path.read_bytes(), type=_Report).message.reporter
        chosen = choose(set(reporters.values()))
        paths = [path for path, reporter in reporters.items() if reporter in chosen]
        for path in [] if is_dry_run else paths:
            path.unlink()
    return len(paths)


def _read_reporters(paths: list[Path]) -> Iterator[str]:
    for path in paths:
        with suppress(DecodeError):
            yield msgpack.decode(path.read_bytes(), type=_Report).message.reporter


def _read_reports(
    paths: list[Path], people: dict[str, Resolution], ledger: Ledger
) -> Iterator[LabelledMessage]:
    seen: set[bytes] = set()
    for path in paths:
        try:
            report = msgpack.decode(path.read_bytes(), type=_Report)
        except DecodeError as error:
            log.warning(f"{path}: a damaged report is dropped ({error})")
            continue
        report.message = replace(report.message, reporter=people[report.message.reporter].name)
        key = identity(report.message.content)
        # A move that follows our tag is no evidence, unless it reverses an earlier move out of Junk.
        is_known = key in seen or ledger.entries_of([key]) or WaitingLessons(ledger).of([key])
        if is_known or not report.follows_our_tag:
            seen.add(key)
            yield report.message


def _folder(settings: Settings) -> Path:
    return settings.state_dir / "reports"
