"""This module says whose name a login or an address is, by the directory that a process's threads share."""

from collections.abc import Iterable

from spamicity.mail.address import address_key
from spamicity.people.directory import Directory
from spamicity.people.resolution import CATCH_ALL_NAME, Resolution
from spamicity.settings.schema import Settings

_shared: tuple[Settings, Directory] | None = None


def shared_directory(settings: Settings) -> Directory:
    """Return this process's directory. It is kept, because a new one must run the MTA's programs."""
    global _shared
    if not (shared := _shared) or shared[0] is not settings:
        shared = _shared = settings, Directory(settings)
    return shared[1]


def resolve_names(settings: Settings, names: Iterable[str]) -> dict[str, Resolution]:
    """Resolve logins and addresses. Call it outside database transactions.

    While a table cannot be read, an address's name is itself without the extension, so learning goes on.
    """
    keys = {name: address_key(name.strip()) for name in names}
    if not keys:
        return {}
    directory = shared_directory(settings)
    found = directory.resolve_many(keys.values())
    logins = [key for key in found if "@" not in key]
    for login in logins:
        if any(step.startswith(f"{CATCH_ALL_NAME}@") for step in found[login].path):
            found[login] = Resolution(
                login, path=(login,)
            )  # A catch-all takes any name, so it proves nothing.
    # A virtual user may log in without their domain. Only a mailbox of that very name is taken for theirs.
    for domain in reversed(directory.own_domains if logins else []):
        for address, guess in directory.resolve_many(f"{login}@{domain}" for login in logins).items():
            if guess.people == (address,):
                found[address.partition("@")[0]] = guess
    return {name: found[key] for name, key in keys.items()}
