"""This module says whose name a login or an address is, for code that may run in any thread."""

import threading
from collections.abc import Iterable

from spamicity.mail.address import address_key
from spamicity.people.directory import Directory
from spamicity.people.resolution import Resolution
from spamicity.settings.schema import Settings

_lock = threading.Lock()
_directories: list[tuple[Settings, Directory]] = []  # One is kept, as its first use runs the MTA's programs.


def resolve_names(settings: Settings, names: Iterable[str]) -> dict[str, Resolution]:
    """Resolve logins and addresses. Call it outside database transactions."""
    keys = {name: address_key(name.strip()) for name in names}
    if not keys:
        return {}
    with _lock:
        if not _directories or _directories[0][0] is not settings:
            _directories[:] = [(settings, Directory(settings))]
        resolved = _directories[0][1].resolve_many(keys.values())
    return {name: resolved[key] for name, key in keys.items()}
