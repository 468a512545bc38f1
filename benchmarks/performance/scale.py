"""From 20,000 lessons to 200,000.

No public corpus is that large, so the lessons are copies of the corpus's first half. In each, one word
in ten is respelt, so that new tokens keep coming.
"""

import random
import time
from functools import partial
from statistics import median

from bench import installation, report, seconds
from commands import one_message
from corpus import read_corpus
from speed import one_round, play_mta, script_for
from strain import peak_megabytes

from installation import TAG_ONLY

SIZES = 20_000, 200_000
RESPELT = 0.1


def measure(corpus, large):
    mails = read_corpus(corpus)
    learned, unseen = mails[: len(mails) // 2], mails[len(mails) // 2 :]
    scripts = [script_for(raw) for _, raw in unseen]
    for size in SIZES:
        with installation(costs=TAG_ONLY) as site:
            ham, spam = _write_copies(site.folder, learned, size)
            what = f"{size:,} lessons"
            report(
                f"{what}: train, a lesson",
                1e6 * seconds(site.command("train", "--ham", ham, "--spam", spam)) / size,
                "us",
            )
            report(f"{what}: rebuild, a lesson", 1e6 * seconds(site.command("rebuild")) / size, "us")
            report(f"{what}: tokens", site.status()["tokens"] / 1e6, "million")
            one_message(site, unseen[-1].raw, what)
            start = time.perf_counter()
            with site.serving() as daemon:
                report(f"{what}: the daemon is ready in", time.perf_counter() - start, "s")
                jobs = [partial(play_mta, site.port, script) for script in scripts]
                report(
                    f"{what}: CPU a message", median(one_round(jobs, [daemon.pid])[0] for _ in range(5)), "us"
                )
                report(f"{what}: peak memory of the worker", peak_megabytes(daemon), "MB")
            report(
                f"{what}: one more lesson",
                1000 * seconds(site.command("train", "--ham", "-"), unseen[-1].raw),
                "ms",
            )
            report(
                f"{what}: forgetting it", 1000 * seconds(site.command("forget", "-"), unseen[-1].raw), "ms"
            )


def _write_copies(folder, mails, size):
    dice = random.Random(0)
    paths = folder / "ham.mbox", folder / "spam.mbox"
    with paths[0].open("wb") as ham, paths[1].open("wb") as spam:
        for number in range(size):
            is_spam, raw = mails[number % len(mails)]
            head, _, body = raw.partition(b"\n\n")
            words = body.replace(b"\nFrom ", b"\n>From ").split(b" ")
            for at in dice.sample(range(len(words)), int(len(words) * RESPELT)):
                words[at] += b"%d" % dice.randrange(1000) if words[at].isalpha() else b""
            start = b"From - Mon Jan  4 10:00:00 2027\nMessage-ID: <%d@copy.example>\n" % number
            (ham, spam)[is_spam].write(start + head + b"\n\n" + b" ".join(words) + b"\n\n")
    return paths
