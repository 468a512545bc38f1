"""The directory says who gets an address's mail, by the MTA's tables and the `people` setting."""

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from spamicity.mail.address import MailAddress, address_key, parse_address
from spamicity.mta.find import find_calling_mta
from spamicity.mta.listeners import Mta
from spamicity.mta.postconf import PostfixConfig
from spamicity.mta.sendmail_cf import SendmailConfig
from spamicity.people import postfix, sendmail
from spamicity.people.aliases import TableSource
from spamicity.people.resolution import MAX_MEMBERS, Resolution, resolve
from spamicity.people.tables import Question, TableError, Tables
from spamicity.settings.policy import person_by_address
from spamicity.settings.schema import Settings
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.files import stamps_of

MAX_AGE = 300  # Seconds. A table in a database can change with no sign, so answers are kept no longer.
MAX_KNOWN = 20_000
MAX_WANTED = 10_000
_RETRY_AFTER = 15
# A larger alias is not one person's, and a scan has no time to follow each of its members.
_MAX_MEMBERS_IN_A_SCAN = 3


class Directory:
    """A directory resolves addresses, and keeps the answers. Threads may share one."""

    def __init__(self, settings: Settings, mta: Mta | None = None) -> None:
        """Without `mta`, it goes by the one whose mail we filter."""
        self._settings, self._mta = settings, mta
        self._named = person_by_address(settings.people)
        self._state: _State | None = None
        self._lock = threading.RLock()  # `known_path_of` never takes it, so a scan never waits.

    def resolve(self, address: str) -> Resolution:
        return self.resolve_many([address])[address]

    def resolve_many(self, addresses: Iterable[str]) -> dict[str, Resolution]:
        """Resolve them all, with one query to each table for each level of aliases."""
        with self._lock:
            return self._current().resolve_many(addresses, MAX_MEMBERS)

    def name_of(self, address: str) -> str:
        """Return the name under which this address's mail, rules and lessons are kept.

        Raise a SpamicityError if a table cannot be read, as the answer would be a guess.
        """
        resolution = self.resolve(address_key(address.strip()))
        if resolution.is_temporary:
            raise SpamicityError(resolution.problem)
        return resolution.name

    def named_person(self, name: str) -> str | None:
        """Return the person to whom the `people` setting gives this address, if any."""
        person = (address := parse_address(name)) and self._named.get(address)
        return str(person) if person else None

    def reviewers(self) -> Resolution:
        """Return the people who review mail that is no person's, or that its person was not told of."""
        state = self._current()
        if self._settings.digest.reviewer:
            return self.resolve(address_key(self._settings.digest.reviewer))
        found = [self.resolve(f"postmaster@{domain}") for domain in state.own_domains]
        nobody = Resolution("postmaster", problem="the postmaster's address is unknown; set digest.reviewer")
        return next(
            (each for each in found if each.people or each.is_temporary), found[0] if found else nobody
        )

    def spell(self, name: str) -> str:
        """Return a person's name as an address that the MTA takes."""
        if not ("xn--" in name and (address := parse_address(name))):
            return name
        self.resolve(name)  # This asks the tables about its domain.
        return self._current().new_source().spell(address)

    @property
    def own_domains(self) -> list[str]:
        """These are the domains that the site goes by, the likeliest first."""
        return self._current().own_domains

    @property
    def problems(self) -> list[str]:
        """Why some tables cannot be read."""
        return self._current().problems

    def try_tables(self) -> list[str]:
        """Ask every table a question, and return why some cannot be read."""
        with self._lock:
            state = self._current()
            state.tables.ask_all(f"postmaster@{next(iter(state.own_domains), 'localhost')}")
            return state.problems

    def path_of(self, address: str) -> tuple[str, ...]:
        """Return the addresses that all of this one's mail goes through, asking the tables if need be."""
        return self.resolve(address).path

    def known_path_of(self, address: str) -> tuple[str, ...]:
        """Like `path_of`, but from memory alone. What is not known yet is left for `refresh` to ask."""
        return self._state.known_resolution_of(address).path if self._state else (address,)

    def known_resolution_of(self, address: str) -> Resolution:
        """Like `resolve`, but from memory alone, as `known_path_of` is."""
        return (
            self._state.known_resolution_of(address) if self._state else Resolution(address, path=(address,))
        )

    def refresh(self) -> None:
        """Read the tables again if they have changed, and ask them what `known_path_of` did not know."""
        with self._lock:
            state = self._current()
            wanted, state.wanted = state.wanted, set()
            state.resolve_many(list(wanted), _MAX_MEMBERS_IN_A_SCAN)

    def _current(self) -> "_State":
        with self._lock:
            if not self._state or self._state.is_stale():
                state = _State(self._settings, self._named, self._mta)
                if self._state:  # Mail that is being scanned must not find the answers gone.
                    state.resolve_many(list(self._state.asked_for), _MAX_MEMBERS_IN_A_SCAN)
                self._state = state
            return self._state


