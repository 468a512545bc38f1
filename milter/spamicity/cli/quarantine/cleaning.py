"""`quarantine delete`, `purge` and `reindex` keep the quarantine small and in order."""

from argparse import Namespace

from spamicity.cli.quarantine.selection import Actions, add_filters, check_choice, chosen_filter
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.store.held import CopyState, Filter
from spamicity.util import log


def add_actions(actions: Actions) -> None:
    delete = actions.add_parser("delete", help="delete it on every host, and learn nothing")
    delete.set_defaults(handler=_delete)
    delete.add_argument("ids", nargs="*", metavar="ID")
    delete.add_argument("--all", action="store_true", help="every copy that the filters match")
    add_filters(delete)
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


def _delete(quarantine: Quarantine, args: Namespace) -> None:
    from spamicity.quarantine.purge import delete
    from spamicity.util.templates import counted

    check_choice(args)
    state = args.state or ("held" if args.all else "any")
    wanted = chosen_filter(quarantine, args, None if state == "any" else CopyState(state))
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
