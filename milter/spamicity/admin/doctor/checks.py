"""Every check, in the order of the report."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from spamicity.admin.doctor import host, learning
from spamicity.admin.doctor import mta as hookup
from spamicity.admin.doctor import probes as route
from spamicity.admin.doctor.findings import CheckContext, Finding, critical
from spamicity.admin.mta.listeners import Mta
from spamicity.settings.load import load_settings, settings_path
from spamicity.settings.mta import MtaSettings
from spamicity.store.engine import Unavailable
from spamicity.util.errors import SpamicityError, describe

_WAKE_DATABASE = "start the database, end what locks it, or correct the `database` setting"

CHECKS: dict[str, Callable[[CheckContext], Iterator[Finding]]] = {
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


def run_checks(
    config: Path | None, choose_mta: Callable[[MtaSettings], Mta | None], skipped: Collection[str]
) -> Iterator[tuple[str, Finding]]:
    try:
        settings = load_settings(config)
        context = CheckContext(settings_path(config), settings, choose_mta(settings.mta))
    except (SpamicityError, OSError) as error:
        yield "settings", _fault(error, "correct it, or write a new file with `spamicity init`")
        return
    faults = set()
    for name, check in CHECKS.items():
        try:
            if name not in skipped:
                yield from ((name, finding) for finding in check(context))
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
