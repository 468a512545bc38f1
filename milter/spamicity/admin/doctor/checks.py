"""This module lists the checks of `doctor`, and runs them in that order."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from spamicity.admin.doctor import host, learning, mta, page, people, probes, quarantine
from spamicity.admin.doctor.findings import CheckContext, Finding, critical
from spamicity.mta.listeners import Mta
from spamicity.settings.load import load_settings, settings_path
from spamicity.settings.mta import MtaSettings
from spamicity.store.engine import Unavailable
from spamicity.util.errors import SpamicityError, describe

_FIX_DATABASE = "start the database, end what locks it, or correct the `database` setting"

CHECKS: dict[str, Callable[[CheckContext], Iterator[Finding]]] = {
    "settings": host.settings_file,
    "ownership": host.ownership,
    "socket": mta.milter_socket,
    "order": mta.milter_order,
    "default-action": mta.default_action,
    "local-mail": mta.local_mail,
    "message": probes.test_message,
    "release": probes.release_listener,
    "holding": probes.holding,
    "digests": probes.digest_relaying,
    "bounces": probes.bounce_route,
    "links": page.links,
    "password": page.password,
    "languages": page.languages,
    "people": people.people,
    "stage": learning.model_stage,
    "age": learning.model_age,
    "feedback": learning.feedback,
    "flagged": learning.flagged_share,
    "unreviewed": learning.unreviewed_mail,
    "limits": quarantine.limits,
    "disk": host.disk_space,
    "compiled": host.compiled_code,
}


def run_checks(
    config: Path | None, choose_mta: Callable[[MtaSettings], Mta | None], skipped: Collection[str]
) -> Iterator[tuple[str, Finding]]:
    try:
        settings = load_settings(config)
        context = CheckContext(settings_path(config), settings, choose_mta(settings.mta))
    except (SpamicityError, OSError) as error:
        yield "settings", _as_finding(error, "correct it, or write a new file with `spamicity init`")
        return
    faults = set()
    for name, check in CHECKS.items():
        try:
            if name not in skipped:
                yield from ((name, finding) for finding in check(context))
        except (SpamicityError, OSError) as error:
            if describe(error) not in faults:  # A lost database stops several checks, but is one fault.
                faults.add(describe(error))
                yield name, _as_finding(error, "put that right, and run `doctor` again")


def _as_finding(error: Exception, default_fix: str) -> Finding:
    problem, _, fix = describe(error).partition("; ")
    return critical(problem, fix or (_FIX_DATABASE if isinstance(error, Unavailable) else default_fix))
