"""Show the tokens that made a message's score. The shares add up to it; above zero speaks for spam.

examples:
  spamicity explain message.eml
  spamicity explain --json message.eml
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from spamicity.cli.options import print_json
from spamicity.cli.score import verdict_fields
from spamicity.filtering.scan import Clue, Scanner
from spamicity.mailboxes.sources import find_messages
from spamicity.settings.load import load_settings
from spamicity.training.loading import load_model
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every token")
    parser.add_argument("--top", type=int, default=20, metavar="N", help="tokens to show (default: 20)")
    parser.add_argument("path", metavar="PATH", help="one message, or - for standard input")


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    sources = find_messages(args.path)
    if len(sources) != 1:
        raise SpamicityError(f"{args.path} has {len(sources)} messages; `explain` takes one")
    scanner = Scanner(load_model(settings), settings)
    scan = sources[0].use(scanner.scan)
    verdict, evidence = scan.verdict, scan.evidence
    clues = [
        (printable(scan.tokens.name(at)), evidence.scale * share)
        for at, share in enumerate(evidence.contributions)
    ]
    clues.sort(key=lambda clue: -abs(clue[1]))
    if evidence.base:
        clues.insert(0, ("(any message)", evidence.base))
    if args.json:
        tokens = [{"token": name, "contribution": share} for name, share in clues]
        print_json(
            {
                **verdict_fields(verdict),
                "required": verdict.required,
                "stage": verdict.stage,
                "tokens": tokens,
            }
        )
        return
    print(
        f"{verdict.label}, so {verdict.action}: score {verdict.score:.3f} "
        f"(probability {verdict.probability:.4f}), spam from {verdict.required:.3f}"
    )
    print(f"stage {verdict.stage}: {scanner.judge.stage_status.reason}")
    print_clues([clue for clue in clues[: max(0, args.top)] if clue[1]], verdict.score)


def print_clues(clues: Sequence[Clue], score: float) -> None:
    for name, share in clues:
        print(f"{share:+9.3f}  {printable(name)}")
    print(f"{score - sum(share for _, share in clues):+9.3f}  (all other tokens)")
    print(f"{score:+9.3f}  (the score)")
