"""The package keeps its shape. Imports point down the table in docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter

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


def modules():
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        yield name.removesuffix(".__init__"), ast.parse(path.read_text())


def imported_modules(tree, known):
    """Imports inside functions count too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in known else node.module for name in names)


def test_no_modules_import_each_other_in_a_circle():
    trees = dict(modules())
    imports = {name: set(imported_modules(tree, trees)) for name, tree in trees.items()}
    assert "spamicity.cli.main" in imports["spamicity.__main__"]
    TopologicalSorter(imports).prepare()  # It raises CycleError, which names the circle.


def test_the_api_is_the_only_loose_module():
    assert {path.name for path in PACKAGE.glob("*.py")} == {"__init__.py", "__main__.py", "api.py"}


def test_every_module_and_public_class_has_a_docstring():
    missing = []
    for name, tree in modules():
        public = {
            f"{name}.{node.name}": node
            for node in tree.body
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
        }
        missing += [label for label, node in ({name: tree} | public).items() if not ast.get_docstring(node)]
    assert missing == []
