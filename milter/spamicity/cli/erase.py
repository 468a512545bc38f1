"""Erase a person who left: their held mail, verdicts, lessons, sender lists, taste, choices and links.

Name their own mailbox. If it now forwards to somebody else, that person is left alone.

examples:
  spamicity erase ann@example.com --dry-run
  spamicity erase ann@example.com
"""

from argparse import ArgumentParser, Namespace

from spamicity.admin.erase import Erasure
from spamicity.people.leaver import Leaver
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.load import load_settings
from spamicity.util.text import printable


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("person", metavar="PERSON", help="the address of their own mailbox")
    parser.add_argument("-n", "--dry-run", action="store_true", help="only count what would be erased")


def run(args: Namespace) -> None:
    with Quarantine(load_settings(args.config)) as quarantine:
        leaver = Leaver(args.person, quarantine.settings)
        erasure = Erasure(quarantine, leaver, args.dry_run)
        erasure.carry_out()
    for meaning, count in (+erasure.counts).items():
        print(f"{count:>7}  {meaning}")
    if not +erasure.counts:
        print(f"Nothing is stored under {leaver.name}.")
    if args.dry_run:
        print(
            f"Nothing was changed. Without --dry-run, {leaver.name} is erased and their links stop working."
        )
    else:
        print(f"{leaver.name} is erased, and their links no longer work.")
    if others := [person for person in leaver.resolution.people if person != leaver.name]:
        print(f"Its mail goes to {printable(', '.join(others))}, whose own data is left alone.")
    for reporter in erasure.other_reporters:
        print(f"The lessons of {reporter} stay. If that was their address too, erase it as well.")
