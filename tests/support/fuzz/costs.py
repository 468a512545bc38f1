"""Search for messages that take much time or leave much memory behind.

    PYTHONPATH=tests/support .venv/bin/python -m fuzz.costs [SECONDS] [SEED]

A shape is a few pieces of syntax, repeated to fill a message. The costliest shapes are changed at random and
tried again, at the largest size that the event loop scans and at ten times that. It prints the worst, and
fails if one is past a limit. Add each finding to tests/hazards.py.
"""

import base64
import gc
import quopri
import random
import resource
import sys
import time
import tracemalloc
from typing import NamedTuple

from spamicity.filtering.deadline import MAX_INLINE_SIZE, MAX_SECONDS_IN_THREAD, MAX_SECONDS_ON_LOOP
from spamicity.mail import mime
from spamicity.mail import received as hops
from spamicity.mail.canonical import Site, canonical
from spamicity.mail.html import declarations, selectors, sheets, styles
from spamicity.tokenizer import letters
from spamicity.tokenizer.tokens import tokenize

MAX_RETAINED = 10_000_000
CACHES = (
    hops._public_client_in,
    letters.classify,
    letters._table_lookalikes,
    mime._cached_headers,
    styles.restyled,
    styles.default_style,
    sheets.sheet_rules,
    selectors.parse_selectors,
    declarations.inline_style,
    declarations.merged,
    declarations._declaration,
)

# In a piece, "#" becomes a number that counts up, and "~" a character that does.
HEADER = (
    *("=?", "?=", "?", " ", "\n ", "\n", "a", "#", "~", ";", '"', "(", "\\", "=?utf-8?q?a?=", "[SPAM]", "é"),
    *("\nSubject: ", "\nX-#: ", "\nReceived: from a", " ([10.0.0.1])", "[::#", "; name*#*=", "; boundary="),
    *("\nContent-Type: text/plain", "; charset", "\nContent-Disposition: a; filename=", ".", "%41", ":"),
)
TEXT = (
    *("a", "б", "а", "~", "#", " ", "\n", ".", "\u200b", "\u0301", "\u0315", "ﷺ", "𝐕", "中", "http://", "/"),
    *("@", "=", "A" * 41, "!", "=\n", "--", "\x1b$B", "\t"),
)
HTML = (
    *"<svg> <math> <style> </style> <table> <td> <tr> <b> </b> <p> </p> <div> <select> <option>".split(),
    *"<template> <a <x# <font <li> </x> <nobr> <form> <h1> <!-- --> <![CDATA[ <script> <title> <html".split(),
    *("<select><button><selectedcontent></button>", "<option selected>"),
    *"<selectedcontent> <button> <frameset> <caption> <body <rt> <dd> </br> <object> <desc>".split(),
    *(" a#", " style=", " class=", " href=//", '"', ">", "<", "&", "&amp", "a", "#", "~", " ", "\n", "\0"),
    *("{", "}", ",", "p,", ".a#,", ".a ", "color:", "rgb(", "font-size:", "/*", ";", "x" * 45, "😀" * 40),
)
MIME = (
    *("--b\n", "--b#\n", "--b--\n", "\n", "a", "-", "#", " ", "A: b\n", " =?a?=a", "<p>", "<style>p{a:#}"),
    *(f"Content-Type: {kind}\n" for kind in ("message/rfc822", "text/html", "image/png; name=#")),
    *(f"Content-Type: multipart/{kind}\n\n--b#\n" for kind in ("mixed; boundary=b#", "digest; boundary=b#")),
    *(f"Content-Transfer-Encoding: {name}\n" for name in ("base64", "quoted-printable")),
)
# For each place in a message: what comes before it, and the pieces that mean something there.
PLACES = {
    "subject": ("Subject: ", HEADER),
    "type": ("Content-Type: text/plain; x=", HEADER),
    "received": ("Received: from a ", HEADER),
    "text": ("Subject: a\n\n", TEXT),
    "base64": ("Content-Transfer-Encoding: base64\n\n", TEXT),
    "html": ("Content-Type: text/html\n\n", HTML),
    "sheet": ("Content-Type: text/html\n\n<style>", HTML),
    "parts": ("Content-Type: multipart/mixed; boundary=b\n\n--b\n", MIME),
}
ENCODINGS = {"base64": base64.encodebytes, "quoted-printable": quopri.encodestring}


class Run(NamedTuple):
    pieces: tuple[str, ...]
    times: int | None  # None fills the run's share of the message.


class Shape(NamedTuple):
    place: str
    runs: tuple[Run, ...]
    copies: int  # If more than one, each is a part of a multipart.
    encoding: str | None  # If there is one, the whole is an attached message.


