"""These checks look at how the MTA is set to call our milter."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from spamicity.admin.doctor.findings import CheckContext, Finding, critical, fine, warning
from spamicity.admin.doctor.host import find_unusable
from spamicity.admin.mta.postfix import Postfix
from spamicity.mail.received import is_within
from spamicity.mta.listeners import Mta, SmtpListener, address_or_none, incoming
from spamicity.settings.values import SocketAddress, networks

_READ_WRITE = os.R_OK | os.W_OK


def milter_socket(context: CheckContext) -> Iterator[Finding]:
    mta, ours, release = context.mta, context.settings.milter.listen, context.settings.release.smtp
    if not ours:
        return
    if not mta:
        yield warning(
            "neither Postfix nor Sendmail was found",
            "give --postfix DIR or --sendmail FILE; for an MTA on another host, --skip socket",
        )
        return
    listeners = incoming(_all_but_release(context))
    if any(each.filters_before_queue for each in listeners):
        yield _after_proxy_filter(context, mta, ours)
        return
    lacking = [each for each in listeners if not each.calls(ours)]
    if not listeners:
        yield critical(f"{mta.name} has no SMTP listener for incoming mail", "give it one on port 25")
    elif len(lacking) == len(listeners) or any(each.is_public for each in lacking):
        yield _not_called(mta, max(lacking, key=lambda each: each.is_public), ours, release)
    elif os.path.exists(ours.path) and (unusable := find_unusable(mta.user, Path(ours.path), _READ_WRITE)):
        is_socket = unusable.is_socket()
        yield critical(
            f"{mta.name}'s user {mta.user} may not use {unusable}",
            f'set milter.socket_group to {mta.user} and socket_mode to "0660"; `spamicity init` has the rest'
            if is_socket
            else f"chmod o+x {shlex.quote(str(unusable))}",
        )
    else:
        listener, at = next(_our_positions(context))
        yield fine(f"{mta.name} calls us as {listener.milters[at].written}")


def _after_proxy_filter(context: CheckContext, mta: Mta, ours: SocketAddress) -> Finding:
    release = context.settings.release.smtp
    after = [each for each in _all_but_release(context) if each.may_follow_filter]
    if calling := [each for each in after if each.calls(ours)]:
        return fine(f"{mta.name} calls us after its smtpd_proxy_filter, at {calling[0].name}")
    text = "with smtpd_proxy_filter, we see no mail unless the listener after the filter calls us"
    return critical(text, *mta.milter_lines(ours, release), mta.reload)


def _not_called(mta: Mta, listener: SmtpListener, ours: SocketAddress, release: SocketAddress) -> Finding:
    # A milter that is written with our path, and yet does not lead to us, is hidden by the chroot.
    milter = next((each for each in listener.milters if address_or_none(each.written) == ours), None)
    if isinstance(mta, Postfix) and ours.path and milter:
        inside = SocketAddress(f"unix:{mta.queue}/spamicity/milter.sock")
        is_inside = Path(ours.path).is_relative_to(mta.queue)
        return critical(
            f"Postfix's {listener.name} is chrooted, so for {milter.written} it looks at {milter.address}",
            *([] if is_inside else [f"set milter.listen to {inside}; `spamicity init` has the rest"]),
            f"in smtpd_milters, write {mta.spelling(ours if is_inside else inside)}",
            mta.reload,
        )
    others = ", ".join(milter.written for milter in listener.milters) or "no milter"
    text = f"{mta.name}'s {listener.name} does not call {ours}; it calls {others}"
    if isinstance(mta, Postfix) and mta.overrides_milters(listener):
        return critical(text, f"remove `-o smtpd_milters` from {listener.name} in master.cf", mta.reload)
    return critical(text, *mta.milter_lines(ours, release), mta.reload)


def milter_order(context: CheckContext) -> Iterator[Finding]:
    findings = [_order(context, listener, at) for listener, at in _our_positions(context)]
    yield from sorted(findings, reverse=True)[:1]


def _order(context: CheckContext, listener: SmtpListener, at: int) -> Finding:
    ours, later = listener.milters[at], listener.milters[at + 1 :]
    if ours.address and any(milter.leads_to(ours.address) for milter in later):
        return warning(f"{listener.name} calls us twice", f"keep only the last {ours.written} in its milters")
    if later:
        return warning(
            f"{later[0].written} comes after us, so it never sees mail that we hold and release",
            f"put {ours.written} last, after every other milter",
        )
    if context.settings.verifier and at == 0:
        return warning(
            "`verifier` is set, but no milter runs before us, so a sender can forge its header",
            "put OpenDKIM, rspamd, or OpenDMARC with its SPF check on, before ours; or remove `verifier`",
        )
    return fine(f"we are the last of {at + 1} milters" if at else "we are the only milter")


def default_action(context: CheckContext) -> Iterator[Finding]:
    actions = {listener.milters[at].on_failure for listener, at in _our_positions(context)}
    if not (context.mta and actions):
        return
    fix = context.mta.fail_open, context.mta.reload
    if "reject" in actions:
        yield critical("while the daemon is down, all mail is refused for good (reject)", *fix)
    elif stopping := actions - {"accept"}:
        yield warning(f"while the daemon is down, no mail is delivered ({min(stopping)})", *fix)
    else:
        yield fine("while the daemon is down, mail is delivered unfiltered")


def local_mail(context: CheckContext) -> Iterator[Finding]:
    """`non_smtpd_milters = $smtpd_milters` is common, and takes in our milter unasked."""
    mta, ours = context.mta, context.settings.milter.listen
    if not (ours and isinstance(mta, Postfix)):
        return
    is_trusted = is_within(b"127.0.0.1", networks(context.settings.trusted_networks))
    if is_trusted or not any(milter.leads_to(ours) for milter in mta.local_milters()):
        yield fine("mail from the sendmail command is not scanned")
    else:
        yield warning(
            "mail from the sendmail command to your own people is scanned, so cron's mail may be held",
            "list only your other milters in non_smtpd_milters",
            mta.reload,
        )


def _all_but_release(context: CheckContext) -> list[SmtpListener]:
    return [each for each in context.smtp_listeners if not each.answers_at(context.settings.release.smtp)]


def _our_positions(context: CheckContext) -> Iterator[tuple[SmtpListener, int]]:
    """Yield each incoming listener that calls us, with our first index among its milters."""
    if ours := context.settings.milter.listen:
        for listener in incoming(_all_but_release(context)):
            if (at := listener.position_of(ours)) is not None:
                yield listener, at
