"""Labelled mail, read once and reduced to what a trial needs."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from tempfile import TemporaryFile
from typing import NamedTuple

from msgspec import Struct

from spamicity.classifier.lessons import Trust
from spamicity.classifier.model import Model
from spamicity.classifier.model_settings import ModelSettings
from spamicity.mail.canonical import Site, identity
from spamicity.mail.headers import Headers, decoded
from spamicity.mailboxes.content import EmptyMessage, read_canonical
from spamicity.mailboxes.sources import Source
from spamicity.settings.schema import Settings
from spamicity.store.database import exists
from spamicity.store.ledger import Ledger
from spamicity.store.schema import LEDGER
from spamicity.training.replica import read_contents
from spamicity.training.tokenizing import hash_tokens
from spamicity.util import log
from spamicity.util.errors import SpamicityError
from spamicity.util.parallel import ordered_map
from spamicity.util.progress import progress
from spamicity.util.text import printable

_KEY = 0x5EED5EED5EED5EED  # Any key gives the same scores.


class Sample(Struct, frozen=True, gc=False):
    name: str
    is_spam: bool
    identity: bytes
    sent_at: float | None
    spooled: memoryview

    @property
    def hashes(self) -> bytes:
        return bytes(self.spooled)


class _Digest(NamedTuple):
    identity: bytes
    sent_at: float | None
    hashes: bytes


def blank_model(model_settings: ModelSettings) -> Model:
    return Model(model_settings, _KEY)


def from_sources(mail: Sequence[tuple[bool, Source]], settings: Settings) -> list[Sample]:
    """One sample for each source, so that results line up with an index."""
    read = partial(_read, blank_model(settings.model), settings.site)
    digests = progress(ordered_map(read, [source for _, source in mail]), len(mail), "reading")
    return _spooled(
        (source.name, is_spam, digest) for (is_spam, source), digest in zip(mail, digests, strict=True)
    )


def from_ledger(settings: Settings) -> list[Sample]:
    if not exists(settings, LEDGER):
        raise SpamicityError("nothing has been learned yet: give --ham PATH and --spam PATH, or --index FILE")
    with Ledger(settings) as ledger, ledger.reading():
        return _spooled(_lessons(ledger, blank_model(settings.model)))


def _lessons(ledger: Ledger, model: Model) -> Iterator[tuple[str, bool, _Digest]]:
    latest = {entry.identity: entry for entry in ledger.entries() if entry.weight is not None}
    # A guessed label is the model's own opinion, and would flatter it.
    lessons = [entry for entry in latest.values() if entry.trust != Trust.AUTO_LEARNED]
    labels = (entry.is_spam for entry in lessons)
    for contents in read_contents(ledger, lessons):
        for content, digest in zip(contents, ordered_map(partial(_digest, model), contents), strict=True):
            head = Headers(content)
            sender, subject = (decoded(head.value(name)[:200]) for name in (b"from", b"subject"))
            yield f"{sender}: {subject}", next(labels), digest


def _read(model: Model, site: Site, source: Source) -> _Digest:
    content = read_canonical(source, site)
    if isinstance(content, SpamicityError):
        if not isinstance(content, EmptyMessage):
            log.warning(f"counted as an empty message: {content}")
        content = b"\n\n"
    return _digest(model, content)


def _digest(model: Model, content: bytes) -> _Digest:
    sent_at = None
    with suppress(ValueError, OverflowError, IndexError):
        date = parsedate_tz(Headers(content).value(b"date")[:100].decode("latin-1"))
        sent_at = float(mktime_tz(date)) if date else None
    return _Digest(identity(content), sent_at, hash_tokens(model, content))


def _spooled(messages: Iterable[tuple[str, bool, _Digest]]) -> list[Sample]:
    """The hashes, some kilobytes a message, go to a mapped file so that memory does not fill with them."""
    with TemporaryFile() as spool:
        notes = [
            (name, is_spam, digest.identity, digest.sent_at, spool.tell(), spool.write(digest.hashes))
            for name, is_spam, digest in messages
        ]
        spool.write(b"\0")  # An empty file cannot be mapped.
        spool.flush()
        memory = memoryview(mmap.mmap(spool.fileno(), 0))
    return [
        Sample(printable(name), is_spam, key, sent_at, memory[start : start + size])
        for name, is_spam, key, sent_at, start, size in notes
    ]
