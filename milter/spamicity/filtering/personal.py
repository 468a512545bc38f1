"""This module gives a recipient's taste and correspondents their share of that recipient's score.

Most mail has none, so the cheap keys are looked up first. Authors and proof are parsed only after a hit.
"""

import time
from typing import TYPE_CHECKING, Any

import cython

from spamicity.filtering.correspondents import (
    address_hash,
    named_addresses,
    quoted_ids,
    reply_hash,
    returned_ids,
)
from spamicity.filtering.decision import Decision
from spamicity.filtering.policy import PathFinder
from spamicity.filtering.profiles import Profile
from spamicity.filtering.scan import Scan
from spamicity.filtering.shares import Reason, with_share
from spamicity.mail.headers import Headers
from spamicity.mail.senders import PROVEN, UNKNOWN, claimed_author, claimed_list, network_of, public_client
from spamicity.protocols.transaction import Mail, Recipient
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.taste import Taste

if TYPE_CHECKING:
    from spamicity.mail.authentication.origin import Origin

_Finding = tuple[Reason, float]  # The second is the time of the person's report or mail.


@cython.final
@cython.cclass
class PersonalShares:
    """Changes the decisions of those recipients who have reported or written to a message's sender."""

    _settings: Settings
    _find_path: PathFinder
    find_profile: Any = cython.declare(object, visibility="public")

    def __init__(self, settings: Settings, find_path: PathFinder) -> None:
        self._settings, self._find_path = settings, find_path
        self.find_profile = None  # Once somebody has a profile, this finds one by its person's name.

    def apply(
        self, decisions: list[Decision], scan: Scan, mail: Mail, milters_before: int | None
    ) -> list[Decision]:
        """There is one decision for each recipient or one for all, before and after."""
        message: _Message | None = None
        for at, recipient in enumerate(mail.recipients):
            if not (profiles := self._profiles_of(recipient)):
                continue
            message = message or _Message(self._settings, scan, mail, milters_before)
            verdict = decisions[min(at, len(decisions) - 1)].verdict
            is_ham = bool(verdict and verdict.label == "ham")
            for profile in profiles:
                if (finding := message.finding_in(profile, is_ham)) and (
                    recipient.resolved or recipient.address
                ):
                    if len(decisions) < len(mail.recipients):
                        decisions = decisions * len(mail.recipients)
                    decisions[at] = with_share(decisions[at], *finding, is_list=bool(message.list_name))
                    break
        return decisions

    @cython.cfunc
    def _profiles_of(self, recipient: Recipient) -> list[Profile]:
        """Return the profiles under the names that all of this recipient's mail goes through."""
        if not (find := self.find_profile):
            return []
        path = self._find_path((recipient.resolved or recipient.path).decode(errors="replace").lower())
        profiles = [profile for name in path if (profile := find(name))]
        # Where no MTA says which domain a bare login has, it is the local user of that name.
        if path and (profile := find(path[-1].partition("@")[0])):
            profiles.append(profile)
        return profiles


@cython.final
@cython.cclass
class _Message:
    """What one message says of its sender. All its recipients share the work."""

    _settings: Settings
    _mail: Mail
    _milters_before: int | None
    _headers: Headers
    _key: int
    _author: str
    list_name: str
    _origin: "Origin | None"

    def __init__(self, settings: Settings, scan: Scan, mail: Mail, milters_before: int | None) -> None:
        self._settings, self._mail, self._milters_before = settings, mail, milters_before
        self._headers, self._key = Headers(scan.content), scan.scanner.model.key
        self._author, self.list_name = claimed_author(self._headers), claimed_list(self._headers)
        self._origin = None

    @cython.cfunc
    def finding_in(self, profile: Profile, is_ham: cython.bint) -> _Finding | None:
        entries = profile.taste.get(self.list_name or self._author)
        wrote_at = profile.sent_at(address_hash(self._key, self._author)) if profile.hashes else 0
        if wrote_at and self._is_expired(wrote_at):
            wrote_at = 0
        taste = entries and self._taste(entries, is_correspondent=bool(wrote_at))
        if taste and taste[0] is Reason.RESCUED:
            return taste
        answer = self._answer(profile, bool(wrote_at)) if wrote_at or not self._mail.sender else None
        if taste and taste[0] is Reason.JUNKED and not (answer and answer[1] > taste[1]):
            return taste  # Of a report and a sent message, the later one says what the person wants.
        # Proof takes long to parse, and could not change what happens to ham.
        if not (answer or is_ham) and wrote_at and self._settings.verifier and self._parsed().is_verified:
            return Reason.CORRESPONDENT, wrote_at
        return answer or taste or None

    def _answer(self, profile: Profile, is_correspondent: bool) -> _Finding | None:
        """Find the person's mail that this is a reply to, or a bounce of."""
        ids = quoted_ids(self._headers)
        if is_correspondent and (sent_at := self._sent_at(profile, ids, self._author)):
            return (Reason.REPLY, sent_at) if self._parsed().author else None
        if self._mail.sender or not self._mail.is_sender_known:
            return None
        ids += returned_ids(self._headers)
        for address in named_addresses(self._headers) if ids else ():
            if profile.sent_at(address_hash(self._key, address)) and (
                sent_at := self._sent_at(profile, ids, address)
            ):
                return Reason.BOUNCE, sent_at
        return None

    def _sent_at(self, profile: Profile, ids: list[bytes], author: str) -> int:
        times = (profile.sent_at(reply_hash(self._key, each, author)) for each in ids)
        return next((each for each in times if each and not self._is_expired(each)), 0)

    def _is_expired(self, sent_at: int) -> bool:
        return sent_at < time.time() - self._settings.correspondents.keep_days * DAY

    def _taste(self, entries: list[Taste], is_correspondent: bool) -> _Finding | None:
        """Proven mail follows reports of proven mail. Other mail follows those of its own network first."""
        source = PROVEN if self._is_proven() else network_of(self._public_client())
        for entry in entries:
            if entry.source == source or (entry.source == UNKNOWN and not self._settings.verifier):
                return Reason.JUNKED if entry.is_spam else Reason.RESCUED, entry.reported_at
        if source == PROVEN:
            return None
        # A verifier that runs after us proves the copy in the mailbox, but never the mail that we scan.
        others = (each for each in entries if each.source != PROVEN or self._milters_before == 0)
        if not (latest := next(others, None)):
            return None
        if not latest.is_spam:
            return Reason.RESCUED_ELSEWHERE, latest.reported_at
        # What was junked from another network may have been a forgery of someone whom the person knows.
        is_known = is_correspondent and not self.list_name
        is_known = is_known or any(each.source != PROVEN and not each.is_spam for each in entries)
        return None if is_known else (Reason.JUNKED, latest.reported_at)

    def _public_client(self) -> bytes:
        return public_client(self._headers, self._settings.site.relays)

    def _is_proven(self) -> bool:
        if not self._settings.verifier:
            return False
        return not (self._parsed().missing_list_proof if self.list_name else self._parsed().missing_proof)

    def _parsed(self) -> "Origin":
        if not self._origin:
            from spamicity.mail.authentication.origin import Origin  # It would slow every command's start.

            mail, verifier = self._mail, self._settings.verifier
            # A delivered copy has no envelope, and its topmost client is one of the site's own hosts.
            client = mail.client_address if mail.content else self._public_client()
            self._origin = Origin(self._headers.message, mail.sender, client, verifier, self._milters_before)
        return self._origin
