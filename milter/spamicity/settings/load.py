"""Reading the settings file."""

import os
from functools import partial
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import msgspec

from spamicity.settings.schema import Settings
from spamicity.settings.values import SocketAddress, Subnet
from spamicity.util.errors import SpamicityError

DEFAULT_PATH = Path("/etc/spamicity/spamicity.yaml")
SIZE_LIMIT = 16 * 1024 * 1024

_EXAMPLES: dict[type, str] = {
    Path: "/var/lib/spamicity",
    SocketAddress: "inet:127.0.0.1:7830",
    Subnet: "192.0.2.0/24",
}


def settings_path(given: Path | None) -> Path:
    return given or Path(os.environ.get("SPAMICITY_CONFIG") or DEFAULT_PATH)


def load_settings(given: Path | None = None) -> Settings:
    """The defaults, if no file was named and none is at the default place."""
    path = settings_path(given)
    if given is None and path == DEFAULT_PATH and not os.path.lexists(path):
        return Settings()
    from spamicity.settings.document import parse_document

    with path.open("rb") as file:
        raw = file.read(SIZE_LIMIT + 1)
    if len(raw) > SIZE_LIMIT:
        raise SpamicityError(f"{path}: a settings file may have at most {SIZE_LIMIT >> 20} MiB")
    document = parse_document(raw, path)
    try:
        return msgspec.convert(document, Settings, strict=False, dec_hook=partial(_from_text, path))
    except msgspec.ValidationError as error:
        from spamicity.settings.advice import advice

        raise SpamicityError(f"{path}: {advice(str(error), document)}") from None


def _from_text(settings_file: Path, kind: type, value: Any) -> Any:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected text such as {_EXAMPLES.get(kind, 'a name')}, got {brief(value)}")
    if kind is Path:
        # Cron and systemd start us in other folders than a shell does.
        return settings_file.absolute().parent / os.path.expanduser(value)
    return kind(value.strip())
