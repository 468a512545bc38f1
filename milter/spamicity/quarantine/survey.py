"""Making the index and the folder agree, after a crash, a lost index, or the postmaster's own filing."""

import time
from pathlib import Path

from spamicity.quarantine.maildir import Shelf
from spamicity.quarantine.vault import Vault, shelf_of
from spamicity.store.held import State

FILER = "quarantine folder"  # The reviewer of mail that was moved in a mail client.

_FIRST_STATE = {Shelf.RELEASED: State.RELEASED}
_DRAFT_LIFETIME = 36 * 3600  # As maildir(5) says.


def survey(vault: Vault) -> list[str]:
    """Confirms what was moved to the spam subfolder. Returns the ids in the ham one, to be released."""
    index, maildir = vault.index, vault.maildir
    known = _states(vault)  # Before the listing, so that mail held meanwhile does not look lost.
    purged = {id for (id,) in index.run("SELECT id FROM held_purged")}
    found: dict[str, list[tuple[Shelf, str]]] = {}
    with index.writing():
        for shelf, name, path in maildir.listing():
            id = (
                name
                if name in known or name in purged
                else vault.index_file(Path(path), _FIRST_STATE.get(shelf, State.HELD))
            )
            if id:
                found.setdefault(id, []).append((shelf, path))
        remove_purged(vault, {id: [path for _, path in found.pop(id)] for id in purged & found.keys()})
        if not vault.settings.database:  # In a shared one, the rest are other hosts' messages.
            missing = known.keys() - found.keys()
            # A listing can miss a file that a mail client is renaming.
            index.remove(list(missing and missing - {name for _, name, _ in maildir.listing()}))
    if found.keys() - known.keys():
        known = _states(vault)
    to_release = []
    for id, places in found.items():
        if id in known and _file_away(vault, id, known[id], places):
            to_release.append(id)
    for draft in maildir.root.glob("tmp/*"):
        if draft.stat().st_mtime < time.time() - _DRAFT_LIFETIME:
            draft.unlink()
    return to_release


def remove_purged(vault: Vault, paths: dict[str, list[str]]) -> None:
    for id, copies in paths.items():
        for path in copies:
            Path(path).unlink(missing_ok=True)
        vault.index.remove([id])
    vault.index.run_for("DELETE FROM held_purged WHERE id IN ({})", list(paths))


def _states(vault: Vault) -> dict[str, set[State]]:
    states: dict[str, set[State]] = {}
    for state in State:
        for (id,) in vault.index.run("SELECT id FROM held_copies WHERE state = ?", [str(state)]):
            states.setdefault(id, set()).add(state)
    return states


def _file_away(vault: Vault, id: str, states: set[State], places: list[tuple[Shelf, str]]) -> bool:
    """Put the file where its state says. True if it waits in the ham subfolder to be released."""
    if len(places) == 1 and places[0][0] is shelf_of(states) and id in places[0][1]:
        return False
    shelves = {shelf for shelf, _ in places}
    wanted = Shelf.HAM in shelves and states != {State.RELEASED}
    if Shelf.SPAM in shelves and not wanted:
        with vault.index.writing():
            for recipient in vault.message(id).recipients(State.HELD):
                vault.index.review(id, recipient, State.CONFIRMED, FILER)
    shelf = Shelf.HAM if wanted else shelf_of(set(vault.message(id).copies.values()))
    vault.maildir.move([Path(path) for _, path in places], id, shelf)
    return wanted
