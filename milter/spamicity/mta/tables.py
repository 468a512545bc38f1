"""This module reads Postfix's lookup tables, as far as their source files allow."""

import re
from pathlib import Path

# Braces may nest, as in inline:{ {a = b, c}, {d = e} }.
LIST_ITEM = re.compile(r"(?:[^\s,{]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})+")

_KEYED_TYPES = ("hash", "btree", "lmdb", "cdb", "dbm", "texthash", "cidr")
_PATTERN_TYPES = ("regexp", "pcre")
_KEY = re.compile(r"^[^\s#]\S*", re.MULTILINE)
# access(5): an action follows a key or a /pattern/, or the equals sign in an inline table.
_ROUTING_ACTION = re.compile(
    r"(?:^[^\s#]\S*\s+|^[!/].*/\w*\s+|^inline:.*=\s*|^static:\{?\s*)(REDIRECT|HOLD|FILTER|BCC)(?![^\s,}])",
    re.MULTILINE | re.IGNORECASE,
)


def source_file(table: str) -> Path | None:
    kind, _, name = table.removeprefix("proxy:").partition(":")
    if table.startswith("/"):
        return Path(table)
    return Path(name) if kind in _KEYED_TYPES + _PATTERN_TYPES and name.startswith("/") else None


def keys_of(item: str) -> list[str] | None:
    """Return what one item of a list such as `mynetworks` names, or None if we cannot list that."""
    kind, colon, name = item.removeprefix("proxy:").partition(":")
    if item.startswith("/"):
        return None if (text := _read_source(item)) is None else LIST_ITEM.findall(re.sub("#.*", "", text))
    if not (colon and kind.isalnum()):
        return [item]
    if kind == "inline":
        return re.findall(r"([^\s,{=]+)\s*=", name)
    return _KEY.findall(text) if kind in _KEYED_TYPES and (text := _read_source(item)) is not None else None


def routing_action(table: str) -> str | None:
    """Return an action of the access table that changes where mail goes, if we can see one."""
    found = _ROUTING_ACTION.search(_read_source(table) or (table if ":" in table else ""))
    return found[1].upper() if found else None


def _read_source(table: str) -> str | None:
    try:
        return path.read_text(errors="replace") if (path := source_file(table)) else None
    except OSError:
        return None
