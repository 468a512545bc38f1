"""List, show, approve or discard the lessons that wait, or show who taught what.

A lesson waits if it failed its trial, or came over its reporter's quota.

examples:
  spamicity lessons
  spamicity lessons show 3f9c01d2a4b6
  spamicity lessons approve 3f9c01d2a4b6
  spamicity lessons discard --by mallory@example.com
  spamicity lessons learned --since 3d
  spamicity lessons people
"""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter

from spamicity.cli.options import local_time, parse_time, print_json, tally
from spamicity.feedback.admission import approve
from spamicity.feedback.reporters import stored_names
from spamicity.mail.headers import Headers
from spamicity.mail.reading import shown_values
from spamicity.mail.subject import subject_of
from spamicity.settings.load import load_settings
from spamicity.settings.schema import Settings
from spamicity.store.ledger import ANSWERED, Entry, Ledger, Selection
from spamicity.store.waiting import Reason, WaitingLessons
from spamicity.training.trainer import open_trainer
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable

_ID_LENGTH = 12
_MAX_LISTED = 200
_REASONS = {
    Reason.QUOTA: "over the daily quota",
    Reason.HARM: "it would change other people's mail",
    Reason.CONTRADICTED: "the model flatly contradicts it",
}


def configure(parser: ArgumentParser) -> None:
    actions = "waiting", "learned", "people", "show", "approve", "discard"
    parser.add_argument("action", nargs="?", choices=actions, default="waiting", help="default: waiting")
    parser.add_argument("ids", nargs="*", metavar="ID", help="a lesson's id, as it is listed")
    parser.add_argument("--by", metavar="WHO", help="any address or login of the reporter")
    parser.add_argument(
        "--since", type=parse_time, metavar="WHEN", help="a date, a time, or an age such as 3d"
    )
    parser.add_argument("--all", action="store_true", help=f"act on all, or list more than {_MAX_LISTED}")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each line of a list")


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    selection = _selection(settings, args)
    if args.action in ("approve", "discard"):
        if not (args.ids or args.all or selection != Selection()):
            raise SpamicityError(f"say what to {args.action}: ids, --by WHO, --since WHEN, or --all")
        with open_trainer(settings) as trainer:
            waiting = [each.entry for each in WaitingLessons(trainer.ledger).find(selection)]
            entries = _with_ids(waiting, args.ids, "waiting lesson")
            if args.action == "approve":
                summary = f"Approved: {tally(approve(trainer, entries))}."
            else:
                trainer.discard(entries)
                summary = f"{len(entries)} discarded."
        print(summary)
        return
    with Ledger(settings) as ledger, ledger.reading():
        if args.action == "people":
            _list_people(ledger, selection, args.json)
        elif args.action == "show":
            _show(ledger, selection, args.ids)
        else:
            _list_lessons(ledger, selection, args)


def _selection(settings: Settings, args: Namespace) -> Selection:
    with Ledger(settings) as ledger:
        return Selection(None if args.by is None else stored_names(ledger, settings, args.by), args.since)


def _id(entry: Entry) -> str:
    return entry.identity.hex()[:_ID_LENGTH]


def _with_ids(entries: list[Entry], ids: list[str], kind: str) -> list[Entry]:
    """Return the entries with these ids, or all if no id is given."""
    wanted = {id.strip().lower() for id in ids}
    if unknown := wanted - set(map(_id, entries)):
        raise SpamicityError(f"no {kind} has the id {min(unknown)}; see `spamicity lessons`")
    return [entry for entry in entries if not wanted or _id(entry) in wanted]


def _list_lessons(ledger: Ledger, selection: Selection, args: Namespace) -> None:
    waiting = WaitingLessons(ledger).find(selection) if args.action == "waiting" else []
    reasons = {(each.entry.identity, each.entry.reporter): each.reason for each in waiting}
    entries = [each.entry for each in waiting] if args.action == "waiting" else ledger.find(selection)
    entries = _with_ids(entries, args.ids, f"{args.action} lesson")
    shown = entries if args.all or args.json else entries[-_MAX_LISTED:]
    for entry in shown:
        headers = Headers(b"" if entry.source == ANSWERED else ledger.contents([entry.identity])[0])
        author, subject = map(printable, shown_values(headers, headers.value(b"from"), subject_of(headers)))
        label, reason = "spam" if entry.is_spam else "ham", reasons.get((entry.identity, entry.reporter))
        if args.json:
            fields = {"id": _id(entry), "time": entry.learned_at, "label": label, "reporter": entry.reporter}
            print_json(
                fields | {"source": entry.source, "reason": reason, "from": author, "subject": subject}
            )
            continue
        why = f": {_REASONS[reason]}" if reason else ""
        when = local_time(entry.learned_at)
        print(f"{_id(entry)}  {when}  {label:<4}  {entry.reporter} ({entry.source}){why}")
        print("    (no text is kept)" if entry.source == ANSWERED else f"    {author[:40]}: {subject[:60]}")
    if len(shown) < len(entries):
        print(f"These are the latest {len(shown)} of {len(entries)}; --all lists the rest.")
    elif not (entries or args.json):
        print("No lessons wait." if args.action == "waiting" else "No lessons match.")


def _list_people(ledger: Ledger, selection: Selection, as_json: bool) -> None:
    waiting = Counter(each.entry.reporter for each in WaitingLessons(ledger).find(selection))
    learned = {each.reporter: (each.ham, each.spam) for each in ledger.count_by_reporter(selection)}
    for reporter in dict.fromkeys([*learned, *waiting]):
        ham, spam = learned.get(reporter, (0, 0))
        if as_json:
            print_json({"reporter": reporter, "ham": ham, "spam": spam, "waiting": waiting[reporter]})
        else:
            print(f"{ham:>7} ham {spam:>7} spam {waiting[reporter]:>7} waiting  {reporter}")


def _show(ledger: Ledger, selection: Selection, ids: list[str]) -> None:
    if len(ids) != 1:
        raise SpamicityError("`lessons show` takes one id")
    waiting = [each.entry for each in WaitingLessons(ledger).find(selection)]
    entry = _with_ids(waiting + ledger.find(selection), ids, "lesson")[0]
    if entry.source == ANSWERED:
        raise SpamicityError("that lesson is of answered mail, whose text is not kept")
    [content] = ledger.contents([entry.identity])
    if sys.stdout.isatty():
        for line in content.decode(errors="replace").split("\n"):
            print(printable(line, len(line)))
    else:
        sys.stdout.buffer.write(content)
