"""Making the index and the folder agree, after a crash, a lost index, or the postmaster's own filing."""

import time
from contextlib import suppress
from pathlib import Path

from spamicity.quarantine.envelope import ID
from spamicity.quarantine.maildir import Subfolder
from spamicity.quarantine.quarantine import NotHeld, Quarantine, subfolder_of
from spamicity.store.held import CopyState

FOLDER_REVIEWER = "quarantine folder"  # The reviewer of mail that was moved in a mail client.

_FIRST_STATE = {Subfolder.RELEASED: CopyState.RELEASED}
_DRAFT_LIFETIME = 36 * 3600  # As maildir(5) says.
_FILES_A_TURN = 500  # Every host's releases wait while we have the turn.


def reconcile(quarantine: Quarantine) -> list[str]:
    """Confirms what was moved to the spam subfolder. Returns the ids in the ham one, to be released."""
    index, maildir = quarantine.index, quarantine.maildir
    # Before the listing, so that mail held meanwhile does not look lost. A shared index has copies.
    expected = set() if quarantine.settings.database else index.ids()
    found: dict[str, list[tuple[Subfolder, str]]] = {}
    listing = maildir.listing()
    for start in range(0, len(listing), _FILES_A_TURN):
        for id, subfolder, path in _indexed(quarantine, listing[start : start + _FILES_A_TURN]):
            found.setdefault(id, []).append((subfolder, path))
    remove_purged(
        quarantine, {id: [path for _, path in found.pop(id)] for id in index.purged_among(list(found))}
    )
    if missing := expected - found.keys():
        # A listing can miss a file that a mail client is renaming.
        missing -= {name for _, name, _ in maildir.listing()}
        with index.writing():
            index.remove(list(missing))
    to_release = []
    for id, states in index.states(list(found)).items():
        with suppress(NotHeld):  # It was purged just now.
            if _file_away(quarantine, id, states, found[id]):
                to_release.append(id)
    for draft in maildir.root.glob("tmp/*"):
        with suppress(FileNotFoundError):  # It was finished just now.
            if ID.fullmatch(draft.name) and draft.stat().st_mtime < time.time() - _DRAFT_LIFETIME:
                draft.unlink()
    return to_release


def remove_purged(quarantine: Quarantine, paths: dict[str, list[str]]) -> None:
    ids = list(paths)
    for start in range(0, len(ids), _FILES_A_TURN):
        batch = ids[start : start + _FILES_A_TURN]
        with quarantine.index.writing():
            for id in batch:
                for path in paths[id]:
                    Path(path).unlink(missing_ok=True)
            quarantine.index.finish_purge(batch)


def _indexed(
    quarantine: Quarantine, files: list[tuple[Subfolder, str, str]]
) -> list[tuple[str, Subfolder, str]]:
    """Each message's id, shelf and path, once the index has heard of it."""
    names = [name for _, name, _ in files if ID.fullmatch(name)]
    with quarantine.index.writing():
        known = quarantine.index.states(names).keys() | quarantine.index.purged_among(names)
        ids = [
            name
            if name in known
            else quarantine.index_file(Path(path), _FIRST_STATE.get(subfolder, CopyState.HELD))
            for subfolder, name, path in files
        ]
    return [(id, subfolder, path) for id, (subfolder, _, path) in zip(ids, files, strict=True) if id]


def _file_away(
    quarantine: Quarantine, id: str, states: set[CopyState], places: list[tuple[Subfolder, str]]
) -> bool:
    """Put the file where its state says. True if it waits in the ham subfolder to be released."""
    if len(places) == 1 and places[0][0] is subfolder_of(states) and id in places[0][1]:
        return False
    subfolders = {subfolder for subfolder, _ in places}
    wanted = Subfolder.HAM in subfolders and states != {CopyState.RELEASED}
    if Subfolder.SPAM in subfolders and not wanted:
        with quarantine.index.writing():
            for recipient in quarantine.message(id).recipients(CopyState.HELD):
                quarantine.index.review(id, recipient, CopyState.CONFIRMED, FOLDER_REVIEWER)
    subfolder = Subfolder.HAM if wanted else subfolder_of(set(quarantine.message(id).copies.values()))
    quarantine.maildir.move([Path(path) for _, path in places], id, subfolder)
    return wanted
