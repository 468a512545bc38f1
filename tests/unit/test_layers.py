"""Imports point down the table in docs/architecture.md."""

import ast
import re

from installation import ROOT

PACKAGE = ROOT / "milter/spamicity"


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("spamicity"):
            _, *inner = node.module.split(".")
            yield from inner[:1] or (alias.name for alias in node.names if alias.name != "__version__")


def test_imports_point_one_way():
    table = (ROOT / "docs/architecture.md").read_text().partition("| Package |")[2].partition("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines()[2:]]
    depth = {name: level for level, names in enumerate(rows) for name in names}
    upward = {
        f"{path.relative_to(PACKAGE)} imports {target}"
        for path in PACKAGE.rglob("*.py")
        if not (part := path.relative_to(PACKAGE).parts[0].removesuffix(".py")).startswith("__")
        for target in imported_parts(path)
        if target != part and depth[target] <= depth[part]
    }
    assert upward == set()
