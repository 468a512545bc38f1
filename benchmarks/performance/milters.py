"""The milter beside rspamd's. Both learn the first half of the corpus, and scan each later message once."""

import time
from contextlib import ExitStack
from functools import partial

from bench import installation, report, train_on_first_half
from corpus import read_corpus
from speed import cpu_seconds, side_by_side, trained_rspamd

from installation import TAG_ONLY

IDLE_SECONDS = 15


def measure(corpus, large):
    mails = read_corpus(corpus)
    learned, unseen = mails[: len(mails) // 2], mails[len(mails) // 2 :]
    with ExitStack() as stack:
        rspamd = stack.enter_context(trained_rspamd(learned))

        def compare(what, mails, costs=TAG_ONLY, **options):
            with installation(costs=costs) as site:
                train_on_first_half(site, corpus)
                with site.serving() as daemon:
                    figures = side_by_side(rspamd, (site.port, [daemon.pid]), mails, **options)
            line = partial(report, unit="us", peer="rspamd")
            line(f"{what}: CPU a message", figures["ours"].cpu, theirs=figures["rspamd"].cpu)
            line(f"{what}: median wait", figures["ours"].wait, theirs=figures["rspamd"].wait)

        compare(corpus.name, unseen)
        compare(large.name, read_corpus(large))
        compare(f"{corpus.name}, 16 connections", unseen, connections=16)
        compare(f"{corpus.name}, quarantine on", unseen, costs={}, quarantine=True)
        compare(f"{corpus.name}, behind Postfix", unseen[:900], postfix=True)
        measure_idle(rspamd, corpus)


def measure_idle(rspamd, corpus):
    with installation() as site:
        train_on_first_half(site, corpus)
        with site.serving() as daemon:
            time.sleep(3)
            before = cpu_seconds(daemon.pid), sum(map(cpu_seconds, rspamd.pids))
            time.sleep(IDLE_SECONDS)
            after = cpu_seconds(daemon.pid), sum(map(cpu_seconds, rspamd.pids))
    ours, theirs = (1000 * (end - start) / IDLE_SECONDS for start, end in zip(before, after, strict=True))
    report("with no mail: CPU a second", ours, "ms", "rspamd", theirs)
