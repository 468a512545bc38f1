"""Check the whole loop, from the MTA's settings to feedback, and name each fix. It changes nothing.
Like a monitoring plugin, it exits with 0 if all is well, 1 on a warning, and 2 on a critical fault.

examples:
  spamicity doctor
  spamicity doctor --sendmail
  spamicity doctor --quiet --skip default-action
"""

from argparse import ArgumentParser, Namespace
from functools import partial

from spamicity.admin.doctor.checks import CHECKS, run_checks
from spamicity.admin.doctor.findings import Level
from spamicity.admin.mta.choice import add_mta_options, choose_mta
from spamicity.cli.options import print_json
from spamicity.util.text import printable

_MAX_LINE_LENGTH = 2000


def configure(parser: ArgumentParser) -> None:
    add_mta_options(parser)
    parser.add_argument(
        "--skip",
        action="extend",
        nargs="+",
        default=[],
        choices=list(CHECKS),
        metavar="CHECK",
        help=f"leave out some of: {', '.join(CHECKS)}",
    )
    parser.add_argument("--quiet", action="store_true", help="print only faults, for cron")
    parser.add_argument("--json", action="store_true", help="print one JSON object a finding")


def run(args: Namespace) -> int:
    findings = list(run_checks(args.config, partial(choose_mta, args), args.skip))
    faults = [(name, finding) for name, finding in findings if finding.level]
    worst = max((finding.level for _, finding in faults), default=Level.OK)
    if not args.json and (faults or not args.quiet):
        names = ", ".join(dict.fromkeys(name for name, _ in faults))
        print(f"SPAMICITY {worst.name}: {f'see {names}' if faults else f'{len(findings)} checks passed'}")
    for name, (level, text, fix) in faults if args.quiet else findings:
        if args.json:
            print_json({"check": name, "level": level.name.lower(), "text": text, "fix": fix})
            continue
        print(f"{level.name if level else 'ok':9}{name:15}{printable(text, _MAX_LINE_LENGTH)}")
        for number, line in enumerate(fix):
            print(f"{'' if number else 'fix:':>23} {printable(line, _MAX_LINE_LENGTH)}")
    return int(worst)
