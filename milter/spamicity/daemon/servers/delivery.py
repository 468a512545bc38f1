"""This module carries out the decisions: by an answer to the MTA, by holding, or by submitting copies.

A milter's answer is one for all recipients, and deleting some of them is unsafe: where the MTA has merged
a recipient with a member of an alias, deleting the alias loses that person's mail. So when the actions
differ, we submit one copy for each action through the release listener, and discard the original.
"""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

from msgspec.structs import replace

from spamicity.classifier.costs import Action
from spamicity.daemon.context import Context
from spamicity.daemon.servers.spool import FileSpool, open_content
from spamicity.filtering.decision import Decision, Group, group_by_action
from spamicity.filtering.scan import Scan
from spamicity.mail.received import client_of
from spamicity.mail.rewrite import rewrite_message
from spamicity.mail.subject import tagged
from spamicity.people.resolution import CATCH_ALL_NAME
from spamicity.protocols.smtp_client import received_field, submit
from spamicity.protocols.transaction import Answer, Disposition, Mail, Recipient
from spamicity.quarantine.envelope import HELD_BY_MODEL, HELD_BY_RULE, Envelope, new_id
from spamicity.quarantine.maildir import Maildir
from spamicity.store.held_limits import EVERYONE
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.threads import WatchedExecutor

_PASS, _TAG, _QUARANTINE, _REJECT = Action  # Looking up an enum's member is slow.
_DELIVER, _HOLD = Disposition.DELIVER, Disposition.HOLD
_MAX_SUBMISSIONS = 8  # At one time, in one worker.


class Deferred(NamedTuple):
    """Work that takes the disk, the network or a large scan, and so must be done off the event loop."""

    work: Callable[[], "Answer | Deferred"]
    executor: Executor | None = None


