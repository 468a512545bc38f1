"""This module stores the allowlists and blocklists that commands and the web page edit."""

import time
from typing import NamedTuple

from spamicity.store.database import Database

SITE = "@"  # A rule's scope is a person's name, "@domain", or this for everyone.


def scope_of(policy_name: str) -> str:
    """Return the scope of the rules and choices that a policy in the settings has."""
    return SITE if policy_name == "default" else policy_name if "@" in policy_name else f"@{policy_name}"


class SenderRule(NamedTuple):
    """One entry of an allowlist or a blocklist."""

    scope: str
    pattern: str
    is_allowed: bool


class SenderRules:
    """These are the queries on sender rules. They share a connection with the quarantine's index."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, rule: SenderRule) -> None:
        """Add a rule, which replaces any other for the same scope and pattern."""
        self._database.run(
            """INSERT INTO sender_rules VALUES (?, ?, ?, ?, 1) ON CONFLICT (scope, pattern)
            DO UPDATE SET is_allowed = excluded.is_allowed, added_at = excluded.added_at""",
            [rule.scope, rule.pattern, int(rule.is_allowed), time.time()],
        )

    def remove(self, scope: str, pattern: str) -> bool:
        query = "DELETE FROM sender_rules WHERE scope = ? AND pattern = ? RETURNING scope"
        return bool(self._database.run(query, [scope, pattern]))

    def find(self, scope: str | None = None) -> list[SenderRule]:
        """Return the rules of one scope, or all of them."""
        condition, parameters = ("TRUE", []) if scope is None else ("scope = ?", [scope])
        query = (
            f"SELECT scope, pattern, is_allowed FROM sender_rules WHERE {condition} ORDER BY scope, pattern"
        )
        return [SenderRule(row[0], row[1], bool(row[2])) for row in self._database.run(query, parameters)]

    def version(self) -> object:
        """Return a cheap value that changes whenever a rule does."""
        return self._database.run("SELECT COUNT(*), MAX(added_at), SUM(is_allowed) FROM sender_rules")

    def unresolved_scopes(self) -> list[str]:
        """Return the addresses under which format 1 kept rules, and that are yet to be resolved to people."""
        return self._database.column("SELECT DISTINCT scope FROM sender_rules WHERE is_resolved = 0")

    def move_scope(self, address: str, person: str) -> None:
        with self._database.writing():
            query = (
                "DELETE FROM sender_rules WHERE scope = ? AND is_resolved = 0 RETURNING pattern, is_allowed"
            )
            rows = [(person, *row, time.time()) for row in self._database.run(query, [address])]
            self._database.run_many(
                "INSERT INTO sender_rules VALUES (?, ?, ?, ?, 1) ON CONFLICT DO NOTHING", rows
            )
