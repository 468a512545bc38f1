"""What the parts share: an installation with default settings, timing, and one form of result line."""

import subprocess
import time
from contextlib import contextmanager
from statistics import median

from installation import Installation
from servers.process import free_port, scratch_folder


@contextmanager
def installation(**settings):
    """The log and history are on by default, and this turns on metrics."""
    with scratch_folder() as folder:
        site = Installation(folder, stages={}, metrics={"listen": f"127.0.0.1:{free_port()}"}, **settings)
        site.port = int(site.milter.rpartition(":")[2])
        yield site


def index_lines(corpus):
    pairs = (line.split(maxsplit=1) for line in (corpus / "index").read_text().splitlines())
    return [(label.lower(), corpus / name) for label, name in pairs]


def train_on_first_half(site, corpus):
    lines = index_lines(corpus)
    index = site.folder / "first-half"
    index.write_text("".join(f"{label} {path}\n" for label, path in lines[: len(lines) // 2]))
    site.run("train", "--index", index)


def seconds(command, input=b"", statuses=(0,)):
    start = time.perf_counter()
    done = subprocess.run(command, input=input, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    elapsed = time.perf_counter() - start
    if done.returncode not in statuses:
        raise RuntimeError(f"{command} exited with {done.returncode}: {done.stderr.decode()}")
    return elapsed


def alternating(rounds, *jobs):
    """The median result of each job."""
    return [median(column) for column in zip(*([job() for job in jobs] for _ in range(rounds)), strict=True)]


def report(what, ours, unit, peer=None, theirs=None):
    beside = f"   {peer} {theirs:.4g} {unit}, ratio {theirs / ours:.2f}" if peer else ""
    print(f"{what:58}{ours:9.4g} {unit}{beside}", flush=True)
