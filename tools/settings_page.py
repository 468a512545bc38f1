"""This script prints docs/settings.md from the typed models. `make docs` runs it."""

import ast
from collections.abc import Iterator
from inspect import getsource
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import inspect

from spamicity.settings.schema import Settings

INTRODUCTION = """\
# Settings

<!-- `make docs` writes this page from the models in milter/spamicity/settings/. Edit those. -->

The settings are one YAML file: the one that `-c` names, else `$SPAMICITY_CONFIG`, else
`/etc/spamicity/spamicity.yaml`. With no file at that last place, the defaults apply.
`spamicity init` writes [a commented example](../config/spamicity.yaml).

- A dotted key below is a nested one: `milter.listen` is `listen` under `milter:`.
  `[]` stands for each item of a list.
- A key with no value sets nothing. Only a written `null` turns something off.
- A relative path starts at the settings file's folder. Letter case does not matter in keys.
- An unknown key, a key set twice or a wrong value is an error that names the key and the likely fix.
- `systemctl reload spamicity` (SIGHUP) puts changes in force.
  A file with a mistake leaves the old settings in force.
"""

_WORDS = {
    inspect.BoolType: "true or false",
    inspect.IntType: "whole number",
    inspect.FloatType: "number",
    inspect.StrType: "text",
    inspect.NoneType: "null",
    inspect.StructType: "section",
    inspect.DictType: "sections by name",
}


def page() -> str:
    settings = inspect.type_info(Settings)
    assert isinstance(settings, inspect.StructType)
    sections = [field for field in settings.fields if any(_parts(field.type, ""))]
    general = [field for field in settings.fields if field not in sections]
    text = INTRODUCTION + _table(
        "General", "", [row for field in general for row in _rows(Settings, field, "")]
    )
    for field in sections:
        _, *rows = _rows(Settings, field, "")
        text += _table(field.encode_name, _description(Settings, field) + "\n\n", rows)
    return text


def _table(title: str, lead: str, rows: list[str]) -> str:
    return f"\n## {title}\n\n{lead}| Key | Value | Default | Meaning |\n|---|---|---|---|\n" + "".join(rows)


def _rows(owner: type, field: inspect.Field, section: str, outer_default: Any = None) -> Iterator[str]:
    path = f"{section}.{field.encode_name}".lstrip(".")
    default = getattr(outer_default, field.name, _default(field))
    shown = "required" if default is msgspec.NODEFAULT else f"`{_as_yaml(default)}`"
    if isinstance(default, msgspec.Struct):
        shown = "see its keys"
    cells = f"`{path}`", _kind(field.type), shown, _description(owner, field)
    yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"
    for inner_path, struct in _parts(field.type, path):
        if section and field.name == "costs":
            continue  # Its keys are those of the site's own table.
        for inner in struct.fields:
            yield from _rows(
                struct.cls, inner, inner_path, default if isinstance(default, struct.cls) else None
            )


def _parts(kind: inspect.Type, path: str) -> Iterator[tuple[str, inspect.StructType]]:
    """The sections that a value of this kind may hold."""
    match kind:
        case inspect.Metadata():
            yield from _parts(kind.type, path)
        case inspect.UnionType():
            for choice in kind.types:
                yield from _parts(choice, path)
        case inspect.VarTupleType():
            yield from _parts(kind.item_type, f"{path}[]")
        case inspect.DictType():
            yield from _parts(kind.value_type, f"{path}.NAME")
        case inspect.StructType():
            yield path, kind


def _kind(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata():
            return _kind(kind.type)
        case inspect.UnionType():
            return " or ".join(map(_kind, kind.types))
        case inspect.VarTupleType():
            return f"list, each {_kind(kind.item_type)}"
        case inspect.LiteralType():
            return ", ".join(f"`{value}`" for value in kind.values)
        case inspect.CustomType():
            return kind.cls.__name__.lower().removeprefix("socket")
    limits = {"from": "ge", "above": "gt", "up to": "le", "below": "lt"}
    found = ((word, getattr(kind, name, None)) for word, name in limits.items())
    return " ".join([_WORDS[type(kind)], *(f"{word} {at:,.15g}" for word, at in found if at is not None)])


def _default(field: inspect.Field) -> Any:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def _description(owner: type, field: inspect.Field) -> str:
    """Return the description in the field's `Meta`, or else the docstring below the field."""
    if isinstance(field.type, inspect.Metadata) and field.type.extra_json_schema:
        return str(field.type.extra_json_schema["description"])
    definer = next(cls for cls in owner.__mro__ if field.name in cls.__annotations__)
    [definition] = ast.parse(getsource(definer)).body
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))) if (
                name == field.name
            ):
                return " ".join(text.split())
    raise SystemExit(f"the setting `{field.encode_name}` needs a docstring")


def _as_yaml(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=str).decode()


if __name__ == "__main__":
    print(page(), end="")
