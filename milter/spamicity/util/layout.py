"""A standard installation's user and places. The systemd units and the cron file assume the same."""

import pwd
from pathlib import Path

SERVICE_USER = "spamicity"
STATE_DIR = Path("/var/lib/spamicity")
ADD_USER = f"useradd --system --home-dir {STATE_DIR} --shell /usr/sbin/nologin {SERVICE_USER}"
DATA = Path(__file__).parents[1] / "data"  # The checkout's config/, fixtures/ and systemd/.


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
