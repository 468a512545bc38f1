"""This module keeps the answers of the MTA's lookup tables, so that resolving an address needs no I/O."""

import pwd
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from spamicity.util.errors import SpamicityError, describe

PASSWD = "unix:passwd.byname"
MAX_ANSWERS = 500_000  # Of a table that cannot be listed. Past this its answers are asked for again.

_LISTABLE_TYPES = ("hash", "btree", "lmdb", "cdb", "dbm", "texthash", "inline")
_TIMEOUT = 60

Question = tuple[str, str]  # This is a table and a key.


class TableError(SpamicityError):
    """A table cannot be read."""


class Tables:
    """The answers so far. A table that can be listed is read whole, and the others are asked in batches.

    `postmap` is the start of that command. Without it, each table is the path of a Sendmail map's source.
    """

    def __init__(self, names: Iterable[str], postmap: list[str] | None) -> None:
        self._postmap = postmap
        self._answers: dict[str, dict[str, str | None]] = {}
        self._complete: set[str] = set()
        self._errors: dict[str, str] = {}
        for name in dict.fromkeys(names):
            self._answers[name] = {}
            try:
                self._list(name)
            except (OSError, TableError) as error:
                self._errors[name] = f"the table {name} cannot be read: {describe(error)}"

    @property
    def problems(self) -> list[str]:
        return list(self._errors.values())

    def look_up(self, table: str, key: str, unanswered: set[Question]) -> str | None:
        """Return the key's value. If the table has yet to be asked, note the question and return None."""
        answers = self._answers[table]
        if key not in answers and table in self._errors:
            raise TableError(self._errors[table])
        if key not in answers and table not in self._complete:
            unanswered.add((table, key))
        return answers.get(key)

    def ask(self, questions: set[Question]) -> None:
        for table in {table for table, _ in questions}:
            keys = [key for each, key in questions if each == table]
            try:
                found = self._query(table, keys)
            except (OSError, TableError) as error:
                self._errors[table] = f"the table {table} cannot be read: {describe(error)}"
                continue
            if len(self._answers[table]) > MAX_ANSWERS:
                self._answers[table] = {}
            self._answers[table].update({key: found.get(key) for key in keys})

    def ask_all(self, key: str) -> None:
        """Ask each table that has not been read whole, since only a question shows whether it answers."""
        self.ask({(table, key) for table in self._answers.keys() - self._complete - self._errors.keys()})

    def _list(self, table: str) -> None:
        if table == PASSWD:  # A directory service may know more users than it lists.
            self._answers[table].update((user.pw_name.lower(), "user") for user in pwd.getpwall())
            return
        if not self._postmap:
            self._answers[table].update(_read_source(Path(table)))
        elif table.partition(":")[0] in _LISTABLE_TYPES:
            self._answers[table].update(self._run_postmap(["-s", table], ""))
        else:
            return
        self._complete.add(table)

    def _query(self, table: str, keys: list[str]) -> dict[str, str]:
        if table == PASSWD:
            return {key: "user" for key in keys if _is_user(key)}
        return self._run_postmap(["-q", "-", table], "".join(f"{key}\n" for key in keys))

    def _run_postmap(self, arguments: list[str], keys: str) -> dict[str, str]:
        command = [*(self._postmap or []), *arguments]
        try:
            done = subprocess.run(command, input=keys.encode(), capture_output=True, timeout=_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise TableError(f"it gave no answer in {_TIMEOUT} seconds") from None
        # Its exit status is 1 for a failure, and also when no key was found.
        if failure := re.search(r"(?:fatal|error): (.*)", done.stderr.decode(errors="replace")):
            raise TableError(failure[1])
        pairs = (line.partition("\t") for line in done.stdout.decode(errors="replace").split("\n"))
        return {key.lower(): value for key, _, value in pairs if key}


def _read_source(path: Path) -> dict[str, str]:
    """Read aliases(5) or a virtusertable. A line that starts with white space continues the one before."""
    if not path.is_absolute():
        raise TableError("only maps that are made from a text file can be read")
    text = re.sub(r"(?m)^#.*", "", path.read_text("utf-8-sig", "replace"))
    entries = re.findall(r"(?m)^([^\s:]+)[ \t]*[:\s][ \t]*(\S.*)", re.sub(r"\n[ \t]+", " ", text))
    return {key.lower(): value.strip() for key, value in reversed(entries)}


def _is_user(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except (KeyError, ValueError):
        return False
