"""This module finds past verdicts by whatever a postmaster knows of a message."""

from collections.abc import Iterable

from spamicity.mail.address import address_key
from spamicity.people.names import shared_directory
from spamicity.quarantine.envelope import ID
from spamicity.settings.schema import Settings
from spamicity.store.database import exists
from spamicity.store.held import HeldIndex
from spamicity.store.history import History, Record, split_recipients
from spamicity.store.schema import HELD

_LISTS_PER_QUERY = 10_000


class VerdictSearch:
    """A search returns at most `limit` verdicts, newest first."""

    def __init__(self, settings: Settings, history: History, limit: int) -> None:
        self._settings, self._history, self._limit = settings, history, limit
        self._directory = shared_directory(settings)

    def by_anything(self, text: str) -> list[Record]:
        """Take a held id, a queue id, a Message-ID, or the address of a sender or a recipient."""
        find, limit = self._history.find, self._limit
        if ID.fullmatch(text.lower()):
            return self._by_held_id(text.lower())
        if found := find(limit, queue_id=text) or find(limit, message_id=text):
            return found
        if "@" not in text:
            return []
        address = text.strip("<>")
        return self._newest([*self.by_envelope(address, None), *self.by_envelope(None, address)])

    def by_envelope(self, sender: str | None, recipient: str | None) -> list[Record]:
        """`recipient` stands for every address whose mail reaches that person."""
        if recipient is None:
            return self._history.find(self._limit, sender=sender)
        name = self._directory.name_of(recipient)
        found: list[Record] = []
        is_theirs: dict[str, bool] = {}
        for first_id, last_id in self._history.periods():
            lists = self._history.recipient_lists(first_id, last_id)
            is_theirs |= self._reach(name, [each for each in lists if each not in is_theirs])
            theirs = [each for each in lists if is_theirs[each]]
            for at in range(0, len(theirs), _LISTS_PER_QUERY):
                found += self._history.find(
                    self._limit,
                    sender=sender,
                    recipient_lists=theirs[at : at + _LISTS_PER_QUERY],
                    first_id=first_id,
                    last_id=last_id,
                )
            if len(found) >= self._limit:
                break
        return self._newest(found)

    def _reach(self, name: str, lists: list[str]) -> dict[str, bool]:
        """Say of each list of recipients whether its mail reaches the person."""
        addresses = {recipients: split_recipients(recipients) for recipients in lists}
        keys = {each: address_key(each) for each in set().union(*addresses.values())}
        resolved = self._directory.resolve_many(keys.values())
        theirs = {each for each, key in keys.items() if name in (resolved[key].name, *resolved[key].people)}
        return {recipients: not theirs.isdisjoint(each) for recipients, each in addresses.items()}

    def _by_held_id(self, id: str) -> list[Record]:
        if (found := self._history.find(self._limit, held_id=id)) or not exists(self._settings, HELD):
            return found
        # A verdict of format 1 has no held id, but the quarantine knows its queue id.
        with HeldIndex(self._settings) as index:
            messages = index.get_many([id])
        return [
            record
            for message in messages
            for record in self._history.find(self._limit, queue_id=message.queue_id, action="quarantine")
            if not record.held_id and record.sender == message.sender
        ]

    def _newest(self, records: Iterable[Record]) -> list[Record]:
        return sorted(set(records), key=lambda record: -record.id)[: self._limit]
