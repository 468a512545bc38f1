"""This module shows a held message as plain text that is safe in a terminal or on a web page."""

import re
from typing import NamedTuple

from spamicity.mail.canonical import canonical
from spamicity.mail.reading import read
from spamicity.quarantine.quarantine import Quarantine
from spamicity.util.text import printable

_SHOWN_HEADERS = ("from", "reply-to", "to", "cc", "date", "subject")
_MAX_TEXT_LENGTH = 50_000
_MAX_HEADER_LENGTH = 1000
_MAX_LINKS = 50


class Preview(NamedTuple):
    """A preview is a message's main headers, text, links and attachment names, all printable."""

    headers: list[tuple[str, str]]
    text: str
    links: list[str]
    attachments: list[str]


def read_preview(quarantine: Quarantine, id: str) -> Preview:
    with quarantine.open(id) as (_, file):
        reading = read(canonical(file, quarantine.settings.site))
    headers = {name: text for name in _SHOWN_HEADERS if (text := reading.header(name.encode()))}
    lines = [
        printable(line.strip(), _MAX_TEXT_LENGTH) for line in reading.text[:_MAX_TEXT_LENGTH].split("\n")
    ]
    return Preview(
        [
            (name.title(), printable(" ".join(text.split()), _MAX_HEADER_LENGTH))
            for name, text in headers.items()
        ],
        re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip(),
        [printable(link) for link in dict.fromkeys(reading.links)][:_MAX_LINKS],
        [
            printable(f"{part.filename} ({part.media_type})")
            for part in reading.parts
            if part.filename or part.text is None
        ],
    )
