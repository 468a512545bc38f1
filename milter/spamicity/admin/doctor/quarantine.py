"""This check asks whether the quarantine is within its limits of size and age."""

from collections.abc import Iterator

from spamicity.admin.doctor.findings import CheckContext, Finding, fine, warning
from spamicity.quarantine.limits import describe_usage, overdue_copies, size_problems
from spamicity.settings.values import DAY
from spamicity.store.database import exists
from spamicity.store.held import HeldIndex
from spamicity.store.held_limits import EVERYONE, Usage, read_usage
from spamicity.store.schema import HELD

_PURGE_GRACE = 2 * DAY  # A daily purge has had its turn by then.


def limits(context: CheckContext) -> Iterator[Finding]:
    settings = context.settings.quarantine
    usage, overdue = {EVERYONE: Usage()}, []
    if exists(context.settings, HELD):
        with HeldIndex(context.settings) as index:
            usage, overdue = read_usage(index), overdue_copies(index, settings, _PURGE_GRACE)
    findings = [warning(*problem) for problem in size_problems(usage, settings)]
    if overdue:
        text = f"copies that nobody was told of are past the limit of {settings.max_days:g} days"
        fix = "run `spamicity quarantine purge` daily; it delivers them tagged, or says why it cannot"
        findings.append(warning(f"{text}: {len(overdue):,}", fix))
    yield from findings or [fine(f"the quarantine has {describe_usage(usage[EVERYONE])}, and room for more")]
