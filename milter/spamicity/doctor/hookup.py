"""Checks of how the MTA is set to call our milter."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from spamicity.doctor.access import first_barrier
from spamicity.doctor.findings import Finding, Patient, critical, fine, warning
from spamicity.message.hops import is_within
from spamicity.mta.postfix import Postfix
from spamicity.mta.wiring import Entrance, Hook, Mta, address_or_none, incoming
from spamicity.settings.values import Address, networks

_USE = os.R_OK | os.W_OK


def socket_as_seen(patient: Patient) -> Iterator[Finding]:
    mta, ours = patient.mta, patient.settings.milter.listen
    if not ours:
        return
    if not mta:
        yield warning(
            "neither Postfix nor Sendmail was found",
            "give --postfix DIR or --sendmail FILE; for an MTA on another host, --skip socket",
        )
        return
    entrances = _incoming(patient)
    if any(each.filters_before_queue for each in entrances):
        yield _after_proxy_filter(patient, mta, ours)
        return
    lacking = [each for each in entrances if not any(hook.leads_to(ours) for hook in each.hooks)]
    if not entrances:
        yield critical(f"{mta.name} has no SMTP listener for incoming mail", "give it one on port 25")
    elif len(lacking) == len(entrances) or any(each.is_public for each in lacking):
        yield _not_called(
            mta, max(lacking, key=lambda each: each.is_public), ours, patient.settings.release.smtp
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
        entrance, at = next(_places(patient))
        yield fine(f"{mta.name} calls us as {entrance.hooks[at].written}")


def _after_proxy_filter(patient: Patient, mta: Mta, ours: Address) -> Finding:
    release = patient.settings.release.smtp
    after = [each for each in patient.entrances if each.may_follow_filter and not each.answers_at(release)]
    if calling := [each for each in after if each.position_of(ours) is not None]:
        return fine(f"{mta.name} calls us after its smtpd_proxy_filter, at {calling[0].name}")
    text = "with smtpd_proxy_filter, we see no mail unless the listener after the filter calls us"
    return critical(text, *mta.milter_lines(ours, release), mta.reload)


def _not_called(mta: Mta, entrance: Entrance, ours: Address, release: Address) -> Finding:
    if isinstance(mta, Postfix) and (hook := _lost_in_chroot(entrance, ours)):
        inside = Address(f"unix:{mta.queue}/spamicity/milter.sock")
        is_inside = Path(ours.path).is_relative_to(mta.queue)
        return critical(
            f"Postfix's {entrance.name} is chrooted, so for {hook.written} it looks at {hook.address}",
            *([] if is_inside else [f"set milter.listen to {inside}; `spamicity init` has the rest"]),
            f"in smtpd_milters, write {mta.spelling(ours if is_inside else inside)}",
            mta.reload,
        )
    others = ", ".join(hook.written for hook in entrance.hooks) or "no milter"
    text = f"{mta.name}'s {entrance.name} does not call {ours}; it calls {others}"
    if isinstance(mta, Postfix) and mta.overrides_milters(entrance):
        return critical(text, f"remove `-o smtpd_milters` from {entrance.name} in master.cf", mta.reload)
    return critical(text, *mta.milter_lines(ours, release), mta.reload)


def _lost_in_chroot(entrance: Entrance, ours: Address) -> Hook | None:
    return next(
        (hook for hook in entrance.hooks if ours.path and address_or_none(hook.written) == ours), None
    )


def milter_order(patient: Patient) -> Iterator[Finding]:
    findings = [_order(patient, entrance, at) for entrance, at in _places(patient)]
    yield from sorted(findings, reverse=True)[:1]


def _order(patient: Patient, entrance: Entrance, at: int) -> Finding:
    ours, later = entrance.hooks[at], entrance.hooks[at + 1 :]
    if ours.address and any(hook.leads_to(ours.address) for hook in later):
        return warning(f"{entrance.name} calls us twice", f"keep only the last {ours.written} in its milters")
    if later:
        return warning(
            f"{later[0].written} comes after us, so it never sees mail that we hold and release",
            f"put {ours.written} last, after virus scanners and DKIM or DMARC verifiers",
        )
    if patient.settings.verifier and at == 0:
        return warning(
            "`verifier` is set, but no milter runs before us, so a sender can forge its header",
            "put your DKIM or DMARC milter before ours, or remove `verifier`",
        )
    return fine(f"we are the last of {at + 1} milters" if at else "we are the only milter")


def default_action(patient: Patient) -> Iterator[Finding]:
    actions = {entrance.hooks[at].on_failure for entrance, at in _places(patient)}
    if not (patient.mta and actions):
        return
    fix = patient.mta.fail_open, patient.mta.reload
    if "reject" in actions:
        yield critical("while the daemon is down, all mail is refused for good (reject)", *fix)
    elif stopping := actions - {"accept"}:
        yield warning(f"while the daemon is down, no mail is delivered ({min(stopping)})", *fix)
    else:
        yield fine("while the daemon is down, mail is delivered unfiltered")


def local_mail(patient: Patient) -> Iterator[Finding]:
    """`non_smtpd_milters = $smtpd_milters` is common, and takes in our milter unasked."""
    mta, ours = patient.mta, patient.settings.milter.listen
    if not (ours and isinstance(mta, Postfix)):
        return
    is_trusted = is_within(b"127.0.0.1", networks(patient.settings.trusted_networks))
    if is_trusted or not any(hook.leads_to(ours) for hook in mta.local_hooks()):
        yield fine("mail from the sendmail command is not scanned")
    else:
        yield warning(
            "mail from the sendmail command to your own people is scanned, so cron's mail may be held",
            "list only your other milters in non_smtpd_milters",
            mta.reload,
        )


def _incoming(patient: Patient) -> list[Entrance]:
    """Port 25's listeners, or else all but the one for releases."""
    return incoming(
        [each for each in patient.entrances if not each.answers_at(patient.settings.release.smtp)]
    )


def _places(patient: Patient) -> Iterator[tuple[Entrance, int]]:
    """Each listener that calls us, and our first place among its milters."""
    if ours := patient.settings.milter.listen:
        for entrance in _incoming(patient):
            if (at := entrance.position_of(ours)) is not None:
                yield entrance, at
