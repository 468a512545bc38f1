"""`quarantine digest`: mail each person a list of what was held for them since their last one."""

import sys
from argparse import ArgumentParser, Namespace

from spamicity.quarantine.quarantine import Quarantine
from spamicity.util import log


def configure(parser: ArgumentParser) -> None:
    parser.set_defaults(act=_digest)
    parser.add_argument("-n", "--dry-run", action="store_true", help="say who would get one; send nothing")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only problems, for cron")


def _digest(quarantine: Quarantine, args: Namespace) -> int:
    from spamicity.quarantine.digest.sending import due_digests, send_digests
    from spamicity.util.templates import counted

    done = failed = False
    for recipient, listed, problem in (due_digests if args.dry_run else send_digests)(quarantine):
        done = True
        if problem:
            log.warning(problem)
            failed = True
        elif not args.quiet:
            print(f"{recipient}: {'would list' if args.dry_run else 'listed'} {counted(listed, 'message')}")
    if not (done or args.quiet):
        print("No digest is due.", file=sys.stderr)
    return failed
