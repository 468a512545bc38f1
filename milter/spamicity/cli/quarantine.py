"""Review held mail. A release delivers it and teaches ham; a confirmation teaches spam.

examples:
  spamicity quarantine list --to sales@example.com --since 2d
  spamicity quarantine release 1798885563.4f2a9c01b7de
  spamicity quarantine confirm --all --from offers.example
  spamicity quarantine delete --all --to sales@example.com
  spamicity quarantine digest
  spamicity quarantine frequency weekly --for ann@example.com
  spamicity quarantine link ann@example.com
"""

import shutil
import sys
from argparse import ArgumentParser, Namespace
from typing import get_args

from msgspec.structs import asdict, replace

from spamicity.cli.options import local_time, login_name, parse_time, print_json
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.settings.load import load_settings
from spamicity.settings.policy import Frequency
from spamicity.store.copies import Copy
from spamicity.store.held import REVIEWERS, CopyState, Filter
from spamicity.util import log
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable

_DEFAULT_LIMIT = 100
_MAX_LINE_LENGTH = 2000


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    listing = actions.add_parser("list", help="list held mail, newest first")
    listing.set_defaults(handler=_list)
    _add_filters(listing)
    listing.add_argument(
        "--state", choices=[*map(str, CopyState), "any"], default="held", help="default: held"
    )
    listing.add_argument(
        "--limit", type=int, metavar="N", help=f"default: {_DEFAULT_LIMIT}, or all with --json"
    )
    listing.add_argument("--json", action="store_true", help="print one JSON object a line")

    show = actions.add_parser("show", help="show a message's envelope, headers and text")
    show.set_defaults(handler=_show)
    show.add_argument("id", metavar="ID")
    show.add_argument("--raw", action="store_true", help="write its exact bytes")

    for name, state, help in (
        ("release", CopyState.RELEASED, "deliver it, and learn it as ham"),
        ("confirm", CopyState.CONFIRMED, "learn it as spam"),
    ):
        reviewing = actions.add_parser(name, help=help)
        reviewing.set_defaults(handler=_review, new_state=state)
        reviewing.add_argument("ids", nargs="*", metavar="ID")
        reviewing.add_argument("--all", action="store_true", help="every held message that the filters match")
        _add_filters(reviewing)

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

    delete = actions.add_parser("delete", help="delete it on every host, and learn nothing")
    delete.set_defaults(handler=_delete)
    delete.add_argument("ids", nargs="*", metavar="ID")
    delete.add_argument("--all", action="store_true", help="every copy that the filters match")
    _add_filters(delete)
    delete.add_argument(
        "--state", choices=[*map(str, CopyState), "any"], help="default: held with --all, or else any"
    )

    purge = actions.add_parser("purge", help="delete old mail; deliver it tagged if nobody was told of it")
    purge.set_defaults(handler=_purge)
    purge.add_argument("--days", type=float, metavar="N", help="in place of quarantine.keep_days")
    purge.add_argument("--unseen", action="store_true", help="also delete old mail that nobody was told of")
    purge.add_argument("-q", "--quiet", action="store_true", help="print only problems, for cron")

    reindex = actions.add_parser("reindex", help="bring the index in line with the folder")
    reindex.set_defaults(handler=_reindex)


def run(args: Namespace) -> int:
    with Quarantine(load_settings(args.config)) as quarantine:
        if quarantine.problem:
            log.warning(quarantine.problem)
        return int(args.handler(quarantine, args) or 0)


def _add_filters(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--to", metavar="ADDRESS", help="only this person's copy, or those of an alias or @DOMAIN"
    )
    parser.add_argument("--from", dest="sender", metavar="TEXT", help="part of the sender")
    parser.add_argument("--search", metavar="TEXT", help="part of the sender, subject or queue id")
    parser.add_argument(
        "--since", type=parse_time, metavar="WHEN", help="a date, or an age such as 12h or 3d"
    )
    parser.add_argument("--until", type=parse_time, metavar="WHEN")


def _filter(quarantine: Quarantine, args: Namespace, state: CopyState | None) -> Filter:
    wanted = quarantine.filter_for(args.to)
    return replace(
        wanted, state=state, sender=args.sender, search=args.search, since=args.since, until=args.until
    )


def _list(quarantine: Quarantine, args: Namespace) -> None:
    state = None if args.state == "any" else CopyState(args.state)
    wanted = _filter(quarantine, args, state)
    limit = max(0, args.limit) if args.limit is not None else None if args.json else _DEFAULT_LIMIT
    messages = quarantine.index.find(wanted, limit)
    if args.json:
        for message in messages:
            print_json({**asdict(message), "recipients": message.recipients(state)})
        return
    for message in messages:
        to = ", ".join(message.recipients(state))
        route = f"{message.sender or '<>':.40} -> {to:.60}"
        held_at = local_time(message.held_at)
        print(f"{message.id}  {held_at} {message.score:6.1f}  {route}  {message.subject:.80}")
    if len(messages) == limit:
        print(f"These are the newest {limit}; --limit shows more.", file=sys.stderr)
    elif not messages:
        print("No such mail is in the quarantine.", file=sys.stderr)


