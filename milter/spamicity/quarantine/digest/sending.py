"""This module sends the digests that are due. Their copies count as told, unless they bounce."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from spamicity.mail.address import address_key
from spamicity.protocols.smtp_client import Refused, RefusedPermanently
from spamicity.quarantine.digest.bounces import new_token
from spamicity.quarantine.digest.mailer import Mailer
from spamicity.quarantine.digest.message import Digest
from spamicity.quarantine.digest.schedule import DueDigest, Schedule, objection_to
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.digests import Digests
from spamicity.util.errors import SpamicityError

# Each commit waits for the disk. If the command is killed, up to this many digests are sent again.
_DIGESTS_PER_TRANSACTION = 50


class DigestResult(NamedTuple):
    """This says how many messages a person's digest listed, or why someone could not be told."""

    recipient: str
    listed: int
    problem: str = ""


def due_digests(quarantine: Quarantine) -> Iterator[DigestResult]:
    """Yield what `send_digests` would send."""
    schedule = Schedule(quarantine)
    for due in chain(schedule.for_people(), schedule.for_reviewers()):
        yield DigestResult(due.person, len({copy.id for copy in due.copies}))
    yield from (DigestResult("", 0, problem) for problem in schedule.problems())


def send_digests(quarantine: Quarantine) -> Iterator[DigestResult]:
    """Send each digest that is due. A refusal affects only its own, but an unreachable MTA ends the run."""
    with quarantine.index.lock("digests") as is_locked:
        if not is_locked:
            return  # Another run is sending them.
        schedule = Schedule(quarantine)
        with Mailer(quarantine) as mailer:
            yield from _send_all(quarantine, mailer, schedule, schedule.for_people())
            yield from _send_all(quarantine, mailer, schedule, schedule.for_reviewers())
        Digests(quarantine.index).tidy_up()
        yield from (DigestResult("", 0, problem) for problem in schedule.problems())


def person_behind(quarantine: Quarantine, address: str) -> str:
    """Return the one person who gets this address's mail. Raise a SpamicityError if no link may go there."""
    directory = quarantine.directory
    found = directory.resolve(address_key(address.strip()))
    person = found.name
    # A list's name may be a person's but for its extension, so the address itself is checked too.
    resolution = directory.resolve(person) if found.is_one_person else found
    if objection := objection_to(quarantine.settings, person, resolution):
        raise SpamicityError(f"no link is made for {address}: {objection}")
    return person


def send_link(quarantine: Quarantine, person: str) -> None:
    """Send a digest that lists nothing."""
    with Mailer(quarantine) as mailer:
        try:
            mailer.send(Digest(person, [], 0), None)
        except Refused as error:
            raise SpamicityError(f"no link went to {person}: {error}") from None


def _send_all(
    quarantine: Quarantine, mailer: Mailer, schedule: Schedule, due_ones: Iterator[DueDigest]
) -> Iterator[DigestResult]:
    digests, expects_bounce = Digests(quarantine.index), bool(quarantine.settings.bounces.listen)
    by_token = {new_token(mailer.key): due for due in due_ones}
    digests.add_entries((token, copy) for token, due in by_token.items() for copy in due.copies)
    tokens = list(by_token)
    for start in range(0, len(tokens), _DIGESTS_PER_TRANSACTION):
        sent = []
        try:
            for token in tokens[start : start + _DIGESTS_PER_TRANSACTION]:
                due = by_token[token]
                if not (digest := _fill_in(digests, due)).messages:
                    continue  # They were deleted just now.
                try:
                    mailer.send(digest, token if expects_bounce else None)
                except Refused as error:
                    is_final = isinstance(error, RefusedPermanently)
                    (schedule.escalate if is_final else schedule.escalate_if_old)(due.copies)
                    yield DigestResult(due.person, 0, f"no digest went to {due.person}: {error}")
                else:
                    sent.append(token)
                    yield DigestResult(due.person, len(digest.messages))
        finally:
            with quarantine.index.writing():
                for token in sent:
                    digests.record_sent(token, by_token[token].person, schedule.host, expects_bounce)


def _fill_in(digests: Digests, due: DueDigest) -> Digest:
    held_for: dict[str, list[str]] = {}
    for copy in due.copies:
        held_for.setdefault(copy.id, []).append(copy.recipient)
    has_others = any(copy.owner != due.person for copy in due.copies)
    return Digest(due.person, digests.summaries(list(held_for)), due.unlisted, held_for if has_others else {})
