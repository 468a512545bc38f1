"""These checks look at this host: the settings file, the state folder, its disk and the installed code."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from spamicity.admin.doctor.findings import CheckContext, Finding, critical, fine, warning
from spamicity.admin.layout import ADD_USER, SERVICE_USER, STATE_DIR
from spamicity.admin.status import UNCOMPILED
from spamicity.tokenizer.tokenset import COMPILED
from spamicity.util.users import account, user_name

_MIB = 1 << 20
_MIN_BYTES, _LOW_BYTES = 100 * _MIB, 1024 * _MIB
_MIN_FILES = 1000
_PASSWORD = re.compile(r"://[^/@]*:[^/@]*@|[?&]password=")


def settings_file(context: CheckContext) -> Iterator[Finding]:
    path, settings = context.config, context.settings
    if not path.exists():
        yield warning(f"there is no {path}, so the defaults apply", "spamicity init")
        return
    name, mode = shlex.quote(str(path)), path.stat().st_mode
    user = user_name(settings.state_dir.stat().st_uid) if os.path.isdir(settings.state_dir) else None
    if user and (unusable := find_unusable(user, path, os.R_OK)):
        yield critical(f"{user} cannot read {path}", f"chmod o+rX {shlex.quote(str(unusable))}")
    elif mode & 0o002:
        yield critical(f"every user can change {path}", f"chmod o-w {name}")
    elif mode & 0o004 and _PASSWORD.search(settings.database or ""):
        yield warning(
            f"every user can read the database's password in {path}",
            f"chgrp {user or SERVICE_USER} {name} && chmod 640 {name}",
        )
    elif not (settings.milter.listen or settings.spamd.listen):
        yield warning("milter.listen and spamd.listen are both off", "set one of them")
    else:
        yield fine(f"{path} is valid" + ("; shadow mode is on" if settings.shadow else ""))


def ownership(context: CheckContext) -> Iterator[Finding]:
    folder = context.settings.state_dir
    if not folder.is_dir():
        yield critical(f"there is no state folder {folder}", "spamicity init")
        return
    name, info = shlex.quote(str(folder)), folder.stat()
    owner = user_name(info.st_uid)
    if os.geteuid() not in (0, info.st_uid):
        yield critical(f"{folder} belongs to {owner}", f"run `doctor` as {owner} or root")
    elif folder == STATE_DIR and owner == "root":
        yield warning(
            f"{folder} belongs to root, but the service runs as {SERVICE_USER}",
            *([] if account(SERVICE_USER) else [ADD_USER]),
            f"chown -R {SERVICE_USER}: {name}",
        )
    elif foreign := next(_find_foreign_files(folder, info.st_uid), None):
        yield critical(
            f"{foreign} is not {owner}'s to change", f"chown -R {owner}: {name} && chmod -R u+rwX {name}"
        )
    elif unusable := find_unusable(owner, folder, os.R_OK | os.W_OK | os.X_OK):
        yield critical(f"{owner} cannot use {unusable}", f"chmod u+rwx,o+x {shlex.quote(str(unusable))}")
    elif info.st_mode & 0o006:
        yield warning(f"{folder} holds private mail, but is open to every user", f"chmod 700 {name}")
    else:
        yield fine(f"{folder} and all in it belong to {owner}")


def _find_foreign_files(folder: Path, owner: int) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        if "lost+found" in folders:
            folders.remove("lost+found")
        for name in folders + files:
            try:
                info = os.lstat(path := os.path.join(parent, name))
            except FileNotFoundError:  # The daemon has just moved it.
                continue
            if info.st_uid != owner or info.st_mode & 0o600 != 0o600:
                yield path


def disk_space(context: CheckContext) -> Iterator[Finding]:
    folder = context.settings.state_dir
    disk = os.statvfs(next(each for each in (folder, *folder.parents) if os.path.exists(each)))
    free = disk.f_bavail * disk.f_frsize
    text = f"{free // _MIB:,} MiB are free for {folder}"
    fix = "make room, or delete old held mail: spamicity quarantine purge --days 7"
    if disk.f_files and disk.f_favail < _MIN_FILES:  # Some file systems count none.
        yield critical(f"only {disk.f_favail} more files fit in {folder}", fix)
    elif free < _MIN_BYTES:
        yield critical(f"only {text}; on a full disk nothing is held or learned", fix)
    elif free < _LOW_BYTES:
        yield warning(f"only {text}", fix)
    else:
        yield fine(text)


def compiled_code(context: CheckContext) -> Iterator[Finding]:
    if COMPILED:
        yield fine("the hot loops are compiled")
    else:
        problem, _, fix = UNCOMPILED.partition(": ")
        yield warning(f"the code is {problem}", fix)


def find_unusable(user: str, path: Path, wanted: int) -> Path | None:
    """Return `path` or the folder above it whose mode stops `user`. `wanted` is as for os.access."""
    if not (entry := account(user)) or entry.pw_uid == 0:
        return None
    groups = os.getgrouplist(user, entry.pw_gid)
    path = path.resolve()
    for step, bits in [*((folder, os.X_OK) for folder in reversed(path.parents)), (path, wanted)]:
        info = step.stat()
        shift = 6 if info.st_uid == entry.pw_uid else 3 if info.st_gid in groups else 0
        if info.st_mode >> shift & bits != bits:
            return step
    return None
