"""Show the model's lessons and stage, the thresholds that the costs give, and what is held.

examples:
  spamicity status
  spamicity status --json
"""

from argparse import ArgumentParser, Namespace

from spamicity.admin.status import UNCOMPILED, Status, read_status
from spamicity.cli.options import local_time, print_json
from spamicity.settings.load import load_settings


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: Namespace) -> None:
    status = read_status(load_settings(args.config))
    if args.json:
        print_json(status)
    else:
        for name, text in _lines(status).items():
            print(f"{name + ':':13}{text}")


def _lines(status: Status) -> dict[str, str]:
    latest = {
        label: f", the latest on {local_time(at)}" if at else ""
        for label, at in (("ham", status.last_ham_at), ("spam", status.last_spam_at))
    }
    thresholds = ", ".join(
        f"{action} from {threshold:.3f}" for action, threshold in status.thresholds.items()
    )
    return {
        "state": status.state_dir + (f" and {status.database}" if status.database else ""),
        "model": f"{status.kind}, {status.tokens} tokens",
        "ham": f"{status.ham} lessons{latest['ham']}",
        "spam": f"{status.spam} lessons{latest['spam']}",
        "stage": f"{status.stage}: {status.stage_reason}",
        "actions": (thresholds or "all mail passes")
        + (" (shadow mode: none is taken)" if status.shadow else ""),
        "quarantine": f"{status.held} messages await review",
        "code": "compiled" if status.compiled else UNCOMPILED,
    } | {name: text for name, text in (("settings", status.mismatch), ("advice", status.advice)) if text}
