"""This module draws the four plots of an evaluation's page."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from math import floor, log
from statistics import fmean

from spamicity.classifier.costs import Action, Costs
from spamicity.classifier.thresholds import probability
from spamicity.evaluation.figures import Scores
from spamicity.evaluation.plot import Axis, Plot, integer_axis, percent_axis, score_histogram
from spamicity.evaluation.simulation import Result

_MAX_LOG_ODDS = 8  # Beyond these log odds, few corpora have enough mistakes to check them.
_CALIBRATION_STEP = 2
_MIN_MESSAGES_PER_DOT = 5


def trade_off(scores: Scores, costs: Costs) -> Plot:
    x = percent_axis("ham flagged", 0.9 / max(1, len(scores.ham)))
    y = percent_axis("spam missed", 0.9 / max(1, len(scores.spam)))
    plot = Plot("Spam missed against ham flagged", x, y)
    steps = [*sorted({*scores.ham, *scores.spam}), float("inf")]
    plot.line("every threshold", "plain", map(scores.fractions, map(scores.mistakes, steps)))
    for action, threshold in costs.thresholds().items():
        made = scores.mistakes(threshold)
        note = f"{made.ham_flagged:,} ham flagged, {made.spam_missed:,} spam missed"
        plot.dot(f"{action} threshold", str(action), scores.fractions(made), note)
    return plot


def histogram(scores: Scores, costs: Costs) -> Plot:
    return score_histogram(
        [("ham", "ham", {**Counter(scores.ham)}), ("spam", "spam", {**Counter(scores.spam)})],
        {str(action): threshold for action, threshold in costs.thresholds().items()},
    )


def calibration(results: Sequence[Result]) -> Plot:
    limit = _MAX_LOG_ODDS
    ticks = [
        (log(fraction / (1 - fraction)), f"{fraction * 100:g}%")
        for fraction in (0.001, 0.03, 0.5, 0.97, 0.999)
    ]
    x, y = (Axis(title, -limit, limit, ticks) for title in ("predicted to be spam", "found to be spam"))
    plot = Plot("The share of spam that was found against that which was predicted", x, y)
    plot.line("perfect", "plain", [(-limit, -limit), (limit, limit)])
    groups: defaultdict[int, list[Result]] = defaultdict(list)
    for each in results:
        groups[floor(min(max(each.score, -limit - 1), limit) / _CALIBRATION_STEP)].append(each)
    for group in groups.values():
        if len(group) >= _MIN_MESSAGES_PER_DOT:
            predicted = fmean(probability(each.score) for each in group)
            spam = sum(each.is_spam for each in group)
            note = f"{spam:,} of {len(group):,} were spam; {predicted * len(group):,.1f} were predicted"
            plot.dot(
                "messages of like score", "dark", (_log_odds(predicted), _log_odds(spam / len(group))), note
            )
    return plot


def learning_curve(results: Sequence[Result], warm_up: int) -> Plot:
    ham, spam = (
        [0, *accumulate(int(each.is_spam == label == (each.action is Action.PASS)) for each in results)]
        for label in (False, True)
    )
    x = integer_axis("messages seen", 0, len(results))
    plot = Plot("Mistakes as mail arrived", x, integer_axis("mistakes so far", 0, max(ham[-1], spam[-1])))
    plot.line("spam missed", "spam", enumerate(spam))
    plot.line("ham flagged", "ham", enumerate(ham))
    plot.draw_thresholds({"warm-up": warm_up} if warm_up else {})
    return plot


def _log_odds(fraction: float) -> float:
    return log(max(fraction, 1e-9) / max(1 - fraction, 1e-9))
