"""Review held mail. A release delivers it and teaches ham; a confirmation teaches spam.

examples:
  spamicity quarantine list --to sales@example.com --since 2d
  spamicity quarantine release 1798885563.4f2a9c01b7de
  spamicity quarantine confirm --all --from offers.example
  spamicity quarantine digest
"""

import shutil
import sys
from argparse import ArgumentParser, Namespace

from msgspec.structs import asdict

from spamicity.cli import digest
from spamicity.cli.options import local_time, login_name, parse_time, print_json
from spamicity.mail.address import address_key, normal_domain
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.settings.load import load_settings
from spamicity.store.held import CopyState, Filter
from spamicity.util import log
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable

_SHOWN_BY_DEFAULT = 100


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    listing = actions.add_parser("list", help="list held mail, newest first")
    listing.set_defaults(act=_list)
    _add_filters(listing)
    listing.add_argument(
        "--state", choices=[*map(str, CopyState), "any"], default="held", help="default: held"
    )
    listing.add_argument(
        "--limit", type=int, metavar="N", help=f"default: {_SHOWN_BY_DEFAULT}, or all with --json"
    )
    listing.add_argument("--json", action="store_true", help="print one JSON object a line")

    show = actions.add_parser("show", help="show a message's envelope, headers and text")
    show.set_defaults(act=_show)
    show.add_argument("id", metavar="ID")
    show.add_argument("--raw", action="store_true", help="write its exact bytes")

    for name, state, help in (
        ("release", CopyState.RELEASED, "deliver it, and learn it as ham"),
        ("confirm", CopyState.CONFIRMED, "learn it as spam"),
    ):
        reviewing = actions.add_parser(name, help=help)
        reviewing.set_defaults(act=_review, new_state=state)
        reviewing.add_argument("ids", nargs="*", metavar="ID")
        reviewing.add_argument("--all", action="store_true", help="every held message that the filters match")
        _add_filters(reviewing)

    digest.configure(actions.add_parser("digest", help="mail each person a list of their held mail"))

    purge = actions.add_parser("purge", help="delete old mail that was reviewed or listed in a digest")
    purge.set_defaults(act=_purge)
    purge.add_argument("--days", type=float, metavar="N", help="in place of quarantine.keep_days")
    purge.add_argument("--unseen", action="store_true", help="also old mail that nobody was told of")
    purge.add_argument("-q", "--quiet", action="store_true", help="print only problems, for cron")

    actions.add_parser("reindex", help="bring the index in line with the folder").set_defaults(act=_reindex)


def run(args: Namespace) -> int:
    with Quarantine(load_settings(args.config)) as quarantine:
        return int(args.act(quarantine, args) or 0)


def _add_filters(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--to", metavar="ADDRESS", help="only this recipient's copy; @DOMAIN for a whole domain"
    )
    parser.add_argument("--from", dest="sender", metavar="TEXT", help="part of the sender")
    parser.add_argument("--search", metavar="TEXT", help="part of the sender, subject or queue id")
    parser.add_argument(
        "--since", type=parse_time, metavar="WHEN", help="a date, or an age such as 12h or 3d"
    )
    parser.add_argument("--until", type=parse_time, metavar="WHEN")


def _filter(args: Namespace, state: CopyState | None) -> Filter:
    return Filter(state, args.to, args.sender, args.search, args.since, args.until)


def _list(quarantine: Quarantine, args: Namespace) -> None:
    state = None if args.state == "any" else CopyState(args.state)
    wanted = _filter(args, state)
    limit = max(0, args.limit) if args.limit is not None else None if args.json else _SHOWN_BY_DEFAULT
    messages = quarantine.index.find(wanted, limit)
    if args.json:
        for m in messages:
            print_json({**asdict(m), "recipients": m.recipients(state)})
        return
    for m in messages:
        to = ", ".join(m.recipients(state))
        route = f"{m.sender or '<>':.40} -> {to:.60}"
        print(f"{m.id}  {local_time(m.held_at)} {m.score:6.1f}  {route}  {m.subject:.80}")
    if len(messages) == limit:
        print(f"These are the newest {limit}; --limit shows more.", file=sys.stderr)
    elif not messages:
        print("No such mail is in the quarantine.", file=sys.stderr)


def _show(quarantine: Quarantine, args: Namespace) -> None:
    from spamicity.quarantine.preview import preview

    message = quarantine.message(args.id)
    with quarantine.open(message.id) as (_, file):
        if args.raw:
            if sys.stdout.isatty():
                raise SpamicityError(
                    "a message's bytes could take over your terminal; send them to a file or pager"
                )
            shutil.copyfileobj(file, sys.stdout.buffer)
            return
        shown = preview(file, quarantine.settings.site)
    print(f"{message.id}, held {local_time(message.held_at)} with score {message.score:.3f}")
    print(f"queue id {message.queue_id}")
    print(f"from <{message.sender}>")
    for recipient, state in message.copies.items():
        print(f"to <{recipient}>: {state}")
    print("", *(f"{name}: {value}" for name, value in shown.headers), "", shown.text, sep="\n")
    print(
        *(f"attachment: {name}" for name in shown.attachments),
        *(f"link: {link}" for link in shown.links),
        sep="\n",
    )


def _review(quarantine: Quarantine, args: Namespace) -> int:
    from spamicity.feedback.review import Result, review, try_learn_reviews

    if bool(args.ids) == args.all:
        raise SpamicityError("give either ids or --all")
    ids = args.ids or [message.id for message in quarantine.index.find(_filter(args, CopyState.HELD))]
    failed = False
    for id in ids:
        try:
            for done in review(
                quarantine, id, _recipients(quarantine, id, args.to), args.new_state, login_name()
            ):
                if done.result is Result.FAILED:
                    log.warning(done.problem)
                    failed = True
                else:
                    print(f"{done.id}: {done.result} for {done.recipient}")
        except NotHeld as error:
            log.warning(str(error))
            failed = True
    try_learn_reviews(quarantine)
    return failed


def _recipients(quarantine: Quarantine, id: str, to: str | None) -> list[str]:
    if to and to.startswith("@"):
        return [
            each
            for each in quarantine.message(id).copies
            if address_key(each).endswith(f"@{normal_domain(to[1:])}")
        ] or [to]
    return [] if to is None else [printable(to)]


def _purge(quarantine: Quarantine, args: Namespace) -> int:
    from spamicity.quarantine.purge import purge

    unreleased = _catch_up(quarantine)
    days = quarantine.settings.quarantine.keep_days if args.days is None else args.days
    count = purge(quarantine, days, args.unseen, spare=unreleased)
    if not args.quiet:
        print(f"Purged {count} messages.")
    return bool(unreleased)


def _reindex(quarantine: Quarantine, args: Namespace) -> int:
    unreleased = _catch_up(quarantine)
    print(f"{quarantine.index.count(Filter())} messages are held.")
    return bool(unreleased)


def _catch_up(quarantine: Quarantine) -> set[str]:
    """Returns the ids that wait in the ham subfolder, because their release failed."""
    from spamicity.feedback.review import Result, review_filed, try_learn_reviews

    failures = [done for done in review_filed(quarantine) if done.result is Result.FAILED]
    for failure in failures:
        log.warning(failure.problem)
    try_learn_reviews(quarantine)
    return {failure.id for failure in failures}
