"""What the tests of several hosts, backups and faults share."""

import os
import random
import re
import signal
import struct
from contextlib import contextmanager, suppress

from installation import numbered, unseen
from servers.process import children_of
from spamicity.classifier.lessons import Trust
from spamicity.mail.canonical import canonical
from spamicity.store.bulk import list_tables
from spamicity.store.database import Database
from spamicity.store.ledger import Ledger
from spamicity.store.schema import AREAS
from spamicity.store.snapshot import read_snapshot
from spamicity.training import replica
from spamicity.training.trainer import LabelledMessage, open_trainer


def spam(number):
    return numbered(unseen("sure-spam"), number)


def ham(number):
    return numbered(unseen("ham"), number)


def number_of(raw):
    return int(re.search(rb"<(\d+)@numbered\.example>", raw)[1])


def novel(number, words=40):
    """A message of words that no other has."""
    dice = random.Random(number)
    text = " ".join("".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=8)) for _ in range(words))
    return b"From: a@example.org\nSubject: note\nMessage-ID: <%d@novel.example>\n\n%b\n" % (
        number,
        text.encode(),
    )


def teach(site, messages, is_spam=True, reporter="tester"):
    settings = site.settings
    contents = (canonical(raw, settings.site) for raw in messages)
    with open_trainer(settings) as trainer:
        return trainer.learn(
            LabelledMessage(each, is_spam, Trust.CERTAIN, "train", reporter) for each in contents
        )


def served_score(site, raw):
    """None while the daemon has no model."""
    found = re.search(r"score=(\S+)", site.send(raw).headers["X-Spam-Status"])
    return found and float(found[1])


def tallies_of(model):
    slots = struct.iter_unpack("Q4I", model.token_counts.packed().memory)
    return model.lessons, model.calibration, sorted(slot for slot in slots if slot[0])


def own_tallies(site):
    """From this host's snapshot, as a worker has them. None until the snapshot is of the right generation."""
    with Ledger(site.settings) as ledger:
        saved = read_snapshot(site.state_dir)
        current = saved and replica.catch_up(ledger, saved)
        return current and tallies_of(current.model)


def true_tallies(site):
    """From the ledger alone."""
    with Ledger(site.settings) as ledger, ledger.reading():
        return tallies_of(replica.sum_ledger(ledger, ledger.state()).model)


def rows(site, area, query):
    with Database(site.settings, area) as database:
        return database.run(query)


def all_rows(site):
    return {
        table: sorted(rows(site, area, f"SELECT * FROM {table}"), key=repr)
        for area in AREAS
        for table in list_tables(area)
    }


def held_files(site):
    """Their bytes, by id."""
    folder = site.state_dir / "quarantine"
    paths = [*folder.glob("**/new/*"), *folder.glob("**/cur/*")]
    return {path.name.partition(":")[0]: path.read_bytes() for path in paths}


def hold(site, raw, **envelope):
    assert site.send(raw, **envelope).reply == "discard"


@contextmanager
def frozen(server):
    """The kernel still accepts its connections, but nothing answers them."""
    postmaster = server._process.pid
    os.kill(postmaster, signal.SIGSTOP)
    stopped = [postmaster]
    try:
        for child in children_of(postmaster):
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGSTOP)
                stopped.append(child)
        yield
    finally:
        for pid in reversed(stopped):
            os.kill(pid, signal.SIGCONT)


@contextmanager
def dead(server):
    server.kill()
    try:
        yield
    finally:
        server.start()
