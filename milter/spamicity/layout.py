"""A standard installation's user and places. The systemd units and the cron file assume the same."""

import pwd
from pathlib import Path

from spamicity.settings.schema import Settings

SERVICE_USER = "spamicity"
STATE_DIR = Settings().state_dir
ADD_USER = f"useradd --system --home-dir {STATE_DIR} --shell /usr/sbin/nologin {SERVICE_USER}"
DATA = Path(__file__).with_name("data")  # The checkout's config/, fixtures/ and systemd/.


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
