"""Show a message's strongest tokens, and the rest of its score by field. Above zero speaks for spam.

examples:
  spamicity explain message.eml
  spamicity explain --json message.eml
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial

from spamicity.cli.options import add_recipient, print_json
from spamicity.cli.score import verdict_fields
from spamicity.filtering.pipeline import load_pipeline
from spamicity.filtering.scan import Clue
from spamicity.mailboxes.sources import find_messages
from spamicity.settings.load import load_settings
from spamicity.tokenizer import fields
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every token")
    parser.add_argument("--top", type=int, default=20, metavar="N", help="tokens to show (default: 20)")
    add_recipient(parser)
    parser.add_argument("path", metavar="PATH", help="one message, or - for standard input")


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    sources = find_messages(args.path)
    if len(sources) != 1:
        raise SpamicityError(f"{args.path} has {len(sources)} messages; `explain` takes one")
    judge = partial(load_pipeline(settings).run_delivered, args.recipient)
    try:
        result = sources[0].use(judge)
    except SpamicityError as error:
        raise SpamicityError(f"{sources[0].name}: {error}") from None
    scan, verdict = result.checked()
    evidence, [decision] = scan.evidence, result.decisions
    clues = [
        (printable(scan.tokens.name(at)), evidence.scale * share)
        for at, share in enumerate(evidence.contributions)
    ]
    clues.sort(key=lambda clue: -abs(clue[1]))
    if evidence.base:
        clues.insert(0, (fields.NAMES[fields.ANY_MESSAGE], evidence.base))
    clues[:0] = decision.personal_clues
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
    note = f" ({decision.note})" if decision.note else ""
    print(
        f"{verdict.label}, so {verdict.action}{note}: score {verdict.score:.3f} "
        f"(probability {verdict.probability:.4f}), spam from {verdict.required:.3f}"
    )
    if decision.missing_proof:
        print(f"an allow rule matches, but {decision.missing_proof}")
    print(f"stage {verdict.stage}: {scan.scanner.judge.stage_status.reason}")
    shares = fields.named(scan.shares(max(0, min(args.top, len(clues)))))
    print_clues([*decision.personal_clues, *shares], verdict.score)


def print_clues(clues: Sequence[Clue], score: float) -> None:
    for name, share in clues:
        print(f"{share:+9.3f}  {printable(name)}")
    print(f"{score:+9.3f}  (the score)")
