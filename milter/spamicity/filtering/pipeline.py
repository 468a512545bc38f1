"""The one path from an envelope and a message's bytes to each recipient's decision.

The milter, the spamd server, `filter`, `score`, `explain` and the Python API all call it.
"""

import os
import re
from collections.abc import Callable
from functools import cache, partial
from io import BytesIO
from typing import IO

from msgspec import Struct
from msgspec.structs import replace

from spamicity.classifier.costs import Action
from spamicity.classifier.thresholds import Verdict
from spamicity.filtering.decision import UNSCANNED, Decision
from spamicity.filtering.personal import PersonalShares
from spamicity.filtering.policy import PathFinder, Policies
from spamicity.filtering.profiles import Profile, read_profile
from spamicity.filtering.scan import Scan, Scanner
from spamicity.mail.received import real_client
from spamicity.mail.rewrite import raw_headers
from spamicity.protocols.transaction import Mail, Recipient, bare
from spamicity.settings.schema import Settings
from spamicity.store.database import Database, exists
from spamicity.store.engine import Unavailable
from spamicity.store.profile_version import profile_version
from spamicity.store.schema import HELD
from spamicity.store.sender_rules import SenderRules
from spamicity.training.loading import load_model
from spamicity.util import log

Message = bytes | IO[bytes]

_QUEUE_ID = re.compile(rb" id ([\w.-]{1,64})(?:[ ;]|$)")
_LOCK_TIMEOUT = 2.0
_TAG = Action.TAG  # Up to this action, only a policy can change the verdict's.


class Result(Struct, frozen=True, gc=False):
    """What became of one message. After a fault it has the error, and every recipient's copy passes."""

    decisions: list[Decision]  # There is one for each recipient, or one for all.
    scan: Scan | None = None
    error: BaseException | None = None

    def checked(self) -> tuple[Scan, Verdict]:
        """Return the scan and the first recipient's verdict. Raise the error, if there was one."""
        decision = self.decisions[0]
        if not (self.scan and decision.verdict):
            raise self.error or AssertionError
        if decision.action is decision.verdict.action:
            return self.scan, decision.verdict
        return self.scan, replace(decision.verdict, action=decision.action)


class Pipeline:
    """Scans a message and applies each recipient's policy. It never raises, so a fault loses no mail."""

    def __init__(self, settings: Settings, scan: Callable[[Message], Scan], find_path: PathFinder) -> None:
        self.settings = settings
        self.policies = Policies(settings, find_path)
        self.personal = PersonalShares(settings, find_path)
        self._scan = scan

    def run(self, message: Message, mail: Mail | None, milters_before: int | None = None) -> Result:
        """Without `mail`, no policy applies. `milters_before` comes from the MTA's configuration."""
        try:
            scan = self._scan(message)
            if mail is None or (self.policies.are_uniform and scan.verdict.action <= _TAG):
                decisions = [Decision(scan.verdict.action, scan.verdict, scan.verdict.note)]
            else:
                decisions = self.policies.decide(scan, mail, milters_before)
            if mail is not None and self.personal.find_profile:
                decisions = self.personal.apply(decisions, scan, mail, milters_before)
            return Result(decisions, scan)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in a Rust library is no Exception.
            return Result([UNSCANNED], None, error)

    def run_delivered(self, recipient: str, message: Message) -> Result:
        """Judge a message that has no envelope any more. With no recipient, the default policy applies."""
        if self.policies.are_uniform and not recipient:
            return self.run(message, None)
        file = BytesIO(message) if isinstance(message, bytes) else message
        return self.run(message, self.recover_envelope(file, 0, os.fsencode(recipient)))

    def recover_envelope(self, message: IO[bytes], size: int, recipient: bytes) -> Mail:
        """Read what stands in for the envelope from the headers that our MTA wrote, and rewind the file."""
        headers = raw_headers(message)
        message.seek(0)
        queue_id = _QUEUE_ID.search(headers.value(b"received"))
        sender = headers.value(b"x-envelope-from") or headers.value(b"return-path")
        return Mail(
            client_address=real_client(headers, self.settings.site.relays) or b"",
            server_name=b"",
            queue_id=queue_id[1] if queue_id else b"",
            login=b"",
            sender=bare(sender),
            sender_options=[],
            recipients=[Recipient(bare(recipient))] if recipient else [],
            subject=headers.value(b"subject"),
            size=size,
            content=b"",
            is_sender_known=bool(sender),
        )


def load_pipeline(settings: Settings) -> Pipeline:
    """Return a pipeline with the stored model, sender rules and profiles, for a command or the API."""

    @cache
    def path_finder() -> PathFinder:
        from spamicity.people.directory import Directory  # Most runs name no recipient, and never need it.

        return Directory(settings).path_of

    pipeline = Pipeline(settings, Scanner(load_model(settings), settings).scan, lambda to: path_finder()(to))
    if exists(settings, HELD):
        try:
            with Database(settings, HELD, _LOCK_TIMEOUT) as database:
                pipeline.policies.use_stored_rules(SenderRules(database).find())
                has_profiles = any(profile_version(database)[1:])
            pipeline.personal.find_profile = cache(partial(_load_profile, settings)) if has_profiles else None
        except Unavailable as error:
            log.warning(f"the allowed and blocked senders, and people's taste, are not known: {error}")
    return pipeline


def _load_profile(settings: Settings, person: str) -> Profile | None:
    try:
        with Database(settings, HELD, _LOCK_TIMEOUT) as database:
            return read_profile(database, person)
    except Unavailable as error:
        log.warning(f"the recipient's taste and correspondents are not known: {error}")
        return None
