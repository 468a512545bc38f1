"""List where we and SpamAssassin, rspamd or bogofilter disagree about delivered mail.

Their verdict comes from their headers. Ours comes from X-Spamicity-Status, which shadow mode adds;
mail without it is scored now.

examples:
  spamicity compare ~/Maildir ~/Maildir/.Junk
  spamicity compare --with rspamd --unmarked-is-ham --json /var/mail/ann
"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from spamicity.cli.options import PATH_HELP, print_json
from spamicity.evaluation.other_filters import OTHER_FILTERS, shadow_verdict
from spamicity.filtering.scan import Scanner
from spamicity.mail.header_text import header_text
from spamicity.mail.rewrite import raw_headers
from spamicity.mailboxes.sources import Source, find_messages
from spamicity.settings.load import load_settings
from spamicity.training.loading import load_model
from spamicity.util import log
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.parallel import ordered_map
from spamicity.util.progress import progress
from spamicity.util.text import printable

_LABELS = ("ham", "unsure", "spam")


class _Verdicts(NamedTuple):
    """These are the verdicts on one message."""

    path: str
    subject: str
    ours: str
    is_scored_now: bool
    theirs: dict[str, str]  # The keys are the filters' names.


class _Comparison(Struct):
    """This is the command's result, and the format of its JSON."""

    rival: str
    compared: int
    unmarked: int
    scored_now: int
    stage: str
    table: dict[str, dict[str, int]]  # By our verdict, then by theirs.
    disagreements: list[dict[str, str]]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--with",
        dest="rival",
        type=str.lower,
        choices=OTHER_FILTERS,
        help="default: the one that marked most messages",
    )
    parser.add_argument("--unmarked-is-ham", action="store_true", help="for a filter that marks only spam")
    parser.add_argument("--rescore", action="store_true", help="score all mail with today's model")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("paths", nargs="+", metavar="PATH", help=PATH_HELP)


def run(args: Namespace) -> int:
    settings = load_settings(args.config)
    sources = [source for path in args.paths for source in find_messages(path)]
    scanner = Scanner(load_model(settings), settings)
    readings = []
    read = partial(_read, scanner, args.rescore)
    for reading in progress(ordered_map(read, sources), len(sources), "reading"):
        if isinstance(reading, str):
            log.warning(reading)
        else:
            readings.append(reading)
    rival = _choose_filter(readings, args.rival)
    default = "ham" if args.unmarked_is_ham else None
    pairs = [(each, theirs) for each in readings if (theirs := each.theirs.get(rival, default))]
    table = Counter((each.ours, theirs) for each, theirs in pairs)
    result = _Comparison(
        rival,
        compared=len(pairs),
        unmarked=len(readings) - len(pairs),
        scored_now=sum(each.is_scored_now for each, _ in pairs),
        stage=scanner.judge.stage_status.stage.value,
        table={ours: {theirs: table[ours, theirs] for theirs in _LABELS} for ours in _LABELS},
        disagreements=[
            {"path": each.path, "subject": each.subject, "ours": each.ours, "theirs": theirs}
            for each, theirs in pairs
            if (each.ours == "spam") != (theirs == "spam")
        ],
    )
    (print_json if args.json else _print)(result)
    return int(len(readings) < len(sources))


def _read(scanner: Scanner, rescore: bool, source: Source) -> _Verdicts | str:
    """Return the verdicts on a message, or why it could not be read."""
    path = source.printable_name
    try:
        with source.open() as message:
            head = raw_headers(message)
        recorded = None if rescore else shadow_verdict(head)
        return _Verdicts(
            path,
            printable(header_text(head.value(b"subject")[:1000]), 80),
            recorded or source.use(scanner.scan).verdict.label,
            recorded is None,
            {name: verdict for name, read in OTHER_FILTERS.items() if (verdict := read(head))},
        )
    except Exception as error:
        return f"{path} was left out: {describe(error)}"


def _choose_filter(readings: list[_Verdicts], named: str | None) -> str:
    """Some mail brings the headers of its sender's filter, so one filter is chosen for all of it."""
    counts = Counter(name for each in readings for name in each.theirs if named in (None, name))
    if not counts:
        whose = named or "SpamAssassin, rspamd or bogofilter"
        raise SpamicityError(
            f"none of the {len(readings)} messages has a verdict from {whose}; "
            "outside shadow mode, we remove other filters' X-Spam-* headers"
        )
    return counts.most_common(1)[0][0]


def _print(result: _Comparison) -> None:
    agreed = result.compared - len(result.disagreements)
    print(
        f"We and {result.rival} agree whether it is spam on {agreed} of {result.compared} messages "
        f"({agreed / result.compared:.1%})."
    )
    if result.scored_now:
        print(
            f"{result.scored_now} were scored now (stage: {result.stage}); mail that was learned flatters us."
        )
    if result.unmarked:
        print(
            f"{result.unmarked} more have no verdict from it; if it marks only spam, add --unmarked-is-ham."
        )
    print(f"\n{result.rival + ':':>14}" + "".join(f"{label:>9}" for label in _LABELS))
    for ours, counts in result.table.items():
        print(f"{'we: ' + ours:14}" + "".join(f"{count:9}" for count in counts.values()))
    for who, side in ("we call", "ours"), (f"{result.rival} calls", "theirs"):
        if listed := [each for each in result.disagreements if each[side] == "spam"]:
            print(f"\nOnly {who} these spam:")
            for each in listed:
                print(f"  {each['path']}  {each['subject']}")
