"""Every check, in the order of the report."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from spamicity.doctor import hookup, host, learning, route
from spamicity.doctor.findings import Finding, Patient, critical
from spamicity.errors import SpamicityError, describe
from spamicity.mta.wiring import Mta
from spamicity.settings.load import load_settings, settings_path
from spamicity.settings.mta import MtaSettings
from spamicity.store.database import Unavailable

_WAKE_DATABASE = "start the database, end what locks it, or correct the `database` setting"

CHECKS: dict[str, Callable[[Patient], Iterator[Finding]]] = {
    "settings": host.settings_file,
    "ownership": host.ownership,
    "socket": hookup.socket_as_seen,
    "order": hookup.milter_order,
    "default-action": hookup.default_action,
    "local-mail": hookup.local_mail,
    "message": route.test_message,
    "release": route.release_route,
    "holding": route.holding,
    "digests": route.digest_route,
    "stage": learning.model_stage,
    "age": learning.model_age,
    "feedback": learning.feedback,
    "unreviewed": learning.unreviewed_mail,
    "disk": host.disk_space,
    "compiled": host.compiled_code,
}


def examine(
    config: Path | None, choose_mta: Callable[[MtaSettings], Mta | None], skipped: Collection[str]
) -> Iterator[tuple[str, Finding]]:
    try:
        settings = load_settings(config)
        patient = Patient(settings_path(config), settings, choose_mta(settings.mta))
    except (SpamicityError, OSError) as error:
        yield "settings", _fault(error, "correct it, or write a new file with `spamicity init`")
        return
    faults = set()
    for name, check in CHECKS.items():
        try:
            if name not in skipped:
                yield from ((name, finding) for finding in check(patient))
        except (SpamicityError, OSError) as error:
            if describe(error) not in faults:  # A lost database stops several checks, but is one fault.
                faults.add(describe(error))
                is_away = isinstance(error, Unavailable)
                yield (
                    name,
                    _fault(error, _WAKE_DATABASE if is_away else "put that right, and run `doctor` again"),
                )


def _fault(error: Exception, otherwise: str) -> Finding:
    problem, _, fix = describe(error).partition("; ")
    return critical(problem, fix or otherwise)
