"""This module looks up the system's users, and gives up root and capabilities for good."""

import os
import pwd
import struct
from pathlib import Path

from spamicity.util import files
from spamicity.util.errors import SpamicityError

# These are from <linux/prctl.h> and <linux/capability.h>. Python has no wrapper for either call.
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
_NO_CAPABILITIES = bytes(24)  # The effective, permitted and inheritable sets, of 64 bits each.


def account(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def drop_privileges(state_dir: Path) -> None:
    """Root becomes the state folder's owner, and every user loses all capabilities.

    Call it before any thread starts, as each thread has capabilities of its own.
    """
    import ctypes  # It is slow to import, and every command needs this module's look-ups.

    if os.geteuid() == 0 and (owner := files.make_folder(state_dir).stat()).st_uid:
        _become(owner.st_uid, owner.st_gid)
    libc = ctypes.CDLL(None, use_errno=True)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    current = ctypes.create_string_buffer(len(_NO_CAPABILITIES))
    if (
        libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        or libc.capget(header, current)
        # A sandbox that grants no capability may well forbid this call.
        or (current.raw != _NO_CAPABILITIES and libc.capset(header, _NO_CAPABILITIES))
    ):
        raise SpamicityError(
            f"cannot give up its privileges ({os.strerror(ctypes.get_errno())}); under systemd, "
            "install this release's spamicity-retrain.service, which allows the capset call"
        )


def switch_user(uid: int, folder_gid: int) -> None:
    """Take on that user's ids and groups for good. Only root can."""
    try:
        user = pwd.getpwuid(uid)
        gid, groups, home = user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid), user.pw_dir
    except KeyError:  # In a container, a user often has a number and no account.
        gid, groups, home = folder_gid, [], "/"
    os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    os.environ["HOME"] = home  # PostgreSQL's client looks there for passwords and certificates.


def _become(uid: int, folder_gid: int) -> None:
    switch_user(uid, folder_gid)
    if hidden := [path for path in (os.__file__, __file__) if not os.access(path, os.R_OK)]:
        raise SpamicityError(
            f"{user_name(uid)} owns the state folder, but cannot read {hidden[0]}; "
            "install Python and Spamicity where that user can"
        )
