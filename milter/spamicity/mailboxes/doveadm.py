"""This module lists and reads every mailbox through `doveadm`, so that any of Dovecot's formats will do."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from spamicity.mailboxes.mbox import mbox_spans
from spamicity.mailboxes.roles import role_in_account
from spamicity.mailboxes.sources import Source
from spamicity.mailboxes.survey import SurveyedFolder
from spamicity.util.errors import SpamicityError

_MAX_FETCHED_AT_ONCE = 200
_SPECIAL_USE = re.compile(r'^ *mailbox "?([^\n]+?)"? \{\n[^{}]*?special_use = ([^\n]+)', re.MULTILINE)
_LISTED = re.compile(rb"(\w+)\t(\d+)\t(\d+)\t(.+)")


class Doveadm:
    """This runs `doveadm`, with Dovecot's usual settings or with those in the file `config`."""

    def __init__(self, config: Path | None) -> None:
        self._command = ["doveadm", *(["-c", str(config)] if config else [])]

    def users(self) -> list[str]:
        return sorted(set(self._text("user", "*").splitlines()))

    def survey(self, users: list[str], problems: list[str]) -> Iterator[list[SurveyedFolder]]:
        """Yield each user's folders. A folder that several share counts for the first of them."""
        special_uses = {name: uses.split() for name, uses in _SPECIAL_USE.findall(self._text("config"))}
        seen: set[str] = set()
        for user in users:
            try:
                listed = self._list(user)
            except SpamicityError as error:
                problems.append(f"{user}: {error}")
                listed = {}
            yield [
                SurveyedFolder(
                    user, name, role_in_account(name, special_uses), mail, partial(self._fetch, user, guid)
                )
                for (name, guid), mail in sorted(listed.items())
                if guid not in seen
            ]
            seen.update(guid for _, guid in listed)

    def _list(self, user: str) -> dict[tuple[str, str], list[tuple[float, int]]]:
        """Return the time and UID of each message, by its folder's name and GUID."""
        fields = "mailbox-guid uid date.received.unixtime mailbox"
        folders = defaultdict(list)
        for line in BytesIO(self._run("-f", "tab", "fetch", "-u", user, fields, "undeleted")):
            if row := _LISTED.match(line):
                folders[row[4].decode(errors="replace"), row[1].decode()].append((float(row[3]), int(row[2])))
        return folders

    def _fetch(self, user: str, guid: str, uids: list[int]) -> Iterator[Source]:
        for start in range(0, len(uids), _MAX_FETCHED_AT_ONCE):
            yield from self._fetch_at_once(user, guid, uids[start : start + _MAX_FETCHED_AT_ONCE])

    def _fetch_at_once(self, user: str, guid: str, uids: list[int]) -> Iterator[Source]:
        with TemporaryFile() as file:
            query = "mailbox-guid", guid, "uid", ",".join(map(str, uids))
            self._run("fetch", "-u", user, "text", *query, output=file)
            size = os.fstat(file.fileno()).st_size
            spans = list(mbox_spans(partial(os.pread, file.fileno()), size))
            if len(uids) == 1:
                spans = [(spans[0][0], spans[-1][1])]
            if len(spans) == len(uids):
                for uid, span in zip(uids, spans, strict=True):
                    yield Source(f"UID {uid}", file.fileno(), span)
                return
        # A message is gone, or its body imitates the start of another and must not count as several.
        for half in uids[: len(uids) // 2], uids[len(uids) // 2 :]:
            yield from self._fetch_at_once(user, guid, half)

    def _text(self, *arguments: str) -> str:
        return self._run(*arguments).decode(errors="replace")

    def _run(self, *arguments: str, output: IO[bytes] | int = subprocess.PIPE) -> bytes:
        try:
            done = subprocess.run(
                [*self._command, *arguments], stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
            )
        except FileNotFoundError:
            raise SpamicityError("doveadm is not installed; give the path of the mail, or --imap") from None
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise SpamicityError(f"doveadm failed with status {done.returncode}: {reason}")
        return done.stdout
