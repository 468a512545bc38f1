"""This module tells the postmaster when the settings describe another model than the stored one."""

from functools import cache

from spamicity import log
from spamicity.bayes.recipe import Recipe


def describe_mismatch(stored: Recipe, wanted: Recipe) -> str | None:
    """Say which settings the stored model does not follow, and how to apply them."""
    names = [name for name in Recipe.__struct_fields__ if getattr(stored, name) != getattr(wanted, name)]
    if not names:
        return None
    return (
        f"the stored {stored.kind} model stays in use, though it was made with other settings "
        f"({', '.join(f'model.{name}' for name in names)}); "
        "to apply these, run `spamicity rebuild` or reload the daemon"
    )


@cache  # Once is enough for a process that loads or trains the model many times.
def warn_of_mismatch(stored: Recipe, wanted: Recipe) -> None:
    if mismatch := describe_mismatch(stored, wanted):
        log.warning(mismatch)
