"""Score messages, in input order. The exit status is 0 whatever the verdicts.

examples:
  spamicity score message.eml
  spamicity score --json ~/Maildir/.Junk
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import json

from spamicity.classifier.thresholds import Verdict
from spamicity.cli.options import PATH_HELP, add_recipient
from spamicity.filtering.pipeline import Message, Result, load_pipeline
from spamicity.mailboxes.sources import Source, find_messages, read_index
from spamicity.settings.load import load_settings
from spamicity.util import log
from spamicity.util.errors import describe
from spamicity.util.parallel import ordered_map


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument("--index", type=Path, metavar="FILE", help="lines of `ham PATH` or `spam PATH`")
    add_recipient(parser)
    parser.add_argument("paths", nargs="*", metavar="PATH", help=f"{PATH_HELP} (the default)")


def run(args: Namespace) -> int:
    settings = load_settings(args.config)
    sources = [source for _, source in read_index(args.index)] if args.index else []
    for path in args.paths or ([] if args.index else ["-"]):
        sources += find_messages(path)
    judge = partial(load_pipeline(settings).run_delivered, args.recipient)
    status = 0
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:  # Buffered, whatever the environment says.
        for line, failure in ordered_map(partial(_line, judge, args.json), sources):
            output.write(line)
            if failure:
                log.warning(failure)
                status = 1
    return status


def verdict_fields(verdict: Verdict) -> dict[str, object]:
    return {
        "score": verdict.score,
        "probability": verdict.probability,
        "verdict": verdict.label,
        "action": str(verdict.action),
    }


def _line(judge: Callable[[Message], Result], as_json: bool, source: Source) -> tuple[bytes, str | None]:
    """A message that fails keeps its line, so that the output stays in step with the input."""
    name = source.printable_name
    fields: dict[str, object] = {"score": None, "probability": None, "verdict": "unscanned", "action": "pass"}
    failure = None
    try:
        fields = verdict_fields(source.use(lambda message: judge(message).checked()[1]))
    except Exception as error:
        failure = f"{name} was not scored: {describe(error)}"
    if as_json:
        return json.encode({**fields, "path": name}) + b"\n", failure
    score = "" if failure else f"{fields['score']:.3f}"
    return f"{fields['verdict']:6} {score:>8} {fields['action']:10} {name}\n".encode(), failure
