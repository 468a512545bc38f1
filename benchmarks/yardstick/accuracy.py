#!/usr/bin/env python3
"""The TREC online task: score each message in delivery order, then learn its true label.

accuracy.py run PEER CORPUS > RESULTS     one `LABEL SCORE VERDICT` line a message
accuracy.py report RESULTS...             the figures, for a peer's results or ours
"""

import argparse
import random
from bisect import bisect_left, bisect_right
from pathlib import Path
from typing import NamedTuple

from corpus import read_corpus
from peers import PEERS

WARM_UP = 200  # Counting starts once this many of each class are learned, as peers advise.


class Figures(NamedTuple):
    ham: int
    spam: int
    one_minus_auc: float  # Percent of (ham, spam) pairs in the wrong order; ties count half.
    missed_at_tenth: float  # Percent of spam missed where 0.1% of ham is flagged; 100 if ham ties at the top.
    least_cost: int  # 9 x ham flagged + spam missed, at the best threshold in hindsight.
    ham_flagged: int  # At the filter's default threshold.
    spam_missed: int


def figures(results: Path) -> Figures:
    seen = {"ham": 0, "spam": 0}
    scores: dict[str, list[float]] = {"ham": [], "spam": []}
    wrong = {"ham": 0, "spam": 0}
    for line in results.read_text().splitlines():
        label, score, verdict = line.split()[:3]
        if min(seen.values()) >= WARM_UP:
            scores[label].append(float(score))
            wrong[label] += (verdict == "spam") != (label == "spam")
        seen[label] += 1
    ham, spam = sorted(scores["ham"]), sorted(scores["spam"])
    misordered = sum(bisect_left(spam, score) + bisect_right(spam, score) for score in ham) / 2
    missed = bisect_right(spam, ham[-1 - len(ham) // 1000])
    least = min(9 * (len(ham) - bisect_right(ham, cut)) + bisect_right(spam, cut) for cut in ham)
    shares = 100 * misordered / (len(ham) * len(spam)), 100 * missed / len(spam)
    return Figures(len(ham), len(spam), *shares, least, *wrong.values())


def run(name: str, folder: Path, limit: int | None, noise: float) -> None:
    dice = random.Random(0)
    with PEERS[name]() as peer:
        for is_spam, raw in read_corpus(folder, limit):
            score = peer.score(raw)
            print("spam" if is_spam else "ham", score, "spam" if score >= peer.cutoff else "ham")
            peer.learn(raw, is_spam != (dice.random() < noise))


def report(paths: list[Path]) -> None:
    print(
        f"{'':36}{'1-AUC %':>9}{'missed at 0.1%':>16}{'least cost':>12}{'ham flagged':>14}{'spam missed':>14}"
    )
    for path in paths:
        f = figures(path)
        flagged, missed = f"{f.ham_flagged}/{f.ham}", f"{f.spam_missed}/{f.spam}"
        ranking = f"{f.one_minus_auc:9.4f}{f.missed_at_tenth:15.2f}%{f.least_cost:12}"
        print(f"{path.name:36}{ranking}{flagged:>14}{missed:>14}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    runner = commands.add_parser("run")
    runner.add_argument("peer", choices=PEERS)
    runner.add_argument("corpus", type=Path)
    runner.add_argument("--limit", type=int)
    runner.add_argument("--noise", type=float, default=0, help="share of lessons given the wrong label")
    commands.add_parser("report").add_argument("results", type=Path, nargs="+")
    args = parser.parse_args()
    if args.command == "run":
        run(args.peer, args.corpus, args.limit, args.noise)
    else:
        report(args.results)
