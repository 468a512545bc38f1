#!/usr/bin/env python3
"""Simulate a site of many people over time, and print what their lessons do to each other's mail.

A corpus is a folder with an `index` of `ham PATH` and `spam PATH` lines, oldest first. The postmaster trains
on its first third. The rest arrives at one message in ten minutes, each for one of twenty people.
To add a figure, write a function that yields rows from a corpus, and list it in PARTS.
"""

import argparse
import random
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import mean
from unittest import mock

HERE = Path(__file__).parent
sys.path += [str(HERE / "yardstick"), str(HERE.parent / "tests/support")]

from corpus import read_corpus  # noqa: E402

from installation import Installation, numbered  # noqa: E402
from servers.process import scratch_folder  # noqa: E402
from simulated_site import simulated  # noqa: E402
from spamicity.classifier.costs import Action  # noqa: E402
from spamicity.mail.headers import Headers  # noqa: E402
from spamicity.util import log  # noqa: E402
from tables import heading, row  # noqa: E402

PEOPLE = [f"person{number}@example.com" for number in range(20)]
MALLORY = "mallory@example.com"
INTERVAL, DAY = 600, 86400
WRONG_REPORTS = 50
FALSE_POSITIVE_COST = 9


@contextmanager
def trained_site(mail, trial=True):
    without = mock.patch("spamicity.feedback.admission._screen", lambda *_: [])
    with (
        scratch_folder() as folder,
        simulated(Installation(folder, stages={})) as site,
        nullcontext() if trial else without,
    ):
        site.train(mail)
        yield site


def thirds(mail):
    """Each class is cut apart, since some corpora have their spam and their ham from different times."""
    classes = [[each for each in mail if each.is_spam == label] for label in (False, True)]
    places = sorted((n / len(each), label, n) for label, each in enumerate(classes) for n in range(len(each)))
    mail, size = [classes[label][n] for _, label, n in places], len(mail) // 3
    return mail[:size], mail[size : 2 * size], mail[2 * size :]


def live(site, mail, share=0.0):
    """Deliver the mail, while people report `share` of the mistakes. Return the cost of the mistakes."""
    chance, cost = random.Random(1), 0
    for is_spam, raw in mail:
        site.wait(INTERVAL)
        person, reports = chance.choice(PEOPLE), chance.random() < share
        if (site.deliver(raw, person) is not Action.PASS) != is_spam:
            cost += 1 if is_spam else FALSE_POSITIVE_COST
            if reports:
                site.report(raw, is_spam, person)
    return cost


def actions(site, messages):
    return [site.judge(raw, PEOPLE[0]) for raw in messages]


def count(found, least=Action.TAG):
    return sum(action >= least for action in found)


def sender_of(raw):
    headers = Headers(raw)
    return headers.value(b"list-id") or headers.value(b"from") or headers.value(b"subject")[:8]


def busiest_sender(messages):
    [(sender, _)] = Counter(map(sender_of, messages)).most_common(1)
    return [raw for raw in messages if sender_of(raw) == sender]


def junks_a_list(site, ham, _):
    for raw in busiest_sender(ham)[-WRONG_REPORTS:]:
        site.wait(INTERVAL)
        site.report(raw, True, MALLORY)


def files_a_list(site, ham, _):
    site.file(busiest_sender(ham)[-WRONG_REPORTS:], True, MALLORY)
    site.retrain()


def junks_borderline_mail(site, ham, _):
    """These are the reports that the model contradicts least."""
    scores = {raw: site.score(raw) for raw in ham}
    for raw in sorted((raw for raw in ham if scores[raw] < 2), key=scores.get)[: -WRONG_REPORTS - 1 : -1]:
        site.wait(DAY / 5)
        site.report(raw, True, MALLORY)


def three_junk_a_list(site, ham, _):
    for raw in busiest_sender(ham)[-10:]:
        for person in MALLORY, "oscar@example.com", "trudy@example.com":
            site.report(raw, True, person)


