"""This module erases what is stored of one person, and leaves other people's mail and history whole."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from email.utils import getaddresses
from tempfile import TemporaryFile
from urllib.parse import unquote

from msgspec import msgpack
from msgspec.structs import replace

from spamicity.feedback.reports import drop_reports
from spamicity.mail.canonical import canonical, identity
from spamicity.mail.headers import Headers
from spamicity.people.leaver import Leaver
from spamicity.quarantine.links import revoke_links
from spamicity.quarantine.purge import delete
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.store import lesson_erasure, personal
from spamicity.store.bulk import vacuum
from spamicity.store.copies import read_copies
from spamicity.store.database import Database
from spamicity.store.held import REVIEWERS
from spamicity.store.history import History, Record, split_recipients
from spamicity.store.ledger import Ledger
from spamicity.store.lesson_erasure import BOOKMARKS, LESSONS, TOMBSTONES, WAITING
from spamicity.store.personal import COPIES, COPY_REVIEWERS, PERSONAL_TABLES, PersonalTable
from spamicity.store.profile_version import start_profile_generation
from spamicity.store.sample import MailSample
from spamicity.store.schema import AREAS
from spamicity.training.trainer import open_trainer
from spamicity.util import files

_CONTENTS_AT_ONCE = 100


class Erasure:
    """An erasure counts what is stored of a leaver, and deletes it unless it is a dry run.

    Each step can be repeated, so an erasure that was cut off is finished by running it again.
    """

    def __init__(self, quarantine: Quarantine, leaver: Leaver, is_dry_run: bool) -> None:
        self._quarantine, self._settings, self._index = quarantine, quarantine.settings, quarantine.index
        self._leaver, self._is_real = leaver, not is_dry_run
        self._mention = re.compile(rf"(?<![\w.+-]){re.escape(leaver.name)}(?![\w@-]|\.\w)", re.IGNORECASE)
        self.counts: Counter[str] = Counter()
        self.other_reporters: list[str] = []  # These lead to the person, but may have been somebody else's.

    def carry_out(self) -> None:
        leaver, index = self._leaver, self._index
        own = self._find_copies()
        copies = list(own)
        everyones = read_copies(index, list({id for id, _ in copies}))
        shared = {id for id, each in everyones.items() if any((id, c.recipient) not in own for c in each)}
        routes = {route.address for each in everyones.values() for copy in each for route in copy.routes}
        self.counts[COPIES.meaning] = len(copies)
        self.counts["held messages that nobody else has"] = len(everyones) - len(shared)
        if self._is_real:
            # A link of format 1 names an address, not a person.
            for name in {leaver.name, *leaver.own_addresses(routes)}:
                revoke_links(index, name)
            personal.remove_reviewers(index, leaver.own_names(COPY_REVIEWERS.names(index)))
        self.counts["waiting reports"] = drop_reports(self._settings, leaver.own_names, not self._is_real)
        # The lessons go before the held mail, by which some of them are found.
        self._erase_lessons(list(self._identities(everyones.keys() - shared)))
        if self._is_real:
            for id in shared:
                kept = [copy for copy in everyones[id] if (id, copy.recipient) not in own]
                self._trim_envelope(id, {route.address for copy in kept for route in copy.routes})
            delete(self._quarantine, copies)
        self._erase_history()
        self._erase_sample()
        for table in PERSONAL_TABLES:
            self._erase_rows(table)
        if self._is_real:
            start_profile_generation(self._index)
        for area in AREAS if self._is_real else ():
            if not self._settings.database:
                vacuum(self._settings, area)  # SQLite leaves copies behind when it moves a row between pages.
            with Database(self._settings, area) as database:
                database.engine.scrub()

    def _find_copies(self) -> set[tuple[str, str]]:
        """Return the id and recipient of each. The copy for a list, ann+list@, can have ann@'s name."""
        names = self._leaver.own_names(COPIES.names(self._index))
        messages = read_copies(self._index, personal.ids_held_for(self._index, names)).values()
        named = [copy for copies in messages for copy in copies if copy.recipient in names]
        own = self._leaver.own_addresses(route.address for copy in named for route in copy.routes)
        return {
            (copy.id, copy.recipient)
            for copy in named
            if copy.owner != REVIEWERS or all(route.address in own for route in copy.routes)
        }

    def _erase_rows(self, table: PersonalTable) -> None:
        with Database(self._settings, table.area) as database:
            names = self._leaver.own_names(table.names(database))
            self.counts[table.meaning] += table.count_rows(database, names)
            if self._is_real:
                with database.writing():
                    table.delete(database, names)

    def _identities(self, ids: set[str]) -> Iterator[bytes]:
        for id in ids:
            with suppress(NotHeld), self._quarantine.open(id) as (_, file):
                yield identity(canonical(file, self._settings.site))

    def _trim_envelope(self, id: str, addresses: set[str]) -> None:
        """Keep only these recipients in a message's file, or a reindex would bring the others back."""
        maildir = self._quarantine.maildir
        with suppress(NotHeld), TemporaryFile(dir=self._settings.state_dir) as trimmed:
            with self._quarantine.open(id) as (envelope, message):
                needed = [envelope.recipient(address) for address in addresses]
                kept = [each for each in envelope.recipients if each in needed]
                trimmed.write(replace(envelope, recipients=kept).as_header())
                shutil.copyfileobj(message, trimmed)
            if path := maildir.find(id):
                trimmed.seek(0)
                with files.write_durably(path, maildir.root / "tmp" / id) as file:
                    shutil.copyfileobj(trimmed, file)
            if self._settings.database:
                trimmed.seek(0)
                with self._index.writing():
                    personal.remove_content(self._index, id)
                    self._index.add_content(id, trimmed)

    def _erase_lessons(self, held_identities: list[bytes]) -> None:
        leaver = self._leaver
        with Ledger(self._settings) as ledger:
            names = {*LESSONS.names(ledger), *WAITING.names(ledger), *TOMBSTONES.names(ledger)}
            reporters = leaver.own_names(names)
            self.other_reporters = sorted(
                leaver.own_addresses(each for each in names - {*reporters} if "@" in each)
            )
            # What a postmaster gave to `train` under their login is the site's mail, not theirs.
            seqs = {seq for seq, source in lesson_erasure.entries_by(ledger, reporters) if source != "train"}
            seqs.update(seq for seq, _ in lesson_erasure.entries_by(ledger, [leaver.name]))
            seqs.update(lesson_erasure.entries_from_quarantine(ledger, held_identities))
            seqs.update(self._auto_learned(ledger))
            self.counts[WAITING.meaning] = WAITING.count_rows(ledger, reporters)
            folders = [each for each in BOOKMARKS.names(ledger) if self._mention.search(unquote(each))]
        self.counts[LESSONS.meaning], self.counts[BOOKMARKS.meaning] = len(seqs), len(folders)
        if self._is_real and (seqs or reporters or folders):
            with open_trainer(self._settings) as trainer:
                trainer.erase(list(seqs), reporters)
                BOOKMARKS.delete(trainer.ledger, folders)

    def _auto_learned(self, ledger: Ledger) -> list[int]:
        """Return the auto-learned entries that are addressed to them alone. Their held copies may be gone."""
        entries, addressees = lesson_erasure.auto_learned(ledger), {}
        for at in range(0, len(entries), _CONTENTS_AT_ONCE):
            seqs, identities = zip(*entries[at : at + _CONTENTS_AT_ONCE], strict=True)
            for seq, headers in zip(seqs, map(Headers, ledger.contents(identities)), strict=True):
                values = filter(None, map(headers.text, (b"to", b"cc")))
                addressees[seq] = {address for _, address in getaddresses(list(values))}
        own = self._leaver.own_addresses(set().union(*addressees.values()))
        return [seq for seq, addresses in addressees.items() if addresses and addresses <= own]

    def _erase_sample(self) -> None:
        with MailSample(self._settings) as sample:
            keys = sample.keys_of(self._leaver.own_names(sample.people()))
            self.counts["messages in the sample"] = len(keys)
            if self._is_real:
                sample.delete(keys)

    def _erase_history(self) -> None:
        with History(self._settings) as history:
            lists = {each: split_recipients(each) for each in history.recipient_lists()}
            own = self._leaver.own_addresses(set().union(*lists.values()))
            records = history.all_to([each for each in lists if not own.isdisjoint(lists[each])])
            senders = self._leaver.own_names(history.unscanned_senders())
            self.counts["verdicts"] = len(records)
            if self._is_real:
                shared = (self._without(own, each) for each in records if set(lists[each.recipients]) - own)
                history.replace(records, list(shared))
                history.remove_senders(senders)

    def _without(self, addresses: set[str], record: Record) -> Record:
        """Return a verdict for its other recipients. A clue may quote the To header."""
        others = [each for each in split_recipients(record.recipients) if each not in addresses]
        names = {self._leaver.name, *addresses}
        clues = [clue for clue in record.clues if not any(name in clue[0].lower() for name in names)]
        return replace(record, recipients=" ".join(others), packed_clues=msgpack.encode(clues))
