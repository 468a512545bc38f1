"""This module turns reports, reviews and filed mail into personal taste, whatever the model makes of them."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import IO

from msgspec import DecodeError, Struct, msgpack

from spamicity.feedback.folders.spool import FiledMessage, Record
from spamicity.mail.authentication.origin import Origin
from spamicity.mail.canonical import MAX_HEADER_BYTES, canonical, identity
from spamicity.mail.headers import Headers
from spamicity.mail.rewrite import raw_headers
from spamicity.mail.senders import (
    PROVEN,
    UNKNOWN,
    Sender,
    claimed_author,
    claimed_list,
    network_of,
    public_client,
)
from spamicity.people.names import resolve_names
from spamicity.protocols.transaction import bare
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.held import CopyState, HeldIndex
from spamicity.store.taste import TasteReport, Tastes
from spamicity.training.trainer import LabelledMessage


class _SpooledReport(Struct):
    taste: TasteReport | None = None


def sender_of(start: bytes, settings: Settings, envelope_sender: bytes | None = None) -> Sender | None:
    """Return the sender that the milter saw, given the first bytes of a delivered or held copy."""
    headers = raw_headers(BytesIO(start.replace(b"\r", b"")))
    list_name = claimed_list(headers)
    if not (name := list_name or claimed_author(headers)):
        return None
    client = public_client(headers, settings.site.relays)
    if envelope_sender is None:
        envelope_sender = bare(headers.value(b"return-path"))
    origin = Origin(_as_scanned(headers), envelope_sender, client, settings.verifier)
    if not (origin.missing_list_proof if list_name else origin.missing_proof):
        return Sender(name, PROVEN)
    return Sender(name, network_of(client) if headers.value(b"received") else UNKNOWN)


def taste_report(
    settings: Settings, file: IO[bytes], message: LabelledMessage, follows_our_tag: bool
) -> TasteReport | None:
    """Return what a report says of its reporter's taste. `file` has the headers that proof needs."""
    if message.source == "spamd":  # Nobody knows whose report it is.
        return None
    file.seek(0)
    sender = None if follows_our_tag else sender_of(file.read(MAX_HEADER_BYTES), settings)
    return TasteReport(message.reporter, identity(message.content), message.is_spam, sender, time.time())


def record_spooled_taste(settings: Settings, paths: Iterable[Path], lock_timeout: float) -> None:
    """Record the taste in spooled reports, which still name each person by their login or address."""
    reports = []
    for path in paths:
        with suppress(DecodeError):  # Learning the report warns of it.
            if report := msgpack.decode(path.read_bytes(), type=_SpooledReport).taste:
                reports.append(report)
    if reports:
        people = resolve_names(settings, (each.person for each in reports))
        with HeldIndex(settings, lock_timeout) as index:
            Tastes(index).add([each._replace(person=people[each.person].name) for each in reports])


def record_reviewed_taste(
    quarantine: Quarantine, id: str, recipients: Iterable[str], state: CopyState, reviewer: str
) -> None:
    """Record what a person did with their own held mail. A review of others' copies is nobody's taste."""
    settings = quarantine.settings
    if reviewer not in recipients:
        return
    # Learning the review warns of a message that cannot be read.
    with suppress(NotHeld, OSError), quarantine.open(id) as (envelope, file):
        offset = file.tell()
        sender = sender_of(file.read(MAX_HEADER_BYTES), settings, envelope.sender)
        file.seek(offset)
        key, is_spam = identity(canonical(file, settings.site)), state is CopyState.CONFIRMED
        Tastes(quarantine.index).add([TasteReport(reviewer, key, is_spam, sender, time.time())])


def record_filed_taste(index: HeldIndex, settings: Settings, records: Iterable[Record]) -> None:
    """Record the mail that people filed against our verdict, or moved back after they had."""
    tastes, reports = Tastes(index), []
    person_of = cache(lambda owner: resolve_names(settings, [owner])[owner].name)
    reported_by = cache(tastes.identities)
    for record in records:
        if isinstance(record, FiledMessage) and record.folder.has_quota:
            person, key = person_of(record.folder.owner), identity(record.content)
            if record.sender or key in reported_by(person):
                reports.append(TasteReport(person, key, record.folder.is_spam, record.sender))
    if reports:
        tastes.add(reports)


def undo_taste(index: HeldIndex, settings: Settings, reporter: str | None, since: float | None) -> int:
    """Take back the taste of a reporter or a period, and return how many reports had made it."""
    person = None if reporter is None else resolve_names(settings, [reporter])[reporter].name
    return Tastes(index).undo(person, since)


def _as_scanned(headers: Headers) -> bytes:
    """Return the fields without the results that were written after our verdict, and so stand above it."""
    fields = headers.fields()
    names = [name for name, _ in fields]
    ours = names.index(b"x-spam-status") if b"x-spam-status" in names else 0
    later = ours if b"authentication-results" in names[ours:] else 0
    return b"".join(
        field for at, (name, field) in enumerate(fields) if at >= later or name != b"authentication-results"
    )
