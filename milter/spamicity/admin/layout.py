"""These are a standard installation's user and paths, which the systemd units and the cron file assume."""

from pathlib import Path

SERVICE_USER = "spamicity"
STATE_DIR = Path("/var/lib/spamicity")
ADD_USER = f"useradd --system --home-dir {STATE_DIR} --shell /usr/sbin/nologin {SERVICE_USER}"
WEB_LISTEN, WEB_ROOT = "inet:127.0.0.1:7832", "/quarantine"  # The nginx snippet assumes these.
DATA = Path(__file__).parents[1] / "data"  # The checkout's config/, fixtures/ and systemd/.
