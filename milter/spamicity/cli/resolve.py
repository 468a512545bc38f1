"""Show who gets the mail of an address, by the MTA's tables and the `people` setting, and who reviews it.

The exit status is 1 if a table cannot be read.

examples:
  spamicity resolve sales@example.com
  spamicity resolve --json ann+shop@example.com team@example.com
"""

from argparse import ArgumentParser, Namespace

from spamicity.cli.options import print_json
from spamicity.mail.address import address_key
from spamicity.people.directory import Directory
from spamicity.settings.load import load_settings
from spamicity.util.text import printable


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object an address")
    parser.add_argument("addresses", nargs="+", metavar="ADDRESS")


def run(args: Namespace) -> int:
    directory = Directory(load_settings(args.config))
    resolutions = directory.resolve_many(address_key(each.strip()) for each in args.addresses)
    for address, found in resolutions.items():
        reviewers = directory.reviewers() if found.problem and not found.is_temporary else None
        if args.json:
            print_json(
                {"address": address, **found._asdict(), "reviewers": reviewers.people if reviewers else []}
            )
            continue
        lines = [" -> ".join(found.path), *(f"  person: {person}" for person in found.people)]
        lines += [f"  other member: {other}" for other in found.others]
        if reviewers:
            names = ", ".join(reviewers.people) or f"nobody, as {reviewers.problem}"
            lines.append(f"  reviewer: {names}, because {found.problem}")
        elif found.problem:
            lines.append(f"  not known yet, because {found.problem}")
        print(*(printable(line, 2000) for line in lines), sep="\n")
    return any(each.is_temporary for each in resolutions.values())
