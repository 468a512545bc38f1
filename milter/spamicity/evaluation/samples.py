"""This module reads labelled mail once, and keeps only what an evaluation needs of it."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from tempfile import TemporaryFile

from msgspec import Struct
from msgspec.structs import replace

from spamicity.classifier.lessons import Trust
from spamicity.classifier.model import Model
from spamicity.classifier.model_settings import ModelSettings
from spamicity.mail.canonical import Site, identity
from spamicity.mail.header_text import header_text
from spamicity.mail.headers import Headers
from spamicity.mailboxes.content import EmptyMessage, read_canonical
from spamicity.mailboxes.sources import Source
from spamicity.settings.schema import Settings
from spamicity.store.database import exists
from spamicity.store.ledger import ANSWERED, Ledger
from spamicity.store.schema import LEDGER
from spamicity.training.replica import read_contents
from spamicity.training.tokenizing import tokenize_lesson
from spamicity.util import log
from spamicity.util.errors import SpamicityError
from spamicity.util.parallel import ordered_map
from spamicity.util.progress import progress
from spamicity.util.text import printable

_KEY = 0x5EED5EED5EED5EED  # Any key gives the same scores.


class Sample(Struct, frozen=True, gc=False):
    """A sample is one labelled message, reduced to its token hashes."""

    name: str
    is_spam: bool
    identity: bytes
    sent_at: float | None
    buffer: bytes | memoryview  # It holds the token hashes.
    is_encrypted: bool = False

    @property
    def hashes(self) -> bytes:
        return bytes(self.buffer)


def blank_model(model_settings: ModelSettings) -> Model:
    return Model(model_settings, _KEY)


def from_sources(mail: Sequence[tuple[bool, Source]], settings: Settings) -> list[Sample]:
    """Return a sample for each source, even an empty one. What cannot be read is named and left out."""
    read = partial(_read, blank_model(settings.model), settings.site)
    return _spool(filter(None, progress(ordered_map(read, mail), len(mail), "reading")))


def from_ledger(settings: Settings) -> list[Sample]:
    if not exists(settings, LEDGER):
        raise SpamicityError("nothing has been learned yet: give --ham PATH and --spam PATH, or --index FILE")
    with Ledger(settings) as ledger, ledger.reading():
        return _spool(_read_lessons(ledger, blank_model(settings.model)))


def _read_lessons(ledger: Ledger, model: Model) -> Iterator[Sample]:
    latest = {entry.identity: entry for entry in ledger.entries() if entry.weight is not None}
    # An auto-learned label is the model's own opinion, and would flatter it. Answered mail has no text.
    lessons = [e for e in latest.values() if e.trust != Trust.AUTO_LEARNED and e.source != ANSWERED]
    labels = (entry.is_spam for entry in lessons)
    for contents in read_contents(ledger, lessons):
        labelled = [(next(labels), content) for content in contents]
        yield from ordered_map(lambda pair: _sample(model, *pair), labelled)


def _read(model: Model, site: Site, labelled: tuple[bool, Source]) -> Sample | None:
    is_spam, source = labelled
    content = read_canonical(source, site)
    if isinstance(content, SpamicityError):
        if not isinstance(content, EmptyMessage):
            log.warning(f"skipped {content}")
            return None
        content = b"\n\n"
    return _sample(model, is_spam, content, source.name)


def _sample(model: Model, is_spam: bool, content: bytes, name: str = "") -> Sample:
    """A message without a name goes by its sender and subject."""
    head, sent_at = Headers(content), None
    with suppress(ValueError, OverflowError, IndexError):
        date = parsedate_tz(head.value(b"date")[:100].decode("latin-1"))
        sent_at = float(mktime_tz(date)) if date else None
    name = name or ": ".join(header_text(head.value(field)[:200]) for field in (b"from", b"subject"))
    tokens = tokenize_lesson(model, content)
    return Sample(printable(name), is_spam, identity(content), sent_at, tokens.hashes, tokens.is_encrypted)


def _spool(samples: Iterable[Sample]) -> list[Sample]:
    """Move the hashes, some kilobytes a message, to a mapped file, so that they do not fill the memory."""
    with TemporaryFile() as spool:
        spans = [(replace(each, buffer=b""), spool.tell(), spool.write(each.hashes)) for each in samples]
        spool.write(b"\0")  # An empty file cannot be mapped.
        spool.flush()
        memory = memoryview(mmap.mmap(spool.fileno(), 0))
    return [replace(each, buffer=memory[start : start + size]) for each, start, size in spans]