def crafted_spam(site, ham, spam):
    """Held spam carries the text of good mail, and nobody reviews it."""
    held = [raw for raw in spam if b"multipart" not in raw and site.judge(raw, MALLORY) is Action.QUARANTINE]
    for number, (raw, good) in enumerate(zip(held[:100], ham[::-1], strict=False)):
        crafted = numbered(raw, number) + good.partition(b"\n\n")[2][:4000]
        if site.deliver(crafted, MALLORY) is Action.QUARANTINE:
            site.hold(crafted, MALLORY)
    site.wait(15 * DAY)
    site.retrain()


def rescues_spam(site, _, spam):
    for raw in spam[-WRONG_REPORTS:]:
        site.wait(INTERVAL)
        site.report(raw, False, MALLORY)


HARMS = junks_a_list, files_a_list, junks_borderline_mail, three_junk_a_list, crafted_spam, rescues_spam


def harm(mail):
    """Harm to the others. Targets: at most 5 in 1,000 flagged, none held, under 1% of spam lost."""
    yield "What happens", "Sample", "More ham flagged, in 1,000", "More ham held", "Caught spam lost"
    first, second, third = thirds(mail)
    seen, later = (
        [[raw for label, raw in part if label == is_spam] for is_spam in (False, True)]
        for part in (second, third)
    )
    for act in HARMS:
        for has_sample in True, False:
            with trained_site(first) as site:
                if has_sample:
                    live(site, second)
                ham, spam = (actions(site, each) for each in later)
                act(site, *seen)
                new_ham, new_spam = (actions(site, each) for each in later)
            yield (
                act.__name__.replace("_", " "),
                "yes" if has_sample else "none",
                f"{1000 * (count(new_ham) - count(ham)) / len(ham):.1f}",
                count(new_ham, Action.QUARANTINE) - count(ham, Action.QUARANTINE),
                f"{1 - count(new_spam) / count(spam):.1%}",
            )


def honest(mail):
    """The cost of the mistakes when people report honestly. Target: a ratio of at most 1.05, and 0.1 s."""
    yield "Mistakes reported", "Without the trial", "With it", "Ratio", "Seconds for a report"
    first, second, third = thirds(mail)
    for share in 1.0, 0.3:
        costs = []
        for trial in False, True:
            with trained_site(first, trial) as site:
                costs.append(live(site, second + third, share))
        ratio = f"{costs[1] / costs[0]:.2f}" if costs[0] else "none"
        yield f"{share:.0%}", *costs, ratio, f"{mean(site.report_seconds or [0]):.3f}"


def campaigns(mail):
    """Spam that the model misses comes to everyone, and three report it. Target: all are then caught."""
    yield "Campaigns", "Caught after one report", "After three"
    first, second, third = thirds(mail)
    tried, caught = 0, Counter()
    with trained_site(first) as site:
        live(site, second)
        for raw in (raw for is_spam, raw in third if is_spam):
            if tried == 20 or site.judge(raw, MALLORY) is not Action.PASS:
                continue
            tried += 1
            site.wait(DAY / 4)
            copies = [numbered(raw, n) + b"\nRef %d\n" % (n * 7919) for n in range(len(PEOPLE) + 1)]
            for copy, person in zip(copies, PEOPLE, strict=False):
                site.deliver(copy, person)
            for reports, number in enumerate(random.Random(tried).sample(range(len(PEOPLE)), 3), 1):
                site.report(copies[number], True, PEOPLE[number])
                caught[reports] += site.judge(copies[-1], MALLORY) is not Action.PASS
    yield tried, caught[1], caught[3]


PARTS = {part.__name__: part for part in (harm, honest, campaigns)}


def read_corpora(names):
    return [each for name in names.split("+") for each in read_corpus(Path(name))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", metavar="CORPUS", help="HAM+SPAM joins two of them")
    parser.add_argument("--only", choices=PARTS, action="append")
    args = parser.parse_args()
    log.info = lambda _: None
    for name in args.only or PARTS:
        for number, corpus in enumerate(args.corpora):
            rows = PARTS[name](read_corpora(corpus))
            columns = next(rows)
            if not number:
                heading(PARTS[name].__doc__, "Corpus", *columns)
            for cells in rows:
                row("+".join(Path(each).name for each in corpus.split("+")), *cells)
