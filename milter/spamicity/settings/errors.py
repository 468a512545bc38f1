"""This module rewrites msgspec's validation errors to name the key at fault and the likely fix."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from msgspec import ValidationError, convert, inspect

from spamicity.settings.schema import Settings

_PLAIN_WORDS = {
    "`object`": "a section of keys",
    "`object | null`": "a section of keys or null",
    "`array`": "a list, such as [a, b]",
    "`str`": "text",
    "`str | null`": "text (quote it if it starts with a bracket)",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
}
_REMOVED_KEYS = {
    "reports.disputed_per_month": "a trial guards the model instead (see `spamicity lessons`)",
}


def explain_error(error: str, document: Any) -> str:
    problem, _, location = error.partition(" - at `$")
    path = location.strip(".`")
    fields = dict(_fields(inspect.type_info(Settings), ""))
    general_path = re.sub(r"\[\d+\]", "", path)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        path = f"{path}.{unknown[1]}".lstrip(".")
        problem = "unknown key; " + _likely_key(unknown[1], general_path, fields)
        if path in _REMOVED_KEYS:
            problem = f"this setting is gone, so delete its line; {_REMOVED_KEYS[path]}"
    elif missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        problem = f"`{missing[1]}` is missing; add it"
    elif isinstance(kind := fields.get(general_path), inspect.LiteralType):
        choices = ", ".join(map(str, kind.values))
        problem = f"{problem.replace('Invalid enum value', 'unknown value')}; use one of: {choices}"
    else:
        for jargon, words in _PLAIN_WORDS.items():
            problem = problem.replace(f"Expected {jargon}", f"expected {words}")
        problem = (
            problem.replace("`array`", "a list").replace("`object`", "a section").replace("`str`", "text")
        )
    return f"{_with_policy_name(path, document)}: {problem}" if path else problem


def _likely_key(key: str, section: str, fields: dict[str, inspect.Type]) -> str:
    siblings = [path.rpartition(".")[2] for path in fields if path.rpartition(".")[0] == section]
    elsewhere = [path for path in fields if path.rpartition(".")[2] == key or path == key]
    if close := get_close_matches(key, siblings, n=1):
        return f"did you mean `{close[0]}`?"
    if elsewhere:
        return f"did you mean `{elsewhere[0]}`? Check the indentation"
    return f"the keys here are: {', '.join(siblings)}"


def _fields(kind: inspect.Type, path: str) -> Iterator[tuple[str, inspect.Type]]:
    if isinstance(kind, inspect.Metadata):
        yield from _fields(kind.type, path)
    elif isinstance(kind, inspect.UnionType):
        for choice in kind.types:
            yield from _fields(choice, path)
    elif isinstance(kind, inspect.VarTupleType):
        yield from _fields(kind.item_type, path)
    elif isinstance(kind, inspect.DictType):
        yield from _fields(kind.value_type, f"{path}[...]")
    elif isinstance(kind, inspect.StructType):
        for field in kind.fields:
            field_path = f"{path}.{field.encode_name}".lstrip(".")
            yield field_path, field.type.type if isinstance(field.type, inspect.Metadata) else field.type
            yield from _fields(field.type, field_path)


def _with_policy_name(path: str, document: Any) -> str:
    """Put the failing policy's name into the path, where msgspec writes only `[...]`."""
    if not path.startswith("policies[...]"):
        return path
    for name, policy in document["policies"].items():
        try:
            convert(
                {"policies": {name: policy}},
                Settings,
                strict=False,
                dec_hook=lambda kind, text: kind(str(text)),
            )
        except ValidationError:
            return path.replace("[...]", f".{name}", 1)
    return path