class Delivery:
    """Gives each recipient of a message their own action."""

    def __init__(self, context: Context) -> None:
        self._recorder, self._retries = context.recorder, context.retries
        self._settings, self._counters = context.settings, context.counters
        self._directory = context.directory
        self._uses_maildir = context.settings.quarantine.method == "maildir"
        self._maildir = Maildir(context.settings.state_dir)
        # A release listener that hangs must not take the threads that hold and scan other mail.
        self._submitters = WatchedExecutor(_MAX_SUBMISSIONS, "submitting")

    def act(self, mail: Mail, scan: Scan, decisions: list[Decision], may_submit: bool) -> Answer | Deferred:
        """`may_submit` says that mail through the release listener arrives as this message would."""
        if len(decisions) > 1 or decisions[0].action > _TAG:
            if all(each.action is _REJECT for each in decisions):
                self._recorder.record(mail, scan, Group(_REJECT, mail.recipients, decisions))
                return Answer(Disposition.REJECT)
            may_hold = may_submit if self._uses_maildir else mail.may_hold
            decisions = [_possible(each, may_hold) for each in decisions]
            if self._uses_maildir and may_hold:
                decisions = self._within_limits(mail.recipients, decisions)
        groups = group_by_action(mail.recipients, decisions)
        is_held = groups[-1].action is _QUARANTINE
        if len(groups) == 1:
            if is_held and self._uses_maildir:
                return Deferred(partial(self._hold_all, mail, scan, groups[0]))
            if is_held or not (mail.has_too_many_forged and may_submit):
                return self._deliver(mail, scan, groups[0])
        if may_submit and (self._uses_maildir or not is_held):
            return Deferred(partial(self._split, mail, scan, groups), self._submitters)
        return self._without_copies(mail, scan, groups, "no copy can be submitted")

    def _within_limits(self, recipients: list[Recipient], decisions: list[Decision]) -> list[Decision]:
        """Tag the copies for which the quarantine has no room."""
        if not recipients or all(each.action is not _QUARANTINE for each in decisions):
            return decisions
        is_full = self._counters.usage.fullness(EVERYONE, self._settings.quarantine) >= 1
        each_own = decisions if len(decisions) > 1 else decisions * len(recipients)
        changed = [
            replace(decision, action=_TAG, note="quarantine-full" if is_full else "share-full")
            if decision.action is _QUARANTINE and (is_full or self._is_share_full(recipient))
            else decision
            for recipient, decision in zip(recipients, each_own, strict=True)
        ]
        if changed == each_own:
            return decisions
        self._counters.add("tagged_for_room")
        return changed

    def _is_share_full(self, recipient: Recipient) -> bool:
        resolution = self._directory.known_resolution_of(recipient.key)
        names = resolution.path
        if resolution.is_temporary:
            # Each address of a flood to a catch-all is new, so the tables have not been asked about it yet.
            names += self._directory.known_path_of(f"{CATCH_ALL_NAME}@{recipient.key.rpartition('@')[2]}")
        return any(self._counters.usage.fullness(name, self._settings.quarantine) >= 1 for name in names)

    def _deliver(self, mail: Mail, scan: Scan, group: Group) -> Answer:
        """Let the MTA deliver the original, or keep it in its hold queue."""
        self._recorder.record(mail, scan, group)
        decision, is_held = group.shared_decision, group.action is _QUARANTINE
        # Mail leaves the MTA's hold queue only when somebody wants it, so it must not be filed as junk then.
        headers, _, tag = (replace(decision, action=_PASS) if is_held else decision).edits(self._settings)
        subject = tagged(mail.subject or b"", tag) if tag else None
        return Answer(_HOLD if is_held else _DELIVER, True, headers, subject)

    def _hold_all(self, mail: Mail, scan: Scan, group: Group) -> Answer:
        if self._hold(mail, scan, group):
            return Answer(Disposition.DISCARD)
        return self._deliver(mail, scan, group.with_action(_TAG, "hold-failed"))

    def _split(self, mail: Mail, scan: Scan, groups: list[Group]) -> Answer:
        first, *others = groups
        if problem := self._submit(mail, scan, first):
            return self._without_copies(mail, scan, groups, problem)
        # The sender's next try would now bring a duplicate, so each of these has a second way to go.
        for group in others:
            if group.action is _QUARANTINE:
                is_safe = self._hold(mail, scan, group) or not self._submit(
                    mail, scan, group.with_action(_TAG, "hold-failed")
                )
            else:
                may_hold = not any(each.share for each in group.decisions)
                is_safe = not self._submit(mail, scan, group) or (
                    may_hold and self._hold(mail, scan, group.with_action(_QUARANTINE, "submit-failed"))
                )
            if not is_safe:
                return self._without_copies(mail, scan, groups, "a copy could be neither submitted nor held")
        return Answer(Disposition.DISCARD)

    def _without_copies(self, mail: Mail, scan: Scan, groups: list[Group], problem: str) -> Answer:
        if len(groups) == 1:
            return self._deliver(mail, scan, groups[0])
        # One person's taste must not delay the others' mail, so without it they may all get the original.
        by_recipient = [each for group in groups for each in group.decisions]
        decisions = [_possible(each.without_share, False) if each.share else each for each in by_recipient]
        plain = group_by_action([each for group in groups for each in group.recipients], decisions)
        if len(plain) == 1:
            return self._deliver(mail, scan, plain[0])
        if not mail.is_smtp:
            mildest = plain[0]
            return self._deliver(
                mail,
                scan,
                Group(mildest.action, mail.recipients, [replace(mildest.shared_decision, note="")]),
            )
        for group in groups:
            for recipient in group.recipients:
                self._retries.expect(mail.sender, recipient, group.action)
        self._recorder.warn(mail, f"deferred, so that its sender splits it by recipient: {problem}")
        return Answer(Disposition.DEFER)

    def _hold(self, mail: Mail, scan: Scan, group: Group) -> bool:
        is_models = any(each.verdict and each.verdict.action > _TAG for each in group.decisions)
        envelope = Envelope(
            new_id(),
            time.time(),
            mail.queue_id,
            scan.verdict.score,
            mail.sender,
            mail.sender_options,
            group.recipients,
            HELD_BY_MODEL if is_models else HELD_BY_RULE,
        )
        try:
            self._maildir.hold(envelope, _whole(mail), mail.server_name or b"unknown")
        except (OSError, SpamicityError) as error:
            self._recorder.warn(
                mail, f"delivered, as it could not be held: {describe(error)}", "hold_failures"
            )
            return False
        shares = [self._directory.known_path_of(each.key)[-1] for each in group.recipients]
        self._counters.usage.add(shares, mail.size)
        self._recorder.record(mail, scan, group, envelope.id)
        return True

    def _submit(self, mail: Mail, scan: Scan, group: Group) -> str:
        """Return what went wrong, or nothing once the MTA has the copy."""
        route = self._settings.release.smtp
        try:
            content = _whole(mail)
            received = received_field(content, mail.server_name or b"unknown", mail.queue_id or b"unknown")
            blocks = rewrite_message(content, *group.shared_decision.edits(self._settings))
            submit(
                route,
                client_of(received),
                mail.sender,
                mail.sender_options,
                group.recipients,
                chain([received], blocks),
            )
        except (OSError, SpamicityError) as error:
            return f"{route.host_port}: {describe(error)}"
        self._recorder.record(mail, scan, group)
        return ""


def _whole(mail: Mail) -> IO[bytes]:
    if not mail.recipients or (isinstance(mail.content, FileSpool) and not mail.content.is_whole):
        raise SpamicityError("we do not have all of it")
    return open_content(mail.content)


def _possible(decision: Decision, may_hold: bool) -> Decision:
    """Mail cannot be refused for only some of its recipients, so theirs is held, or else tagged."""
    if decision.action <= _TAG:
        return decision
    if may_hold:
        return decision if decision.action is _QUARANTINE else replace(decision, action=_QUARANTINE)
    return replace(decision, action=_TAG, note=decision.note or "cannot-hold")
