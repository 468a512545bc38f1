"""This package writes the HTML page of `evaluate --report`, as one file that needs no other."""

from collections.abc import Sequence
from pathlib import Path

from spamicity.classifier.costs import Action, Costs
from spamicity.evaluation.figures import Scores, cost_choices, rates
from spamicity.evaluation.page import plots
from spamicity.evaluation.simulation import Result
from spamicity.util.templates import render

_MAX_SHOWN = 10


def write_page(path: Path, results: Sequence[Result], costs: Costs, warm_up: int = 0) -> None:
    """`results` are in delivery order. The first `warm_up` of them count only in the learning curve."""
    learning, results = plots.learning_curve(results, warm_up), results[warm_up:]
    scores = Scores(results)
    wrong = [each for each in results if each.is_spam == (each.action is Action.PASS)]
    wrong.sort(key=lambda each: each.score if each.is_spam else -each.score)
    page = render(
        "evaluation/page/page.html",
        scores=scores,
        rates={action: rates(results, action) for action in costs.thresholds()},
        choices=cost_choices(scores, costs),
        worst={
            "Flagged ham that scored highest": [each for each in wrong if not each.is_spam][:_MAX_SHOWN],
            "Missed spam that scored lowest": [each for each in wrong if each.is_spam][:_MAX_SHOWN],
        },
        trade_off=plots.trade_off(scores, costs),
        histogram=plots.histogram(scores, costs),
        calibration=plots.calibration(results),
        learning=learning,
        warm_up=warm_up,
    )
    path.write_text(page, "utf-8")