def _show(quarantine: Quarantine, args: Namespace) -> None:
    from spamicity.quarantine.preview import read_preview

    message = quarantine.message(args.id)
    if args.raw:
        with quarantine.open(message.id) as (_, file):
            if sys.stdout.isatty():
                raise SpamicityError(
                    "a message's bytes could take over your terminal; send them to a file or pager"
                )
            shutil.copyfileobj(file, sys.stdout.buffer)
        return
    preview = read_preview(quarantine, message.id)
    print(f"{message.id}, held {local_time(message.held_at)} with score {message.score:.3f}")
    print(f"queue id {message.queue_id}")
    print(f"from <{message.sender}>")
    for copy in quarantine.copies(message.id):
        print(printable(f"to <{copy.recipient}>: {copy.state}{_describe_route(copy)}", _MAX_LINE_LENGTH))
    print("", *(f"{name}: {value}" for name, value in preview.headers), "", preview.text, sep="\n")
    print(
        *(f"attachment: {name}" for name in preview.attachments),
        *(f"link: {link}" for link in preview.links),
        sep="\n",
    )


def _describe_route(copy: Copy) -> str:
    addresses = [route.address for route in copy.routes]
    text = "" if addresses == [copy.recipient] else f"; it came to {', '.join(addresses)}"
    if copy.owner == REVIEWERS:
        members = ", ".join(member for route in copy.routes for member in route.members or ())
        return f"{text}; the reviewers decide{members and ' for '}{members}"
    return text if copy.owner else f"{text}; its owner is not known yet"


def _review(quarantine: Quarantine, args: Namespace) -> int:
    from spamicity.feedback.review import Result, review, try_learn_reviews

    if bool(args.ids) == args.all:
        raise SpamicityError("give either ids or --all")
    ids = args.ids or [
        message.id for message in quarantine.index.find(_filter(quarantine, args, CopyState.HELD))
    ]
    reviewer = login_name().partition("@")[0]  # A name with a domain would be capped, as a person's is.
    failed = False
    for id in ids:
        try:
            recipients = _recipients(quarantine, id, args.to, args.all)
            for done in review(quarantine, id, recipients, args.new_state, reviewer):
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


def _recipients(quarantine: Quarantine, id: str, to: str | None, only_held: bool) -> list[str]:
    """Return the recipients that `--to` selects. Without it the list is empty, which stands for all."""
    if to is None:
        return []
    wanted = replace(quarantine.filter_for(to), state=CopyState.HELD if only_held else None)
    return quarantine.index.matching_recipients(quarantine.message(id).id, wanted) or [printable(to)]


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


def _delete(quarantine: Quarantine, args: Namespace) -> None:
    from spamicity.quarantine.purge import delete
    from spamicity.util.templates import counted

    if bool(args.ids) == args.all:
        raise SpamicityError("give either ids or --all")
    if args.ids and any(each is not None for each in (args.sender, args.search, args.since, args.until)):
        raise SpamicityError("--from, --search, --since and --until go with --all")
    if "" in (args.to, args.sender, args.search):  # A script's unset variable must not select everything.
        raise SpamicityError("--to, --from and --search cannot be empty")
    state = args.state or ("held" if args.all else "any")
    wanted = _filter(quarantine, args, None if state == "any" else CopyState(state))
    copies = []
    for message in map(quarantine.message, args.ids) if args.ids else quarantine.index.find(wanted):
        chosen = quarantine.index.matching_recipients(message.id, wanted)
        if args.ids and not chosen:
            raise NotHeld(f"nothing was deleted, as {message.id} has no such copy; see `quarantine show`")
        copies += [(message.id, recipient) for recipient in chosen]
    delete(quarantine, copies)
    messages = counted(len({id for id, _ in copies}), "message")
    print(f"Deleted {len(set(copies)):,} {'copy' if len(set(copies)) == 1 else 'copies'} of {messages}.")


def _purge(quarantine: Quarantine, args: Namespace) -> int:
    from spamicity.quarantine.limits import size_problems
    from spamicity.quarantine.notice import notify_reviewers
    from spamicity.quarantine.overdue import deliver_overdue
    from spamicity.quarantine.purge import purge
    from spamicity.store.held_limits import read_usage

    unreleased = _review_moved_mail(quarantine)
    days = quarantine.settings.quarantine.keep_days if args.days is None else args.days
    count = purge(quarantine, days, args.unseen, keep=unreleased)
    if not args.quiet:
        print(f"Purged {count} messages.")
    delivered, undelivered = deliver_overdue(quarantine, keep=unreleased)
    full = size_problems(read_usage(quarantine.index), quarantine.settings.quarantine)
    problems = [each for each in (delivered, undelivered, *full) if each]
    for problem in problems:
        log.warning(str(problem))
    notify_reviewers(quarantine, problems)
    return bool(unreleased or undelivered)


def _reindex(quarantine: Quarantine, args: Namespace) -> int:
    unreleased = _review_moved_mail(quarantine)
    print(f"{quarantine.index.count(Filter())} messages are held.")
    return bool(unreleased)


def _review_moved_mail(quarantine: Quarantine) -> set[str]:
    """Act on mail that was moved in a mail client. Return the ids whose release failed."""
    from spamicity.feedback.review import Result, review_filed, try_learn_reviews

    failures = [done for done in review_filed(quarantine) if done.result is Result.FAILED]
    for failure in failures:
        log.warning(failure.problem)
    try_learn_reviews(quarantine)
    return {failure.id for failure in failures}
