"""The lessons that are new in the configured folders since the last retraining."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from msgspec import Struct, msgpack
from xxhash import xxh3_64_intdigest

from spamicity.bayes.lessons import Trust
from spamicity.errors import SpamicityError, describe
from spamicity.feedback.allowance import Allowance
from spamicity.feedback.folders import Folder, local_folder, matching_paths
from spamicity.feedback.guesses import Guesses
from spamicity.feedback.traces import is_digest, was_tagged
from spamicity.learning.intake import EmptyMessage, lesson_content
from spamicity.learning.trainer import Teaching, Trainer
from spamicity.message.canonical import HEAD_LIMIT
from spamicity.settings.schema import Settings
from spamicity.store.database import StoreError
from spamicity.store.ledger import Ledger

# Any other mark is the time when a message that we tagged was first seen.
_DONE, _SET_ASIDE = 0, -1
_READ_FOR_EACH_ALLOWED = 20  # Bounds the work that one person's folder can make.


class _Bookmark(Struct):
    stamp: str = ""
    marks: dict[int, int] = {}  # By the hash of a message's key.


class Harvest:
    def __init__(self, trainer: Trainer, settings: Settings, guesses: Guesses, set_aside_too: bool) -> None:
        self.problems: list[str] = []
        self.allowance = Allowance(trainer, settings)
        self._ledger, self._settings, self._guesses = trainer.ledger, settings, guesses
        self._set_aside_too = set_aside_too
        self._changed: dict[str, _Bookmark] = {}
        self._taught: list[tuple[_Bookmark, int]] = []

    def teachings(self) -> Iterator[Teaching]:
        retrain = self._settings.retrain
        # Spam first: if a glob of ham takes in Junk too, Junk has been read as what it is.
        for is_spam, patterns in (True, retrain.spam), (False, retrain.ham):
            for pattern in patterns:
                with self._going_on(str(pattern)):
                    for path in matching_paths(pattern):
                        with self._going_on(path), local_folder(pattern, path, is_spam) as folder:
                            yield from self._news_of(folder)
        for account in retrain.imap:
            from spamicity.feedback.imap import imap_folders

            with self._going_on():
                for folder in imap_folders(account):
                    with self._going_on():
                        yield from self._news_of(folder)

    def set_aside(self) -> None:
        """These lessons were refused. Only a forced retraining reads them again."""
        for bookmark, message in self._taught:
            bookmark.marks[message] = _SET_ASIDE

    def save_bookmarks(self, ledger: Ledger) -> None:
        ledger.run_many(
            "INSERT INTO bookmarks VALUES (?, ?) ON CONFLICT (folder) DO UPDATE SET marks = excluded.marks",
            ((folder, msgpack.encode(bookmark)) for folder, bookmark in self._changed.items()),
        )

    def _news_of(self, folder: Folder) -> Iterator[Teaching]:
        old = self._changed.get(folder.bookmark) or self._saved(folder)
        stamp = folder.mailbox.stamp()
        if stamp and stamp == old.stamp and not any(map(self._is_due, old.marks.values())):
            return
        keys = {
            xxh3_64_intdigest(key.encode(errors="surrogateescape")): key for key in folder.mailbox.listing()
        }
        new = _Bookmark("", {message: mark for message, mark in old.marks.items() if message in keys})
        due = [message for message in keys if message not in new.marks or self._is_due(new.marks[message])]
        if not due and new.marks == old.marks and stamp == old.stamp:
            return
        self._changed[folder.bookmark] = new
        if folder.capped:
            due.reverse()
            most = _READ_FOR_EACH_ALLOWED * self._settings.reports.per_day
            new.marks |= dict.fromkeys(islice(due, most, None), _DONE)
            del due[most:]
        for message in due:
            if teaching := self._teaching(folder, keys[message], new.marks, message):
                self._taught.append((new, message))
                yield teaching
        new.stamp = stamp if len(new.marks) == len(keys) else ""

    def _teaching(self, folder: Folder, key: str, marks: dict[int, int], message: int) -> Teaching | None:
        """Marks the message, unless it should be tried again."""
        if marks.get(message, _DONE) > 0 and not self._guesses.room:
            marks[message] = _DONE
            return None
        if not (found := self._read(folder, key, marks, message)):
            return None
        content, tagged = found
        trust = Trust.FILED
        if folder.is_spam and tagged:  # Our own verdict put it there.
            if message not in marks:
                marks[message] = int(time.time()) - 1
                if not self._is_due(marks[message]):
                    return None
            trust = Trust.GUESSED
        elif folder.is_spam and tagged is False:
            trust = Trust.REPORTED  # The spam that we missed is no fair sample of all spam.
        marks[message] = _DONE
        if not folder.is_spam and is_digest(content):
            return None
        teaching = Teaching(content, folder.is_spam, trust, "folder", folder.owner)
        if folder.capped and not self.allowance.admits(teaching):
            return None
        return teaching if trust != Trust.GUESSED or self._guesses.admits(content) else None

    def _read(
        self, folder: Folder, key: str, marks: dict[int, int], message: int
    ) -> tuple[bytes, bool | None] | None:
        try:
            with folder.mailbox.fetch(key) as source:
                with source.open() as file:
                    tagged = was_tagged(file.read(HEAD_LIMIT))
                content = lesson_content(source, self._settings.site)
            if isinstance(content, bytes):
                return content, tagged
            raise content
        except SpamicityError as error:
            marks[message] = _DONE
            if not isinstance(error, EmptyMessage):
                self.problems.append(f"skipped {error}")
        except FileNotFoundError:
            pass  # A mail client has just renamed or removed it.
        except ConnectionError:
            raise
        except OSError as error:
            self.problems.append(f"skipped {key} in {folder.name}: {error.strerror}")
        return None

    def _is_due(self, mark: int) -> bool:
        return self._set_aside_too if mark == _SET_ASIDE else _DONE < mark <= self._guesses.ripe_before

    def _saved(self, folder: Folder) -> _Bookmark:
        rows = self._ledger.run("SELECT marks FROM bookmarks WHERE folder = ?", [folder.bookmark])
        return msgpack.decode(rows[0][0], type=_Bookmark) if rows else _Bookmark()

    @contextmanager
    def _going_on(self, path: str = "") -> Iterator[None]:
        """One bad folder must not stop the rest."""
        try:
            yield
        except StoreError:
            raise
        except SpamicityError as error:
            self.problems.append(f"skipped {error}")
        except OSError as error:  # For a path, its own text names only a descriptor or one part.
            self.problems.append(
                f"skipped {path}: {error.strerror}" if path else f"skipped {describe(error)}"
            )
