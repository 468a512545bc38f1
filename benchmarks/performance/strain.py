"""Small messages among idle connections, slow clients and huge messages; and pathological ones."""

import multiprocessing
import re
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import quantiles

from bench import installation, report, train_on_first_half
from corpus import read_corpus
from speed import play_mta, script_for, timed

from hazards import HAZARDS
from installation import TAG_ONLY
from servers.mta import Mta
from servers.process import children_of

HUGE = 60_000_000
HUGE_MESSAGES = 10


def peak_megabytes(daemon):
    """Of the scanning worker, which starts first. It counts the mapped model, which workers share."""
    status = Path(f"/proc/{children_of(daemon.pid)[0]}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1000


def measure(corpus, large):
    scripts = [script_for(raw) for _, raw in read_corpus(corpus)[-1000:]]
    with installation(costs=TAG_ONLY) as site:
        train_on_first_half(site, corpus)
        with site.serving() as daemon:
            _crowd(site, scripts)
            report("peak memory of the worker under that load", peak_megabytes(daemon), "MB")
            waits = {
                name: timed(partial(play_mta, site.port, script_for(raw))) for name, raw in HAZARDS.items()
            }
            for name in sorted(waits, key=waits.get, reverse=True)[:3]:
                report(f"slowest pathological messages: {name}", waits[name] / 1000, "ms")
            report("peak memory of the worker after those", peak_megabytes(daemon), "MB")


def _crowd(site, scripts):
    line = b"an ordinary line of text, and more of it\n"
    huge = script_for(b"Subject: huge\n\n" + line * (HUGE // len(line)))
    senders = [multiprocessing.Process(target=_send_huge, args=(site.port, huge)) for _ in range(2)]
    with ExitStack() as stack:
        slow = [stack.enter_context(Mta(site.port)) for _ in range(1000)]
        for client in slow:
            client.write(b"\0\1\0\0B")  # The start of a packet, which then comes a byte at a time.
        for sender in senders:
            sender.start()
        waits = []
        while any(sender.is_alive() for sender in senders):
            slow[len(waits) % len(slow)].write(b"x")
            waits.append(timed(partial(play_mta, site.port, scripts[len(waits) % len(scripts)])))
            time.sleep(0.002)
    if any(sender.exitcode for sender in senders):
        raise RuntimeError("a huge message got no verdict")
    report(
        "small mail among 1,000 slow clients and 60 MB mail: p99", quantiles(waits, n=100)[98] / 1000, "ms"
    )


def _send_huge(port, script):
    for _ in range(HUGE_MESSAGES):
        play_mta(port, script)
