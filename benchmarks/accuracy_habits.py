#!/usr/bin/env python3
"""Measure how accuracy depends on the way people train: few lessons, one class at a time, mistakes alone.

accuracy_habits.py CORPUS...     each a folder with an `index`; prints Markdown tables
"""

import random
import sys
from pathlib import Path

from spamicity.classifier.costs import Action
from spamicity.classifier.lessons import Trust
from spamicity.evaluation.figures import rates, warm_up_end
from spamicity.evaluation.samples import Sample, from_sources
from spamicity.evaluation.simulation import Result, Simulator, online
from spamicity.mailboxes.sources import read_index
from spamicity.settings.schema import Settings
from tables import heading, row

SETTINGS = Settings()
DRAWS = 10


def cost(results: list[Result]) -> int:
    ham, spam = rates(results, Action.TAG)
    return 9 * ham.wrong + spam.wrong


def summary(results: list[Result]) -> str:
    ham, spam = rates(results, Action.TAG)
    return f"{ham.fraction:.2%} / {1 - spam.fraction:.0%} / {rates(results, Action.QUARANTINE)[0].wrong}"


def of_class(samples: list[Sample], is_spam: bool) -> list[Sample]:
    return [sample for sample in samples if sample.is_spam == is_spam]


def train(*batches: list[Sample]) -> Simulator:
    simulator = Simulator(SETTINGS)
    for batch in batches:
        simulator.learn(batch)
    return simulator


def score_after_few(samples: list[Sample], lessons: int, seed: int | None) -> list[Result]:
    """Learn the first lessons of each class, or a random draw of them, and score 2,000 of the others."""
    if seed is not None:
        samples = random.Random(seed).sample(samples, len(samples))
    batch = of_class(samples, False)[:lessons] + of_class(samples, True)[:lessons]
    simulator, known = train(batch), {sample.identity for sample in batch}
    return [simulator.classify(sample) for sample in [s for s in samples if s.identity not in known][:2000]]


def score_while_growing(samples: list[Sample]) -> list[Result]:
    """Score mail from the first lesson until there are 300 of each class."""
    results = online(Simulator(SETTINGS), samples[:2000])
    return results[: warm_up_end(results, 300)]


def costs_by_order(samples: list[Sample]) -> str:
    """Return the cost on the second half, after learning the first at once, ham first, and spam first."""
    first, rest = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    ham, spam = of_class(first, False), of_class(first, True)
    simulators = train(first), train(ham, spam), train(spam, ham)
    return " / ".join(str(cost([simulator.classify(sample) for sample in rest])) for simulator in simulators)


def mistakes_only(samples: list[Sample], lessons: int) -> list[Result]:
    results = online(Simulator(SETTINGS), samples, lessons)
    return results[warm_up_end(results, lessons) :]


def count_corrected(samples: list[Sample]) -> str:
    """Count the mistakes on the second half that one report of each puts right."""
    simulator = train(samples[: len(samples) // 2])
    outcomes = []
    for sample in samples[len(samples) // 2 :]:
        if (simulator.classify(sample).label == "spam") != sample.is_spam:
            simulator.learn([sample], Trust.REPORTED)
            outcomes.append((simulator.classify(sample).label == "spam") == sample.is_spam)
    return f"{sum(outcomes)} of {len(outcomes)}"


def main(folders: list[Path]) -> None:
    corpora = [from_sources(read_index(folder), SETTINGS) for folder in folders]
    names = [folder.name for folder in folders]
    heading("Ham tagged / spam tagged / ham quarantined", "Lessons of each class", *names)
    row("from none to 300, one by one", *(summary(score_while_growing(samples)) for samples in corpora))
    for lessons in 30, 100, 300:
        row(
            f"the first {lessons}", *(summary(score_after_few(samples, lessons, None)) for samples in corpora)
        )
        draws = [[score_after_few(samples, lessons, seed) for seed in range(DRAWS)] for samples in corpora]
        worst = [max(each, key=lambda results: rates(results, Action.TAG)[0].fraction) for each in draws]
        row(f"{lessons} at random, worst of {DRAWS}", *map(summary, worst))
    for lessons in 30, 100, 300:
        row(f"{lessons}, then mistakes only", *(summary(mistakes_only(each, lessons)) for each in corpora))
    heading("Order and reports", "", *names)
    row("Cost: interleaved / ham first / spam first", *map(costs_by_order, corpora))
    row("Mistakes that one report turns", *map(count_corrected, corpora))


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or sys.exit(__doc__))
