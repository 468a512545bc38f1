"""A held message as plain, inert text, for a terminal or a page."""

import re
from typing import IO, NamedTuple

from spamicity.mail.canonical import Site, canonical
from spamicity.mail.reading import read
from spamicity.util.text import printable

_SHOWN_HEADERS = ("from", "reply-to", "to", "cc", "date", "subject")
_MAX_TEXT_LENGTH = 50_000
_MAX_LINKS = 50


class Preview(NamedTuple):
    headers: list[tuple[str, str]]
    text: str
    links: list[str]
    attachments: list[str]


def preview(file: IO[bytes], site: Site) -> Preview:
    reading = read(canonical(file, site))
    headers = {name: text for name in _SHOWN_HEADERS if (text := reading.headers.text(name.encode()))}
    lines = [
        printable(line.strip(), _MAX_TEXT_LENGTH) for line in reading.text[:_MAX_TEXT_LENGTH].split("\n")
    ]
    return Preview(
        [(name.title(), printable(" ".join(text.split()), 1000)) for name, text in headers.items()],
        re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip(),
        [printable(link) for link in dict.fromkeys(reading.links)][:_MAX_LINKS],
        [
            printable(f"{part.filename} ({part.media_type})")
            for part in reading.parts
            if part.filename or part.text is None
        ],
    )
