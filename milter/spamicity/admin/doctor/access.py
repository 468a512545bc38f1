"""Whether another user may use a file, going by its permission bits."""

import os
from pathlib import Path

from spamicity.util.users import account


def first_barrier(user: str, path: Path, wanted: int) -> Path | None:
    """The folder on the way, or `path` itself, that stops `user`. `wanted` is as for os.access."""
    if not (person := account(user)) or person.pw_uid == 0:
        return None
    groups = os.getgrouplist(user, person.pw_gid)
    path = path.resolve()
    for step, bits in [*((folder, os.X_OK) for folder in reversed(path.parents)), (path, wanted)]:
        facts = step.stat()
        shift = 6 if facts.st_uid == person.pw_uid else 3 if facts.st_gid in groups else 0
        if facts.st_mode >> shift & bits != bits:
            return step
    return None
