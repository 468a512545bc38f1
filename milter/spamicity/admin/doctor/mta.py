"""Checks of how the MTA is set to call our milter."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from spamicity.admin.doctor.access import first_barrier
from spamicity.admin.doctor.findings import CheckContext, Finding, critical, fine, warning
from spamicity.admin.mta.listeners import Milter, Mta, SmtpListener, address_or_none, incoming
from spamicity.admin.mta.postfix import Postfix
from spamicity.mail.received import is_within
from spamicity.settings.values import SocketAddress, networks

_USE = os.R_OK | os.W_OK


def socket_as_seen(context: CheckContext) -> Iterator[Finding]:
    mta, ours = context.mta, context.settings.milter.listen
    if not ours:
        return
    if not mta:
        yield warning(
            "neither Postfix nor Sendmail was found",
            "give --postfix DIR or --sendmail FILE; for an MTA on another host, --skip socket",
        )
        return
    smtp_listeners = _incoming(context)
    if any(each.filters_before_queue for each in smtp_listeners):
        yield _after_proxy_filter(context, mta, ours)
        return
    lacking = [each for each in smtp_listeners if not any(entry.leads_to(ours) for entry in each.milters)]
    if not smtp_listeners:
        yield critical(f"{mta.name} has no SMTP listener for incoming mail", "give it one on port 25")
    elif len(lacking) == len(smtp_listeners) or any(each.is_public for each in lacking):
        yield _not_called(
            mta, max(lacking, key=lambda each: each.is_public), ours, context.settings.release.smtp
        )
    elif (
        ours.path
        and os.path.exists(ours.path)
        and (barrier := first_barrier(mta.user, Path(ours.path), _USE))
    ):
        is_socket = barrier.is_socket()
        yield critical(
            f"{mta.name}'s user {mta.user} may not use {barrier}",
            f'set milter.socket_group to {mta.user} and socket_mode to "0660"; `spamicity init` has the rest'
            if is_socket
            else f"chmod o+x {shlex.quote(str(barrier))}",
        )
    else:
        smtp_listener, at = next(_places(context))
        yield fine(f"{mta.name} calls us as {smtp_listener.milters[at].written}")


def _after_proxy_filter(context: CheckContext, mta: Mta, ours: SocketAddress) -> Finding:
    release = context.settings.release.smtp
    after = [
        each for each in context.smtp_listeners if each.may_follow_filter and not each.answers_at(release)
    ]
    if calling := [each for each in after if each.position_of(ours) is not None]:
        return fine(f"{mta.name} calls us after its smtpd_proxy_filter, at {calling[0].name}")
    text = "with smtpd_proxy_filter, we see no mail unless the listener after the filter calls us"
    return critical(text, *mta.milter_lines(ours, release), mta.reload)


def _not_called(
    mta: Mta, smtp_listener: SmtpListener, ours: SocketAddress, release: SocketAddress
) -> Finding:
    if isinstance(mta, Postfix) and (entry := _lost_in_chroot(smtp_listener, ours)):
        inside = SocketAddress(f"unix:{mta.queue}/spamicity/milter.sock")
        is_inside = Path(ours.path).is_relative_to(mta.queue)
        return critical(
            f"Postfix's {smtp_listener.name} is chrooted, so for {entry.written} it looks at {entry.address}",
            *([] if is_inside else [f"set milter.listen to {inside}; `spamicity init` has the rest"]),
            f"in smtpd_milters, write {mta.spelling(ours if is_inside else inside)}",
            mta.reload,
        )
    others = ", ".join(entry.written for entry in smtp_listener.milters) or "no milter"
    text = f"{mta.name}'s {smtp_listener.name} does not call {ours}; it calls {others}"
    if isinstance(mta, Postfix) and mta.overrides_milters(smtp_listener):
        return critical(text, f"remove `-o smtpd_milters` from {smtp_listener.name} in master.cf", mta.reload)
    return critical(text, *mta.milter_lines(ours, release), mta.reload)


def _lost_in_chroot(smtp_listener: SmtpListener, ours: SocketAddress) -> Milter | None:
    return next(
        (entry for entry in smtp_listener.milters if ours.path and address_or_none(entry.written) == ours),
        None,
    )


def milter_order(context: CheckContext) -> Iterator[Finding]:
    findings = [_order(context, smtp_listener, at) for smtp_listener, at in _places(context)]
    yield from sorted(findings, reverse=True)[:1]


def _order(context: CheckContext, smtp_listener: SmtpListener, at: int) -> Finding:
    ours, later = smtp_listener.milters[at], smtp_listener.milters[at + 1 :]
    if ours.address and any(entry.leads_to(ours.address) for entry in later):
        return warning(
            f"{smtp_listener.name} calls us twice", f"keep only the last {ours.written} in its milters"
        )
    if later:
        return warning(
            f"{later[0].written} comes after us, so it never sees mail that we hold and release",
            f"put {ours.written} last, after virus scanners and DKIM or DMARC verifiers",
        )
    if context.settings.verifier and at == 0:
        return warning(
            "`verifier` is set, but no milter runs before us, so a sender can forge its header",
            "put your DKIM or DMARC milter before ours, or remove `verifier`",
        )
    return fine(f"we are the last of {at + 1} milters" if at else "we are the only milter")


def default_action(context: CheckContext) -> Iterator[Finding]:
    actions = {smtp_listener.milters[at].on_failure for smtp_listener, at in _places(context)}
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
    if is_trusted or not any(entry.leads_to(ours) for entry in mta.local_milters()):
        yield fine("mail from the sendmail command is not scanned")
    else:
        yield warning(
            "mail from the sendmail command to your own people is scanned, so cron's mail may be held",
            "list only your other milters in non_smtpd_milters",
            mta.reload,
        )


def _incoming(context: CheckContext) -> list[SmtpListener]:
    """Port 25's listeners, or else all but the one for releases."""
    return incoming(
        [each for each in context.smtp_listeners if not each.answers_at(context.settings.release.smtp)]
    )


def _places(context: CheckContext) -> Iterator[tuple[SmtpListener, int]]:
    """Each listener that calls us, and our first place among its milters."""
    if ours := context.settings.milter.listen:
        for smtp_listener in _incoming(context):
            if (at := smtp_listener.position_of(ours)) is not None:
                yield smtp_listener, at