class Cost(NamedTuple):
    seconds: float
    tenfold_seconds: float
    retained: int

    @property
    def shares(self):
        """Of each limit. Staying under the deadline means that the whole message is read."""
        limits = MAX_SECONDS_ON_LOOP, MAX_SECONDS_IN_THREAD, MAX_RETAINED
        return [value / limit for value, limit in zip(self, limits, strict=True)]


def message_of(shape, size):
    share = size // shape.copies // len(shape.runs)
    copies = [
        PLACES[shape.place][0].encode() + b"".join(repeated(run, share, copy) for run in shape.runs)
        for copy in range(shape.copies)
    ]
    raw = copies[0]
    if shape.copies > 1:
        raw = b"\n--outer\n".join([b"Content-Type: multipart/mixed; boundary=outer\n", *copies])
    if shape.encoding:
        headers = f"Content-Type: message/rfc822\nContent-Transfer-Encoding: {shape.encoding}\n\n"
        raw = headers.encode() + ENCODINGS[shape.encoding](raw)
    return raw[:size]


def repeated(run, size, copy):
    unit = "".join(run.pieces)
    count = min(size // len(unit.encode()) + 1, run.times or size)
    if "#" in unit or "~" in unit:
        numbers = range(copy * count, (copy + 1) * count)
        return "".join(
            unit.replace("#", str(number)).replace("~", chr(0x100 + number % 0x20000)) for number in numbers
        ).encode(errors="ignore")[:size]
    return (unit * count).encode()


def scan(raw):
    tokens = tokenize(canonical(raw, Site("[junk]")), key=1)
    for at in range(0, len(tokens), len(tokens) // 20 + 1):  # The history names the strongest tokens.
        tokens.name(at)


def empty_caches():
    for cache in CACHES:
        cache.cache_clear()


def seconds_for(raw):
    empty_caches()
    start = time.thread_time()
    scan(raw)
    return time.thread_time() - start


def bytes_retained_by(raw):
    empty_caches()
    tracemalloc.start()
    try:
        scan(raw)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def cost_of(shape):
    small, large = message_of(shape, MAX_INLINE_SIZE), message_of(shape, 10 * MAX_INLINE_SIZE)
    return Cost(seconds_for(small), seconds_for(large), bytes_retained_by(large))


def random_run(place):
    pieces = random.choices(PLACES[place][1], k=random.randint(1, 3))
    return Run(tuple(pieces), random.choice([None, None, None, 1, 50, 140, 450, 2000]))


def random_shape(place):
    return Shape(
        place,
        tuple(random_run(place) for _ in range(random.randint(1, 3))),
        random.choice([1, 1, 1, 8, 60, 250]),
        random.choice([None, None, None, *ENCODINGS]),
    )


def mutated(shape):
    other, fresh = random_shape(shape.place), random_run(shape.place)
    at = random.randrange(len(shape.runs))
    run = shape.runs[at]
    cut = random.randint(0, len(run.pieces))
    pieces = (
        run.pieces[:cut] + fresh.pieces[: random.randint(0, 2)] + run.pieces[cut + random.randint(0, 1) :]
    )
    in_its_place = random.choice(
        [
            *[[run._replace(pieces=pieces or fresh.pieces)]] * 3,
            [run._replace(times=fresh.times)],
            [fresh, run],
            [run, fresh],
            [fresh],
        ]
    )
    if random.random() < 0.15:
        return other._replace(runs=shape.runs)
    return shape._replace(runs=(*shape.runs[:at], *in_its_place, *shape.runs[at + 1 :])[:4])


def search(seconds):
    """The costliest shape for each place and each measure, so that no one finding crowds out the rest."""
    worst = {}
    end, tried = time.process_time() + seconds, 0
    while time.process_time() < end:
        if tried > 100 and random.random() < 0.7:
            shape = mutated(random.choice(list(worst.values()))[0])
        else:
            shape = random_shape(random.choice(list(PLACES)))
        cost, tried = cost_of(shape), tried + 1
        for measure, value in enumerate(cost):
            key = shape.place, measure
            if key not in worst or value > worst[key][1][measure]:
                worst[key] = shape, cost
    print(f"{tried} shapes were tried. The worst, at 1 and 10 times the size:")
    return dict(worst.values())


def main(seconds=60, seed=0):
    random.seed(seed)
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))  # A finding must not take the machine's memory.
    scan("Content-Type: text/html\n\n<p>Wаrm".encode())  # A worker too pays for imports before any mail.
    gc.freeze()
    found = sorted(search(seconds).items(), key=lambda item: -max(item[1].shares))
    for shape, (small, large, retained) in found:
        print(f"{small * 1e3:6.1f} ms {large * 1e3:6.1f} ms {retained / 1e6:5.1f} MB  {shape}")
    return max(found[0][1].shares) > 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
