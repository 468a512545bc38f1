"""`quarantine digest`, `frequency` and `link` tell people of their held mail."""

import sys
from argparse import Namespace
from typing import get_args

from spamicity.cli.quarantine.selection import Actions
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.policy import Frequency
from spamicity.util import log
from spamicity.util.errors import SpamicityError


def add_actions(actions: Actions) -> None:
    digest = actions.add_parser("digest", help="mail each person a list of their held mail")
    digest.set_defaults(handler=_digest)
    digest.add_argument("-n", "--dry-run", action="store_true", help="say who would get one; send nothing")
    digest.add_argument("-q", "--quiet", action="store_true", help="print only problems, for cron")

    frequency = actions.add_parser("frequency", help="show or choose how often digests come")
    frequency.set_defaults(handler=_frequency)
    frequency.add_argument(
        "choice", nargs="?", choices=[*get_args(Frequency), "default"], help="`default` removes the choice"
    )
    frequency.add_argument(
        "--for", dest="scope", metavar="WHO", help="a person or a domain (default: the site)"
    )

    link = actions.add_parser("link", help="mail a person a new link to their held mail")
    link.set_defaults(handler=_link)
    link.add_argument("person", metavar="PERSON", help="any address of theirs")
    link.add_argument("--print", action="store_true", help="show the link, and send nothing")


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
    return failed or bool(quarantine.problem)


def _frequency(quarantine: Quarantine, args: Namespace) -> None:
    from spamicity.cli.senders import parse_scope, scope_name
    from spamicity.quarantine.digest.frequency import Frequencies
    from spamicity.store.digests import Digests
    from spamicity.store.sender_rules import SITE

    try:
        scope = SITE if args.scope is None else parse_scope(args.scope, quarantine.settings)
    except ValueError as error:
        raise SpamicityError(str(error)) from None
    digests = Digests(quarantine.index)
    if args.choice:
        digests.set_frequency(scope, None if args.choice == "default" else args.choice)
    print(f"Digests for {scope_name(scope)}: {Frequencies(quarantine.settings, digests).of(scope)}")


def _link(quarantine: Quarantine, args: Namespace) -> None:
    from spamicity.quarantine.digest.sending import person_behind, send_link
    from spamicity.quarantine.links import link_for

    person = person_behind(quarantine, args.person)
    if not (link := link_for(quarantine.index, quarantine.settings.web, person)):
        raise SpamicityError("the web page is off, so there is no link; set web.listen and web.url")
    if args.print:
        print(link)
    else:
        send_link(quarantine, person)
        print(f"Sent a new link to {person}.")
