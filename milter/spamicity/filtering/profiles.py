"""A profile is one person's taste and correspondents, in memory, so that a scan needs no database."""

import time
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from spamicity.filtering.policy import PathFinder
from spamicity.settings.values import DAY
from spamicity.store.correspondents import MAX_HASHES_PER_PERSON, Correspondents
from spamicity.store.database import Database
from spamicity.store.engine import Row
from spamicity.store.profile_version import ProfileVersion, profile_version
from spamicity.store.taste import Taste, Tastes

MAX_HASHES = 2_000_000  # A worker reads the newest so many. Each takes 12 bytes.
_MAX_NEW_HASHES = MAX_HASHES // 4  # After so many more, or after a day, it reads them all anew.
_MAX_INSERTIONS = 200  # With more new hashes than this, sorting them all is quicker.


class Profile(Struct, frozen=True, gc=False):
    """A profile never changes once it is in use, so any thread may read it."""

    taste: dict[str, list[Taste]] = {}  # The key is the sender. The newest comes first.
    hashes: Sequence[int] = ()  # They are sorted.
    times: Sequence[int] = ()

    def sent_at(self, hash: int) -> int:
        """Return when the person last sent mail that has this hash, or 0."""
        at = bisect_left(self.hashes, hash)
        return self.times[at] if at < len(self.hashes) and self.hashes[at] == hash else 0

    def with_taste(self, entries: Iterable[Taste]) -> "Profile":
        taste: dict[str, list[Taste]] = {}
        for entry in entries:
            taste.setdefault(entry.sender, []).append(entry)
        return replace(self, taste=taste)

    def with_hashes(self, new_hashes: Sequence[int], new_times: Sequence[int]) -> "Profile":
        hashes, times = array("q", self.hashes), array("I", self.times)
        if len(new_hashes) > _MAX_INSERTIONS or len(hashes) > MAX_HASHES_PER_PERSON + _MAX_INSERTIONS:
            by_age = sorted(zip([*times, *new_times], [*hashes, *new_hashes], strict=True))
            sent = {hash: sent_at for sent_at, hash in by_age[-MAX_HASHES_PER_PERSON:]}
            hashes = array("q", sorted(sent))
            return replace(self, hashes=hashes, times=array("I", [sent[each] for each in hashes]))
        for hash, sent_at in zip(new_hashes, new_times, strict=True):
            at = bisect_left(hashes, hash)
            if at == len(hashes) or hashes[at] != hash:
                hashes.insert(at, hash)
                times.insert(at, 0)
            times[at] = max(times[at], sent_at)
        return replace(self, hashes=hashes, times=times)


_EMPTY = Profile()


def read_profile(database: Database, person: str) -> Profile | None:
    taste, rows = Tastes(database).find(person), Correspondents(database).of(person)
    profiles = {person: _EMPTY.with_taste(taste)} if taste else {}
    _add_hashes(profiles, rows)
    return profiles.get(person)


class Profiles:
    """These are everyone's profiles, for a daemon's worker. `refresh` reads only what has changed."""

    def __init__(self, find_path: PathFinder) -> None:
        self._find_path = find_path
        self.by_person: dict[str, Profile] = {}
        self._version = ProfileVersion(None, 0, 0)
        self._read_all_at = time.monotonic()
        self._new_hashes = 0

    def refresh(self, database: Database) -> None:
        old, new = self._version, profile_version(database)
        is_due = time.monotonic() - self._read_all_at > DAY or self._new_hashes > _MAX_NEW_HASHES
        is_incremental = new.generation == old.generation and not is_due
        if is_incremental and new == old:
            return
        profiles = self.by_person if is_incremental else {}
        taste_seq, correspondents_seq = old[1:] if is_incremental else (0, 0)
        for person in Tastes(database).changed_people(taste_seq):
            profiles[person] = profiles.get(person, _EMPTY).with_taste(Tastes(database).find(person))
        count = _add_hashes(profiles, Correspondents(database).newest(correspondents_seq, MAX_HASHES))
        for address in Correspondents(database).own_addresses(correspondents_seq):
            self._find_path(address)  # The directory must know an alias before the first reply comes to it.
        self.by_person, self._version = profiles, new
        if correspondents_seq:
            self._new_hashes += count
        else:
            self._new_hashes, self._read_all_at = 0, time.monotonic()


def _add_hashes(profiles: dict[str, Profile], rows: Iterable[Row]) -> int:
    by_person: defaultdict[str, tuple[array[int], array[int]]] = defaultdict(lambda: (array("q"), array("I")))
    for person, hash, sent_at in rows:
        hashes, times = by_person[person]
        hashes.append(hash)
        times.append(int(sent_at))
    for person, (hashes, times) in by_person.items():
        profiles[person] = profiles.get(person, _EMPTY).with_hashes(hashes, times)
    return sum(len(hashes) for hashes, _ in by_person.values())
