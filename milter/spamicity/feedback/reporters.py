"""This module finds the names under which the ledger has one person's lessons."""

from spamicity.people.names import resolve_names
from spamicity.settings.schema import Settings
from spamicity.store.ledger import Ledger
from spamicity.training.trainer import reporter_key


def stored_names(ledger: Ledger, settings: Settings, who: str) -> tuple[str, ...]:
    """Return the reporters that are the same person as the login or address `who`.

    The postmaster trains and reviews under a name such as `root`. That name stands only for itself, so that
    undoing the reports of the person who gets root's mail does not undo the site's training.
    """
    who = reporter_key(who).strip()
    is_person = ledger.reporters()
    if not is_person.get(who, True):
        return (who,)
    people = resolve_names(settings, [who, *(reporter for reporter in is_person if is_person[reporter])])
    return tuple(reporter for reporter, person in people.items() if person.name == people[who].name)
