"""Only `store/` has SQL. Everything else calls its named queries."""

import ast
import re

import pytest

from installation import ROOT

PACKAGE = ROOT / "milter/spamicity"
SQL = re.compile(
    r"\b(SELECT|INSERT INTO|DELETE FROM|UPDATE \w+ SET|WHERE|(ORDER|GROUP) BY|IS (NOT )?NULL|PRAGMA|VACUUM"
    r"|(CREATE|ALTER|DROP) (TABLE|INDEX))\b|\w (=|<>|!=|[<>]=?|LIKE|IN) \(?\?"
)
RUNS_SQL = {"run", "run_many", "run_for", "column", "stream"}
OTHERS_THAT_RUN = re.compile(
    r"self|subprocess|uvloop|asyncio|args|.*deadline|.*[pP]ipeline.*|Supervisor\(.*\)"
)


def sql_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and SQL.search(node.value):
            yield node.value
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in RUNS_SQL:
            owner = ast.unparse(node.func.value)
            if not OTHERS_THAT_RUN.fullmatch(owner):
                yield ast.unparse(node)


@pytest.mark.parametrize("source", ["ledger.run(query)", "find('batch = ?')", "query = f'SELECT {columns}'"])
def test_the_search_finds_statements_fragments_and_calls(source):
    assert list(sql_in(source))


def test_no_sql_is_outside_the_store():
    outside = [path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE / "store"]
    assert [(path.name, sql) for path in outside for sql in sql_in(path.read_text())] == []
