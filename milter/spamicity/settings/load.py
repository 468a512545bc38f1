"""This module finds, parses and validates the settings file."""

import os
from functools import partial
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import msgspec
import yaml

from spamicity.settings.schema import Settings
from spamicity.settings.values import SocketAddress, Subnet
from spamicity.util.errors import SpamicityError

DEFAULT_PATH = Path("/etc/spamicity/spamicity.yaml")
MAX_FILE_SIZE = 16 * 1024 * 1024

_CASE_INSENSITIVE_VALUES = frozenset(("kind", "method", "format", "tls"))
_EXAMPLES: dict[type, str] = {
    Path: "/var/lib/spamicity",
    SocketAddress: "inet:127.0.0.1:7830",
    Subnet: "192.0.2.0/24",
}


def settings_path(given: Path | None) -> Path:
    return given or Path(os.environ.get("SPAMICITY_CONFIG") or DEFAULT_PATH)


def load_settings(given: Path | None = None) -> Settings:
    """Read the settings. If no file was named and the default one is missing, return the defaults."""
    path = settings_path(given)
    if given is None and path == DEFAULT_PATH and not os.path.lexists(path):
        return Settings()
    with path.open("rb") as file:
        raw = file.read(MAX_FILE_SIZE + 1)
    if len(raw) > MAX_FILE_SIZE:
        raise SpamicityError(f"{path}: a settings file may have at most {MAX_FILE_SIZE >> 20} MiB")
    document = _parse_yaml(raw, path)
    try:
        return msgspec.convert(document, Settings, strict=False, dec_hook=partial(_from_text, path))
    except msgspec.ValidationError as error:
        from spamicity.settings.errors import explain_error

        raise SpamicityError(f"{path}: {explain_error(str(error), document)}") from None


def _from_text(settings_file: Path, kind: type, value: Any) -> Any:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected text such as {_EXAMPLES.get(kind, 'a name')}, got {brief(value)}")
    if kind is Path:
        # Cron and systemd start us in other folders than a shell does.
        return settings_file.absolute().parent / os.path.expanduser(value)
    return kind(value.strip())


class _Loader(yaml.SafeLoader):
    """A YAML loader that ignores the case of keys, skips blank values and refuses duplicate keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys: set[str] = set()
        for key, _ in node.value:
            if str(key.value).lower() in keys:
                raise yaml.MarkedYAMLError(
                    problem=f"`{key.value}` is set twice; keep one", problem_mark=key.start_mark
                )
            keys.add(str(key.value).lower())
        # Only a written `null` turns something off: "spamd:" with its lines commented out sets nothing.
        node.value = [(key, value) for key, value in node.value if not _is_blank(value)]
        mapping = {str(key).lower(): value for key, value in super().construct_mapping(node, deep).items()}
        return mapping | {key: str(mapping[key]).lower() for key in _CASE_INSENSITIVE_VALUES & mapping.keys()}


def _is_blank(node: yaml.Node) -> bool:
    return node.tag.endswith(":null") and node.value == ""


def _likely_fix(error: yaml.MarkedYAMLError) -> str:
    if "; " in str(error.problem):
        return ""
    if "'\\t'" in str(error.problem):
        return "; indent with spaces"
    return "; near it, check the indentation and the plain space after each colon, and quote odd values"


def _parse_yaml(raw: bytes, path: Path) -> Any:
    try:
        document = yaml.load(raw, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise SpamicityError(f"{path}: {line}{error.problem}{_likely_fix(error)}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SpamicityError(f"{path}: not YAML in UTF-8: {str(error).splitlines()[0]}") from None
    if document is not None and not isinstance(document, dict):
        raise SpamicityError(f"{path}: expected lines of `key: value`, with a space after each colon")
    return document or {}
