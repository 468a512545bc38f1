"""What the milter does with one message. Whatever fails here, the message is delivered."""

import time
from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import IO

from msgspec.structs import replace

from spamicity.bayes.costs import Action
from spamicity.daemon.context import Context
from spamicity.daemon.policy import Decision
from spamicity.daemon.relays import is_released, real_client
from spamicity.daemon.spool import FileSpool
from spamicity.errors import SpamicityError, describe
from spamicity.marks import verdict_headers
from spamicity.message.hops import is_within
from spamicity.message.subject import tagged
from spamicity.protocols.mail import PROBE_ID, Answer, Fate, Mail, bare
from spamicity.quarantine.envelope import Envelope, new_id, recipient_key
from spamicity.quarantine.maildir import Maildir
from spamicity.rewrite import raw_head
from spamicity.scan import Scan
from spamicity.settings.values import networks

# An answer that takes the disk or a large scan, to be worked out off the event loop.
Deferred = Callable[[], Answer]

_PROBE_ID = PROBE_ID.encode()
_PASS, _TAG, _QUARANTINE, _REJECT = Action  # Looking up an enum's member is slow.
_DELIVER, _HOLD = Fate.DELIVER, Fate.HOLD


class MailFilter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._journal = context.journal
        self._settings = settings = context.settings
        self._trusted = networks(settings.trusted_networks)
        self._relays = networks(settings.relays)
        self._maildir = Maildir(settings.state_dir)

    def open_spool(self) -> FileSpool:
        return FileSpool(self._settings.state_dir)

    def handle(self, mail: Mail) -> Answer | Deferred:
        return self._guarded(mail) if isinstance(mail.content, bytes) else partial(self._at_once, mail)

    def _at_once(self, mail: Mail) -> Answer:
        answer = self._guarded(mail)
        return answer if isinstance(answer, Answer) else answer()

    def _guarded(self, mail: Mail) -> Answer | Deferred:
        try:
            return self._judge(mail)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in a Rust library is no Exception.
            self._journal.unscanned(mail, describe(error))
            shadow = self._settings.shadow
            return Answer(_DELIVER, not shadow, verdict_headers(None, _PASS, shadow))

    def _judge(self, mail: Mail) -> Answer | Deferred:
        context = self._context
        relayed = bool(self._relays) and is_within(mail.client_address, self._relays)
        relayed_head = raw_head(_opened(mail)) if relayed else None
        if relayed_head:
            mail.client_address = real_client(relayed_head, self._relays) or mail.client_address
        if mail.authenticated or (self._trusted and is_within(mail.client_address, self._trusted)):
            self._journal.skipped(mail, "authenticated" if mail.authenticated else "trusted")
            return Answer()
        scanner = context.scanner()
        scan = context.timed_scan(scanner, mail.content if isinstance(mail.content, bytes) else _opened(mail))
        if relayed_head and is_released(relayed_head, scanner.model.key, scan.content, mail.recipients):
            self._journal.skipped(mail, "released")
            return Answer()
        decisions = [Decision(scan.verdict.action, scan.verdict)]
        if mail.recipients and not context.policies.are_uniform:
            recipients = [recipient_key(bare(recipient)) for recipient in mail.recipients]
            decisions = context.policies.decide(
                scanner, scan, bare(mail.sender), mail.client_address, recipients
            )
        return self._act(mail, scan, decisions)

    def _act(self, mail: Mail, scan: Scan, decisions: list[Decision]) -> Answer | Deferred:
        """There is one decision for each recipient, or one for all."""
        mildest = min(decisions, key=_severity) if len(decisions) > 1 else decisions[0]
        if mail.queue_id == _PROBE_ID:  # Judged like any mail, but never held or recorded.
            return Answer(headers=verdict_headers(mildest.verdict, mildest.action, True))
        if self._settings.shadow:
            self._journal.judged(mail, scan, replace(mildest, note="shadow"))
            return Answer(headers=verdict_headers(mildest.verdict, mildest.action, True, mildest.note))
        if mildest.action is _REJECT:
            self._journal.judged(mail, scan, mildest)
            return Answer(Fate.REJECT)
        if self._settings.quarantine.method == "hold":  # The MTA's queue holds for all or for none.
            hold = mildest.action is _QUARANTINE and mail.may_hold
            return self._deliver(mail, scan, mildest, _HOLD if hold else _DELIVER)
        if mildest.action is _QUARANTINE:
            return partial(self._hold, mail, scan, mildest, mail.recipients)
        if len(decisions) > 1 and mail.may_drop_recipients:
            # Mail cannot be refused for only some of its recipients, so theirs is held.
            held = [
                to for to, each in zip(mail.recipients, decisions, strict=True) if each.action >= _QUARANTINE
            ]
            if held:
                return partial(self._hold, mail, scan, mildest, held)
        return self._deliver(mail, scan, mildest)

    def _hold(self, mail: Mail, scan: Scan, mildest: Decision, recipients: list[bytes]) -> Answer:
        envelope = Envelope(
            new_id(),
            time.time(),
            mail.queue_id,
            scan.verdict.score,
            bare(mail.sender),
            mail.sender_options,
            [bare(recipient) for recipient in recipients],
        )
        try:
            if not recipients or (isinstance(mail.content, FileSpool) and not mail.content.is_whole):
                raise SpamicityError("we do not have all of it")
            self._maildir.hold(envelope, _opened(mail), mail.server_name or b"unknown")
        except (OSError, SpamicityError) as error:
            self._journal.hold_failed(mail, describe(error))
            return self._deliver(mail, scan, replace(mildest, note="hold-failed"))
        if mildest.action is _QUARANTINE:
            self._journal.judged(mail, scan, mildest, envelope.id)
            return Answer(Fate.DISCARD)
        return replace(self._deliver(mail, scan, mildest, held_as=envelope.id), drop_recipients=recipients)

    def _deliver(
        self, mail: Mail, scan: Scan, decision: Decision, fate: Fate = _DELIVER, held_as: str = ""
    ) -> Answer:
        if fate is _DELIVER and decision.action > _TAG:
            decision = replace(decision, action=_TAG)
        self._journal.judged(mail, scan, decision, held_as)
        # Mail leaves the MTA's hold queue only when somebody wants it, so it must not be filed as junk then.
        shown = _PASS if fate is _HOLD else decision.action
        tag = self._settings.subject_tag
        subject = tagged(mail.subject or b"", tag) if tag and shown is _TAG else None
        return Answer(fate, True, verdict_headers(decision.verdict, shown, False, decision.note), subject)


def _severity(decision: Decision) -> Action:
    return decision.action


def _opened(mail: Mail) -> IO[bytes]:
    if isinstance(mail.content, bytes):
        return BytesIO(mail.content)
    assert isinstance(mail.content, FileSpool)
    return mail.content.rewound()
