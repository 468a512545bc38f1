"""`quarantine release` and `confirm` decide on held mail."""

from argparse import Namespace

from msgspec.structs import replace

from spamicity.cli.options import login_name
from spamicity.cli.quarantine.selection import Actions, add_filters, check_choice, chosen_filter
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.store.held import CopyState
from spamicity.util import log
from spamicity.util.text import printable


def add_actions(actions: Actions) -> None:
    for name, state, help in (
        ("release", CopyState.RELEASED, "deliver it, and learn it as ham"),
        ("confirm", CopyState.CONFIRMED, "learn it as spam"),
    ):
        reviewing = actions.add_parser(name, help=help)
        reviewing.set_defaults(handler=_review, new_state=state)
        reviewing.add_argument("ids", nargs="*", metavar="ID")
        reviewing.add_argument("--all", action="store_true", help="every held message that the filters match")
        add_filters(reviewing)


def _review(quarantine: Quarantine, args: Namespace) -> int:
    from spamicity.feedback.review import Result, review, try_learn_reviews

    check_choice(args)
    ids = args.ids or [
        message.id for message in quarantine.index.find(chosen_filter(quarantine, args, CopyState.HELD))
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