class _State:
    """The MTA's rules and tables as they were at one moment."""

    def __init__(self, settings: Settings, named: dict[MailAddress, MailAddress], mta: Mta | None) -> None:
        self._named, self._read_at = named, time.monotonic()
        self._known: dict[tuple[str, int], Resolution] = {}
        self.wanted: set[str] = set()
        self.asked_for: set[str] = set()  # These addresses took a query to resolve.
        self._failure, self._stamps = "", stamps_of([])
        self.tables = Tables([], None)
        self.new_source: Callable[[], TableSource] = partial(TableSource, self.tables)
        self.own_domains = [domain.lstrip("@") for domain in settings.digest.domains]
        try:
            self._read(mta or find_calling_mta(settings))
        except (SpamicityError, OSError) as error:
            self._failure = f"the MTA's configuration cannot be read: {describe(error)}"

    @property
    def problems(self) -> list[str]:
        return [self._failure] if self._failure else self.tables.problems

    def is_stale(self) -> bool:
        is_old = time.monotonic() - self._read_at > (_RETRY_AFTER if self.problems else MAX_AGE)
        return is_old or stamps_of(self._stamps) != self._stamps

    def known_resolution_of(self, name: str) -> Resolution:
        questions: set[Question] = set()
        resolution = self._resolve(name, questions, _MAX_MEMBERS_IN_A_SCAN)
        if questions and len(self.wanted) < MAX_WANTED:
            self.wanted.add(name)
        return resolution

    def resolve_many(self, addresses: Iterable[str], max_members: int) -> dict[str, Resolution]:
        waiting = list(dict.fromkeys(addresses))
        done: dict[str, Resolution] = {}
        while waiting:
            questions: set[Question] = set()
            done |= {each: self._resolve(each, questions, max_members) for each in waiting}
            waiting = [each for each in waiting if done[each].is_temporary] if questions else []
            self.tables.ask(questions)
            if len(self.asked_for) < MAX_KNOWN:
                self.asked_for.update(waiting)
        return done

    def _resolve(self, name: str, questions: set[Question], max_members: int) -> Resolution:
        """If the tables have yet to answer some questions, add them to `questions`."""
        if known := self._known.get((name, max_members)):
            return known
        if not (address := parse_address(name)):
            return Resolution(name, problem=f"{name} is no address", path=(name,))
        source, problem = self.new_source(), self._failure
        try:
            resolution = resolve(address, source, self._named, max_members)
        except TableError as error:
            problem = str(error)
        if problem or source.unanswered:
            questions |= source.unanswered
            plain = str(address.without_extension(source.delimiters))
            return Resolution(plain, problem=problem, path=(str(address), plain), is_temporary=True)
        if len(self._known) >= MAX_KNOWN:
            self._known = {}
        self._known[name, max_members] = resolution
        return resolution

    def _read(self, mta: Mta | PostfixConfig | SendmailConfig | None) -> None:
        if isinstance(mta, PostfixConfig):
            self._stamps = stamps_of(mta.files())
            rules = postfix.read_rules(mta)
            self._stamps |= stamps_of(postfix.table_files(rules))
            self.tables = Tables(rules.table_names, mta.postmap)
            self.new_source = partial(postfix.PostfixSource, rules, self.tables)
            self.own_domains += [rules.values[name] for name in ("mydomain", "myorigin", "myhostname")]
        elif isinstance(mta, SendmailConfig):
            self._stamps = stamps_of(mta.files())
            maps = sendmail.read_rules(mta)
            self._stamps |= stamps_of(map(Path, maps.table_names))
            self.tables = Tables(maps.table_names, None)
            self.new_source = partial(sendmail.SendmailSource, maps, self.tables)
            self.own_domains += [maps.host.partition(".")[2], maps.host]
