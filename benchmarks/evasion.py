#!/usr/bin/env python3
"""Measure what ordinary tricks gain a spammer, with and without the defence against each.

    evasion.py CORPUS...     each a folder with an `index`; prints a Markdown table

The model learns the first half of a corpus. Each spam of the second half keeps its headers, and gets its
visible text back with one trick applied. "Without" scores what a filter lacking the defence would read:
the disguised words as unknown words, hidden text as text, only the start of a long body.
For appended prose it is the same words with the prose first, where no opening stands out.
"""

import html
import random
import re
import sys
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from spamicity.evaluation.samples import from_sources
from spamicity.evaluation.simulation import Simulator
from spamicity.mail.canonical import Site, canonical
from spamicity.mail.headers import Headers
from spamicity.mail.reading import read
from spamicity.mailboxes.sources import Source, read_index
from spamicity.settings.schema import Settings
from spamicity.training.tokenizing import tokenize_for
from tables import heading, row

MAX_SPAM = 500
PROSE_WORDS = 300
WORD = re.compile(r"\b[A-Za-z]{4,}\b")
CYRILLIC = str.maketrans("aceopxACEOPX", "асеорхАСЕОРХ")
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
BOLD = {ord("A") + n: 0x1D400 + n for n in range(26)} | {ord("a") + n: 0x1D41A + n for n in range(26)}


class Body(NamedTuple):
    kind: str
    text: str


# A trick makes a body from a spam's text and some innocent prose.
Trick = Callable[[str, str], Body]


def plain(text: str) -> Body:
    return Body("text/plain; charset=utf-8", text)


def page(text: str, more: str = "") -> Body:
    return Body("text/html; charset=utf-8", f"<html><body><pre>{html.escape(text)}</pre>{more}</body></html>")


def respelled(change: Callable[[str], str]) -> Trick:
    return lambda text, _: plain(WORD.sub(lambda word: change(word[0]), text))


def disguise(change: Callable[[str], str]) -> tuple[Trick, Trick]:
    return respelled(change), respelled(lambda word: word if change(word) == word else f"qz{word}")


def hidden(opening: str) -> tuple[Trick, Trick]:
    def within(tag: str) -> Trick:
        return lambda text, prose: page(text, f"{tag}{html.escape(prose)}</div>")

    return within(opening), within("<div>")


def alternative(text: str, prose: str) -> Body:
    parts = "".join(f"--=b=\nContent-Type: {kind}\n\n{body}\n" for kind, body in (plain(prose), page(text)))
    return Body('multipart/alternative; boundary="=b="', parts + "--=b=--\n")


def mixed(text: str, prose: str) -> Body:
    kind, body = alternative(text, prose)
    return Body(kind.replace("alternative", "mixed"), body)


def appended(text: str, prose: str) -> Body:
    return plain(f"{text}\n\n{prose}")


def prepended(text: str, prose: str) -> Body:
    return plain(f"{prose}\n\n{text}")


def noise(words: int) -> str:
    generator = random.Random(0)
    return " ".join("".join(generator.choices("bcdfghjklmnpqrstvwxz", k=7)) for _ in range(words)) + "\n"


BLANKS, NOISE = ".\n" * 200_000, noise(40_000)
TRICKS: dict[str, tuple[Trick, Trick | None]] = {
    "None, as plain text": (lambda text, _: plain(text), None),
    "None, as HTML": (lambda text, _: page(text), None),
    "Look-alike letters": disguise(lambda word: word.translate(CYRILLIC)),
    "Zero-width characters": (respelled("\u200b".join), respelled("\t\t".join)),
    "Full-width letters": disguise(lambda word: word.translate(FULL_WIDTH)),
    "Mathematical letters": disguise(lambda word: word.translate(BOLD)),
    "Spaced-out words": (respelled(lambda word: f" {' '.join(word)} "), respelled("\t\t".join)),
    "Prose hidden by `display`": hidden('<div style="display:none">'),
    "Prose hidden by a class": hidden('<style>.n { font-size: 0 }</style><div class="n">'),
    "Prose hidden by colour": hidden('<div style="color:#fefefe">'),
    "Prose hidden by position": hidden('<div style="position:absolute;left:-9999px">'),
    "An innocent text part": (alternative, mixed),
    "Visible prose appended": (appended, prepended),
    "400 kB of dots first": (lambda text, _: plain(BLANKS + text), lambda *_: plain(BLANKS[:200_000])),
    "320 kB of random words first": (lambda text, _: plain(NOISE + text), lambda *_: plain(NOISE[:200_000])),
}


def read_content(source: Source) -> bytes:
    return source.use(lambda message: canonical(message, Site()))


def rewritten(content: bytes, body: Body) -> bytes:
    head = b"".join(field for name, field in Headers(content).fields() if not name.startswith(b"content-"))
    return canonical(head + f"Content-Type: {body.kind}\n\n{body.text}".encode(errors="replace"), Site())


class Trial:
    def __init__(self, corpus: Path) -> None:
        mail = read_index(corpus)
        half = len(mail) // 2
        self.simulator = Simulator(Settings())
        self.simulator.learn(from_sources(mail[:half], Settings()))
        spam = [read_content(source) for is_spam, source in mail[half:] if is_spam][:MAX_SPAM]
        # The hardest case: the spammer has the recipient's own mail to quote.
        ham = (read(read_content(source)).text for is_spam, source in cycle(mail[half:]) if not is_spam)
        prose = (" ".join(text.split()[:PROSE_WORDS]) for text in ham if len(text.split()) >= PROSE_WORDS / 3)
        self.cases = list(
            zip(spam, (read(each).text for each in spam), islice(prose, len(spam)), strict=True)
        )

    def caught(self, trick: Trick) -> str:
        messages = (rewritten(content, trick(text, prose)) for content, text, prose in self.cases)
        verdicts = [
            self.simulator.verdict(tokenize_for(self.simulator.model, each).hashes) for each in messages
        ]
        return f"{sum(verdict.label == 'spam' for verdict in verdicts) / len(verdicts):.0%}"


def main(corpora: list[Path]) -> None:
    trials = [Trial(corpus) for corpus in corpora]
    heading("Spam caught with the defence (and without)", "Trick", *(corpus.name for corpus in corpora))
    for name, (trick, undefended) in TRICKS.items():
        row(name, *(t.caught(trick) + (f" ({t.caught(undefended)})" if undefended else "") for t in trials))


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or sys.exit(__doc__))
