"""YAML as people type it: keys in any case, and sections left empty."""

from pathlib import Path
from typing import Any

import yaml

from spamicity.util.errors import SpamicityError

_WORDS_IN_ANY_CASE = frozenset(("kind", "method", "format", "tls"))


class _Loader(yaml.SafeLoader):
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
        return mapping | {key: str(mapping[key]).lower() for key in _WORDS_IN_ANY_CASE & mapping.keys()}


def _is_blank(node: yaml.Node) -> bool:
    return node.tag.endswith(":null") and node.value == ""


def _likely_fix(error: yaml.MarkedYAMLError) -> str:
    if "; " in str(error.problem):
        return ""
    if "'\\t'" in str(error.problem):
        return "; indent with spaces"
    return "; near it, check the indentation and the plain space after each colon, and quote odd values"


def parse_document(raw: bytes, path: Path) -> Any:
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
