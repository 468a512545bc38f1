#!/usr/bin/env python3
"""Measure what happens to good mail that no lesson prepared the model for, and print Markdown tables.

unfamiliar.py FOLDER     it holds the corpora that docs/accuracy.md names, each a folder with an `index`
"""

import base64
import random
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from spamicity.classifier.costs import Action
from spamicity.evaluation.samples import Sample, from_sources
from spamicity.evaluation.simulation import Simulator
from spamicity.mail.canonical import canonical
from spamicity.mailboxes.sources import read_index
from spamicity.settings.schema import Settings
from spamicity.training.tokenizing import tokenize_for
from tables import heading, row

SETTINGS = Settings()
FIVE = "sa", "enron1", "enron3", "enron5", "zh-a"
KINDS = "sa", "enron1", "enron5", "zh-a", "list-2025", "templates-a"

# Each site has the corpus of its ham, that of its spam, and the share of each that it has learned.
TUNED_ON = [("sa", "sa", 0.5), ("enron1", "enron1", 0.5), ("enron5", "enron5", 0.5), ("list-2025", "sa", 0.5)]
CHECKED_ON = [
    ("enron3", "enron3", 0.5),
    ("zh-a", "zh-a", 0.5),
    ("list-2025", "junk-2023", 0.7),
    ("sa", "sa", 0.15),
    ("sa", "sa", 0.8),
    ("enron1", "enron1", 0.15),
    ("enron1", "enron1", 0.8),
]

SUBJECT = re.compile(rb"^Subject:.*", re.MULTILINE)
ARMOR = b"-----BEGIN PGP MESSAGE-----\n\n%b=AbCd\n-----END PGP MESSAGE-----\n"
ENCRYPTED = {
    "PGP/MIME": b'Content-Type: multipart/encrypted; protocol="application/pgp-encrypted"; boundary=b\n\n'
    b"--b\nContent-Type: application/pgp-encrypted\n\nVersion: 1\n\n"
    b"--b\nContent-Type: application/octet-stream; name=encrypted.asc\n\n" + ARMOR + b"\n--b--\n",
    "Inline PGP": b"Content-Type: text/plain\n\n" + ARMOR,
    "S/MIME": b"Content-Type: application/pkcs7-mime; smime-type=enveloped-data; name=smime.p7m\n"
    b"Content-Disposition: attachment; filename=smime.p7m\nContent-Transfer-Encoding: base64\n\n%b",
}


@cache
def mail(corpus: str, is_spam: bool) -> list[Sample]:
    return from_sources([each for each in read_index(FOLDER / corpus) if each[0] == is_spam], SETTINGS)


def train(lessons: list[Sample]) -> Simulator:
    simulator = Simulator(SETTINGS)
    simulator.learn(lessons)
    return simulator


def halves(samples: list[Sample], share: float) -> tuple[list[Sample], list[Sample]]:
    cut = int(len(samples) * share)
    return samples[:cut], samples[cut:]


def held(simulator: Simulator, samples: list[Sample]) -> str:
    """Return the share that is held, and in brackets the share that the score alone would hold."""
    results = [simulator.classify(sample) for sample in samples]
    now = sum(result.action > Action.TAG for result in results)
    by_score = now + sum(bool(result.note) for result in results)
    return f"{now / len(samples):.1%} ({by_score / len(samples):.0%})" if by_score else "0"


def tagged(simulator: Simulator, samples: list[Sample]) -> float:
    return sum(simulator.classify(sample).action >= Action.TAG for sample in samples) / len(samples)


def other_kinds(title: str, sites: list[tuple[str, str, float]]) -> None:
    heading(title, "Ham, spam, share learned", "Own spam", *KINDS)
    for ham, spam, share in sites:
        (old_ham, _), (old_spam, new_spam) = halves(mail(ham, False), share), halves(mail(spam, True), share)
        simulator = train(old_ham + old_spam)
        cells = ("" if kind == ham else held(simulator, mail(kind, False)) for kind in KINDS)
        row(f"{ham}, {spam}, {share:.0%}", held(simulator, new_spam), *cells)


def encrypted() -> None:
    """Keep the headers of the second half of `sa`, and replace each body with random ciphertext."""
    index = read_index(FOLDER / "sa")
    simulator = train(halves(mail("sa", False), 0.5)[0] + halves(mail("sa", True), 0.5)[0])
    ciphertext = base64.encodebytes(random.Random(0).randbytes(57 * 30))

    def outcome(is_spam: bool, rewrite: Callable[[bytes], bytes]) -> str:
        sources = [source for label, source in index if label == is_spam]
        actions = []
        for source in sources[len(sources) // 2 :]:
            content = source.use(lambda message: canonical(message, SETTINGS.site))
            tokens = tokenize_for(simulator.model, rewrite(content))
            actions.append(simulator.verdict(tokens.hashes, tokens.is_encrypted).action)
        flagged, kept = (sum(each >= least for each in actions) for least in (Action.TAG, Action.QUARANTINE))
        return f"{flagged / len(actions):.1%} / {kept / len(actions):.1%}"

    def outcomes(title: str, rewrite: Callable[[bytes], bytes]) -> None:
        row(title, outcome(False, rewrite), outcome(True, rewrite))

    heading("Encrypted mail: flagged / held", "Body", "Ham", "Spam")
    outcomes("As it was", lambda content: content)
    for name, body in ENCRYPTED.items():
        outcomes(name, lambda content, body=body: without_mime(content) + body % ciphertext)
    body = ENCRYPTED["PGP/MIME"] % ciphertext
    outcomes(
        "PGP/MIME, subject `...`", lambda content: SUBJECT.sub(b"Subject: ...", without_mime(content)) + body
    )
    outcomes("As it was, and a PGP block", lambda content: content + ARMOR % ciphertext)


def without_mime(content: bytes) -> bytes:
    fields = content.partition(b"\n\n")[0].replace(b"\n ", b" ").replace(b"\n\t", b" ").split(b"\n")
    return b"".join(field + b"\n" for field in fields if not field.lower().startswith(b"content-"))


def scarce_ham() -> None:
    heading("Few ham and up to 1,627 spam: ham tagged / spam tagged", "Ham lessons", *FIVE)
    for count in 40, 82, 200:
        cells = []
        for corpus in FIVE:
            ham, spam = mail(corpus, False), mail(corpus, True)
            simulator = train(ham[:count] + spam[:-250][:1627])
            later = ham[count : count + 1000], spam[-250:]
            cells.append("{:.1%} / {:.0%}".format(*(tagged(simulator, each) for each in later)))
        row(count, *cells)


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
    other_kinds("Held, on the sites that the rule was tuned on", TUNED_ON)
    other_kinds("Held, on other sites", CHECKED_ON)
    encrypted()
    scarce_ham()
