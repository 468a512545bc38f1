"""Measure the mistakes that these settings would make on your own mail. The stored model is not changed.

Each message is scored, then learned. With no mail given, the ledger's lessons are used.

examples:
  spamicity evaluate --ham ~/Maildir --spam ~/Maildir/.Junk --report report.html
  spamicity evaluate --index corpus/index --results results.txt
  spamicity evaluate --split 0.7
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from spamicity.classifier.costs import Action
from spamicity.cli.options import add_labelled_mail, find_labelled_mail
from spamicity.evaluation.figures import Rate, one_minus_auc, per_week, rates, warm_up_end
from spamicity.evaluation.samples import Sample, from_ledger, from_sources
from spamicity.evaluation.simulation import Result, Simulator, by_date, online, split
from spamicity.settings.load import load_settings
from spamicity.settings.schema import Settings
from spamicity.util.errors import SpamicityError

_WARM_UP = 200  # So many of each class are learned before counting starts.
_MIN_COUNTED = {"ham": 1000, "spam": 300}  # With fewer, the usual rates of error cannot be told from none.
_SUSPECT_THRESHOLD = 4.6  # This score means odds of 100 against the label.
_MAX_SUSPECTS_SHOWN = 20


def configure(parser: ArgumentParser) -> None:
    add_labelled_mail(parser)
    task = parser.add_mutually_exclusive_group()
    task.add_argument(
        "--split", type=_fraction, metavar="SHARE", help="learn this share of the mail, then score the rest"
    )
    task.add_argument(
        "--mistakes-only", action="store_true", help="after the warm-up, learn only the mistakes, as reports"
    )
    parser.add_argument(
        "--noise",
        type=_fraction,
        default=0.0,
        metavar="SHARE",
        help="give this share of lessons the wrong label",
    )
    parser.add_argument(
        "--per-week", type=_volume, metavar="N", help="messages a week (default: as their dates say)"
    )
    parser.add_argument(
        "--results", type=Path, metavar="FILE", help="write a line of LABEL SCORE VERDICT for each message"
    )
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="write a page with plots")


def run(args: Namespace) -> int:
    settings = load_settings(args.config)
    for output in filter(None, (args.results, args.report)):
        if not output.parent.is_dir():
            raise SpamicityError(f"{output}: there is no folder {output.parent}")
    samples, skipped = _read_samples(args, settings)
    simulator = Simulator(settings, args.noise)
    spam = sum(sample.is_spam for sample in samples)
    scarcer = min(spam, len(samples) - spam)
    if not scarcer:
        raise SpamicityError(f"there is no {'ham' if spam else 'spam'} to evaluate on; it takes both")
    print(f"{len(samples) - spam} ham and {spam} spam, with the {settings.model.kind} model.")
    if args.split is None:
        each_class = _WARM_UP if scarcer >= 2 * _WARM_UP else min(settings.stages.tag_after, scarcer // 2)
        results = online(simulator, samples, each_class if args.mistakes_only else None)
        warm_up = warm_up_end(results, each_class)
        learned = "learned if it was a mistake" if args.mistakes_only else "learned"
        print(f"Each was scored, then {learned}. Counting starts after {each_class} of each class.")
    else:
        results, warm_up = split(simulator, samples, args.split), 0
        if not 0 < len(results) < len(samples):
            raise SpamicityError(
                f"--split {args.split:g} leaves nothing to {'learn' if results else 'score'}"
            )
        print(f"The first {len(samples) - len(results)} were learned, then the rest were scored.")
    if args.results:
        args.results.write_text("".join(map(_line, results)))
    _print_mistakes(results[warm_up:], settings, _volumes(samples, args.per_week))
    stage_status = simulator.judge.stage_status
    print(f"The model ended at the stage `{stage_status.stage}`: {stage_status.reason}.")
    _print_suspects(simulator, samples)
    if args.report:
        from spamicity.evaluation.page import write_page

        write_page(args.report, results, settings.costs, warm_up)
        print(f"\nThe report is in {args.report}")
    return int(skipped > 0)


def _read_samples(args: Namespace, settings: Settings) -> tuple[list[Sample], int]:
    """Return the samples, and how many files or messages could not be read."""
    if not (args.index or args.ham or args.spam):
        return by_date(from_ledger(settings)), 0
    if args.index and (args.ham or args.spam):
        raise SpamicityError("give either --index, or --ham and --spam")
    samples = from_sources(mail := find_labelled_mail(args), settings)
    return samples if args.index else by_date(samples), len(mail) - len(samples)


def _line(result: Result) -> str:
    label, verdict = ("spam" if is_spam else "ham" for is_spam in (result.is_spam, result.label == "spam"))
    return f"{label} {result.score!r} {verdict}\n"


def _volumes(samples: Sequence[Sample], stated: float | None) -> list[float | None]:
    """Return the numbers of ham and of spam in a week."""
    if stated is None:
        return [per_week(samples, is_spam) for is_spam in (False, True)]
    spam = stated * sum(sample.is_spam for sample in samples) / len(samples)
    return [stated - spam, spam]


def _print_mistakes(results: Sequence[Result], settings: Settings, volumes: Sequence[float | None]) -> None:
    print(f"\n{'action':12}{'mistake':13}{'count':>15}{'share':>9}{'95% interval':>20}{'a week':>9}")
    for action in settings.costs.thresholds():
        mistakes = zip(("ham flagged", "spam missed"), rates(results, action), volumes, strict=True)
        for mistake, rate, volume in mistakes:
            print(f"{action!s:12}{mistake:13}{_columns(rate, volume)}")
    print("\nEach action counts the harsher ones in.")
    for note, doubted in sorted(Counter(result.note for result in results if result.note).items()):
        ham = sum(result.note == note and not result.is_spam for result in results)
        print(f"{ham} ham and {doubted - ham} spam were only tagged, as they were {note}.")
    if None in volumes:
        print("The mail's dates do not tell how much comes in a week: give --per-week N.")
    counted = rates(results, Action.TAG)
    if all(rate.of for rate in counted):
        print(f"1-AUC, the share of ham and spam pairs in the wrong order: {one_minus_auc(results):.4%}")
    for (name, enough), rate in zip(_MIN_COUNTED.items(), counted, strict=True):
        if rate.of < enough:
            print(
                f"The evidence is thin: with {rate.of} {name} counted, even no mistake at all would leave "
                f"room for {Rate(0, rate.of).interval[1]:.1%}. Aim for {enough} or more."
            )


def _columns(rate: Rate, volume: float | None) -> str:
    low, high = rate.interval
    weekly = "-" if volume is None else f"{rate.fraction * volume:.1f}"
    return (
        f"{f'{rate.wrong} of {rate.of}':>15}{rate.fraction:9.2%}{f'{low:.2%} to {high:.2%}':>20}{weekly:>9}"
    )


def _print_suspects(simulator: Simulator, samples: Sequence[Sample]) -> None:
    against = [
        (-score if sample.is_spam else score, sample)
        for sample, score in simulator.leave_one_out_scores(samples)
    ]
    suspects = sorted((each for each in against if each[0] >= _SUSPECT_THRESHOLD), key=lambda each: -each[0])
    if suspects:
        print(f"\nLikely mislabelled, by the score that all the other lessons give ({len(suspects)} in all):")
    for doubt, sample in suspects[:_MAX_SUSPECTS_SHOWN]:
        label, score = ("spam", -doubt) if sample.is_spam else ("ham", doubt)
        print(f"  filed as {label:4} {score:+7.1f}  {sample.name}")


def _fraction(text: str) -> float:
    with suppress(ValueError):
        fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if 0 <= fraction <= 1:
            return fraction
    raise ArgumentTypeError(f"{text!r} is no share; write a number from 0 to 1, or a percentage such as 3%")


def _volume(text: str) -> float:
    if text.isdecimal() and 0 < float(text) < 1e12:
        return float(text)
    raise ArgumentTypeError(f"{text!r} is no number of messages")
