"""Making the index and the folder agree, after a crash, a lost index, or the postmaster's own filing."""

import time
from contextlib import suppress
from pathlib import Path

from spamicity.quarantine.envelope import ID
from spamicity.quarantine.maildir import Shelf
from spamicity.quarantine.vault import NotHeld, Vault, shelf_of
from spamicity.store.held import State

FILER = "quarantine folder"  # The reviewer of mail that was moved in a mail client.

_FIRST_STATE = {Shelf.RELEASED: State.RELEASED}
_DRAFT_LIFETIME = 36 * 3600  # As maildir(5) says.
_FILES_A_TURN = 500  # Every host's releases wait while we have the turn.


def survey(vault: Vault) -> list[str]:
    """Confirms what was moved to the spam subfolder. Returns the ids in the ham one, to be released."""
    index, maildir = vault.index, vault.maildir
    # Before the listing, so that mail held meanwhile does not look lost. A shared index has copies.
    expected = set() if vault.settings.database else {id for (id,) in index.run("SELECT id FROM held")}
    found: dict[str, list[tuple[Shelf, str]]] = {}
    listing = maildir.listing()
    for start in range(0, len(listing), _FILES_A_TURN):
        for id, shelf, path in _indexed(vault, listing[start : start + _FILES_A_TURN]):
            found.setdefault(id, []).append((shelf, path))
    remove_purged(vault, {id: [path for _, path in found.pop(id)] for id in _purged(vault, list(found))})
    if missing := expected - found.keys():
        # A listing can miss a file that a mail client is renaming.
        missing -= {name for _, name, _ in maildir.listing()}
        with index.writing():
            index.remove(list(missing))
    to_release = []
    for id, states in _states(vault, list(found)).items():
        with suppress(NotHeld):  # It was purged just now.
            if _file_away(vault, id, states, found[id]):
                to_release.append(id)
    for draft in maildir.root.glob("tmp/*"):
        with suppress(FileNotFoundError):  # It was finished just now.
            if ID.fullmatch(draft.name) and draft.stat().st_mtime < time.time() - _DRAFT_LIFETIME:
                draft.unlink()
    return to_release


def remove_purged(vault: Vault, paths: dict[str, list[str]]) -> None:
    ids = list(paths)
    for start in range(0, len(ids), _FILES_A_TURN):
        batch = ids[start : start + _FILES_A_TURN]
        with vault.index.writing():
            for id in batch:
                for path in paths[id]:
                    Path(path).unlink(missing_ok=True)
            vault.index.remove(batch)
            vault.index.run_for("DELETE FROM held_purged WHERE id IN ({})", batch)


def _indexed(vault: Vault, files: list[tuple[Shelf, str, str]]) -> list[tuple[str, Shelf, str]]:
    """Each message's id, shelf and path, once the index has heard of it."""
    names = [name for _, name, _ in files if ID.fullmatch(name)]
    with vault.index.writing():
        known = {id for (id,) in vault.index.run_for("SELECT id FROM held WHERE id IN ({})", names)}
        known |= _purged(vault, names)
        ids = [
            name if name in known else vault.index_file(Path(path), _FIRST_STATE.get(shelf, State.HELD))
            for shelf, name, path in files
        ]
    return [(id, shelf, path) for id, (shelf, _, path) in zip(ids, files, strict=True) if id]


def _purged(vault: Vault, ids: list[str]) -> set[str]:
    return {id for (id,) in vault.index.run_for("SELECT id FROM held_purged WHERE id IN ({})", ids)}


def _states(vault: Vault, ids: list[str]) -> dict[str, set[State]]:
    states: dict[str, set[State]] = {}
    for id, state in vault.index.run_for("SELECT id, state FROM held_copies WHERE id IN ({})", ids):
        states.setdefault(id, set()).add(State(state))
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
