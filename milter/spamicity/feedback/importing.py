"""This module learns the sample that `import` chose, and notes the correspondents in its sent mail."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from email.utils import getaddresses

from spamicity.classifier.lessons import Trust
from spamicity.filtering.correspondents import hashes_of_sent, is_automatic
from spamicity.mail.canonical import identity
from spamicity.mailboxes.content import EmptyMessage, read_canonical
from spamicity.mailboxes.marks import fields_of
from spamicity.mailboxes.roles import Role
from spamicity.mailboxes.sources import Source
from spamicity.mailboxes.survey import SurveyedFolder
from spamicity.mailboxes.unpacking import HEAD_BYTES
from spamicity.people.names import resolve_names
from spamicity.settings.schema import Settings
from spamicity.store.correspondents import Correspondents
from spamicity.store.held import HeldIndex
from spamicity.store.ledger import Ledger
from spamicity.training.trainer import LabelledMessage, Outcome, open_trainer, reporter_key
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.progress import progress


class Importer:
    """An importer reads the samples of these folders. It adds what it cannot read to `problems`."""

    def __init__(self, settings: Settings, folders: Sequence[SurveyedFolder], problems: list[str]) -> None:
        self._settings, self._folders, self._problems = settings, folders, problems
        self._people = resolve_names(settings, {folder.person for folder in folders})

    def learn(self) -> tuple[Counter[Outcome], int]:
        """Learn the ham and the spam as one batch. Return the outcomes, and the batch's number."""
        left_out: Counter[Outcome] = Counter()
        with open_trainer(self._settings) as trainer:
            outcomes = trainer.learn(self._new_messages(trainer.ledger, left_out), explicit=True)
        return outcomes + left_out, trainer.batch

    def note_correspondents(self) -> int:
        """Store the hashes of the sent mail, and return how many messages gave any."""
        with Ledger(self._settings) as ledger:
            key = ledger.state().key
        count, now = 0, time.time()
        times: dict[str, dict[int, float]] = {}
        for folder, sent_at, source in self._read(Role.SENT):
            try:
                with source.open() as file:
                    headers = fields_of(file.read(HEAD_BYTES))
            except (SpamicityError, OSError) as error:
                self._complain(folder, f"{source.name}: {describe(error)}")
                continue
            fields = (headers.value(name).decode(errors="replace") for name in (b"to", b"cc", b"bcc"))
            recipients = [address.encode() for field in fields for _, address in getaddresses([field])]
            if not is_automatic(headers) and (hashes := hashes_of_sent(key, headers, recipients)):
                count += 1
                own = times.setdefault(self._people[folder.person].name, {})
                own.update({hash: max(own.get(hash, 0), min(sent_at, now)) for hash in hashes})
        with HeldIndex(self._settings) as index:
            correspondents = Correspondents(index)
            for person, own in times.items():
                known = {hash: at for _, hash, at in correspondents.of(person)}
                correspondents.add((person, h, at, "") for h, at in own.items() if at > known.get(h, 0))
        return count

    def _new_messages(self, ledger: Ledger, left_out: Counter[Outcome]) -> Iterator[LabelledMessage]:
        """Spam comes first, since a copy of it may still lie in somebody's inbox."""
        seen = set()
        for folder, _, source in self._read(Role.SPAM, Role.HAM):
            content = read_canonical(source, self._settings.site)
            if isinstance(content, SpamicityError):
                if not isinstance(content, EmptyMessage):
                    self._complain(folder, str(content))
                continue
            key, is_spam = identity(content), folder.role is Role.SPAM
            corrections = [each for each in ledger.entries_of([key]) if each.trust > Trust.FILED]
            if key in seen:
                left_out[Outcome.KNOWN] += 1
            elif (key, "") in ledger.tombstones([key]) or any(e.is_spam != is_spam for e in corrections):
                left_out[Outcome.REFUSED] += 1
            else:
                reporter = reporter_key(self._people[folder.person].name)
                yield LabelledMessage(content, is_spam, Trust.FILED, "import", reporter, key)
            seen.add(key)

    def _read(self, *roles: Role) -> Iterator[tuple[SurveyedFolder, float, Source]]:
        folders = [each for role in roles for each in self._folders if each.role is role and each.sample]
        total = sum(len(folder.sample) for folder in folders)
        return iter(progress((each for folder in folders for each in self._fetch(folder)), total, "reading"))

    def _fetch(self, folder: SurveyedFolder) -> Iterator[tuple[SurveyedFolder, float, Source]]:
        try:
            sources = folder.fetch([where for _, where in folder.sample])
            for (at, _), source in zip(folder.sample, sources, strict=True):
                yield folder, at, source
        except (SpamicityError, OSError) as error:
            self._complain(folder, describe(error))

    def _complain(self, folder: SurveyedFolder, problem: str) -> None:
        self._problems.append(f"{folder.person}, {folder.name}: {problem}")
