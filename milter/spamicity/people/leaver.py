"""This module says which stored names and addresses are those of one person, who may have left."""

from collections.abc import Iterable

from spamicity.mail.address import address_key, parse_address
from spamicity.people.names import resolve_names, shared_directory
from spamicity.people.resolution import Resolution
from spamicity.settings.schema import Settings
from spamicity.util.errors import SpamicityError


class Leaver:
    """A leaver is known by the name given. It is never resolved, as it may forward to somebody else now."""

    def __init__(self, text: str, settings: Settings) -> None:
        if not (address := parse_address(text.strip())):
            raise SpamicityError(f"{text!r} is no address; name the person's own mailbox")
        self.name, self._address = str(address), address
        self._settings, self._directory = settings, shared_directory(settings)
        self.resolution = self._resolve([self.name])[self.name]

    def own_names(self, names: Iterable[str]) -> list[str]:
        """Return the names that are theirs with or without an extension, and their login without a domain.

        Any other name that leads to them may be that of an earlier leaver, whose mail they now get.
        """
        alike = self._resolve(name for name in names if address_key(name).startswith(self._address.local))
        return [
            name
            for name, resolution in alike.items()
            if (self.name in resolution.path[:2] and self._is_theirs(name, resolution))
            or self._is_login(name)
        ]

    def own_addresses(self, addresses: Iterable[str]) -> set[str]:
        """Return the addresses whose mail all goes to them, or through their mailbox's name."""
        resolved = self._resolve(addresses)
        return {each for each, resolution in resolved.items() if self._is_theirs(each, resolution)}

    def _is_login(self, name: str) -> bool:
        if address_key(name) != self._address.local:
            return False
        found = resolve_names(self._settings, [name])[name]
        is_gone = not found.people and self._address.domain in self._directory.own_domains
        return self.name in found.path or is_gone

    def _is_theirs(self, address: str, resolution: Resolution) -> bool:
        if address_key(address) == self.name:
            return True
        # The tables can give an address with an extension, such as ann+sales@, to other people or to a list.
        return self.name in resolution.path and resolution.people == self.resolution.people

    def _resolve(self, addresses: Iterable[str]) -> dict[str, Resolution]:
        keys = {each: address_key(each) for each in addresses}
        resolved = self._directory.resolve_many(keys.values())
        if unknown := next((each for each in resolved.values() if each.is_temporary), None):
            raise SpamicityError(f"it is not known which addresses are {self.name}'s: {unknown.problem}")
        return {each: resolved[key] for each, key in keys.items()}
