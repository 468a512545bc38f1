"""YAML as people type it: keys in any case, and sections left empty."""

from pathlib import Path
from typing import Any

import yaml

from spamicity.errors import SpamicityError

_WORDS_IN_ANY_CASE = frozenset(("kind", "method", "format"))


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


def parse_document(raw: bytes, path: Path) -> Any:
    try:
        document = yaml.load(raw, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        fix = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        raise SpamicityError(f"{path}: {line}{error.problem}{fix}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SpamicityError(f"{path}: not YAML in UTF-8: {str(error).splitlines()[0]}") from None
    return {} if document is None else document
