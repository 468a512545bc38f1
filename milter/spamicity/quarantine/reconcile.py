"""This module makes the index and the Maildir agree after a crash, a lost index or a move by hand."""

import time
from contextlib import suppress
from pathlib import Path

from spamicity.quarantine.envelope import ID
from spamicity.quarantine.maildir import Subfolder
from spamicity.quarantine.purge import remove_purged_files
from spamicity.quarantine.quarantine import FILES_PER_TRANSACTION, NotHeld, Quarantine, subfolder_of
from spamicity.store.held import CopyState

FOLDER_REVIEWER = "quarantine folder"  # This stands as the reviewer of mail moved in a mail client.

_MAX_DRAFT_SECONDS = 36 * 3600  # maildir(5) lets a reader delete files in tmp after this time.

_Found = dict[str, list[tuple[Subfolder, str]]]  # This has the subfolder and path of each file, by id.


def reconcile(quarantine: Quarantine) -> list[str]:
    """Confirm what was moved to the spam subfolder, and return the ids in the ham one, to be released."""
    index, maildir = quarantine.index, quarantine.maildir
    # The index is read before the files are listed, so that mail held meanwhile does not look lost.
    # A shared database has each message's bytes, so a missing file means nothing there.
    expected = set() if quarantine.settings.database else index.ids()
    found: _Found = {}
    listing = maildir.list_files()
    for start in range(0, len(listing), FILES_PER_TRANSACTION):
        _index_files(quarantine, listing[start : start + FILES_PER_TRANSACTION], found)
    purged = index.purged_among(list(found))
    remove_purged_files(quarantine, {id: [path for _, path in found.pop(id)] for id in purged})
    if missing := expected - found.keys():
        # A listing can miss a file that a mail client is renaming.
        missing -= {name for _, name, _ in maildir.list_files()}
        with index.writing():
            index.remove(list(missing))
    quarantine.resolve_copies()
    to_release = []
    for id, states in index.states(list(found)).items():
        with suppress(NotHeld):  # It was purged just now.
            if _refile(quarantine, id, states, found[id]):
                to_release.append(id)
    for draft in maildir.root.glob("tmp/*"):
        with suppress(FileNotFoundError):  # It was finished just now.
            if ID.fullmatch(draft.name) and draft.stat().st_mtime < time.time() - _MAX_DRAFT_SECONDS:
                draft.unlink()
    return to_release


def _index_files(quarantine: Quarantine, files: list[tuple[Subfolder, str, str]], found: _Found) -> None:
    """Index the files that the index lacks, and add each held message among them to `found`."""
    names = [name for _, name, _ in files if ID.fullmatch(name)]
    with quarantine.index.writing():
        known = quarantine.index.states(names).keys() | quarantine.index.purged_among(names)
        for subfolder, name, path in files:
            state = CopyState.RELEASED if subfolder is Subfolder.RELEASED else CopyState.HELD
            if id := name if name in known else quarantine.index_file(Path(path), state):
                found.setdefault(id, []).append((subfolder, path))


def _refile(
    quarantine: Quarantine, id: str, states: set[CopyState], files: list[tuple[Subfolder, str]]
) -> bool:
    """Move a message's files to where they belong. Return whether it awaits release in the ham subfolder."""
    if len(files) == 1 and files[0][0] is subfolder_of(states) and id in files[0][1]:
        return False
    subfolders = {subfolder for subfolder, _ in files}
    is_ham = Subfolder.HAM in subfolders and states != {CopyState.RELEASED}
    if Subfolder.SPAM in subfolders and not is_ham:
        with quarantine.index.writing():
            for recipient in quarantine.message(id).recipients(CopyState.HELD):
                quarantine.index.review(id, recipient, CopyState.CONFIRMED, FOLDER_REVIEWER)
    subfolder = Subfolder.HAM if is_ham else subfolder_of(set(quarantine.message(id).copies.values()))
    quarantine.maildir.move([Path(path) for _, path in files], id, subfolder)
    return is_ham
