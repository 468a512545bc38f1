"""This module tells the postmaster when the settings describe another model than the stored one."""

from contextlib import suppress
from functools import cache

from spamicity.classifier.model import Model
from spamicity.classifier.model_settings import ModelSettings
from spamicity.settings.schema import Settings
from spamicity.store.database import Unavailable, exists
from spamicity.store.ledger import Ledger
from spamicity.store.schema import LEDGER
from spamicity.store.snapshot import read_snapshot
from spamicity.training import replica
from spamicity.util import log


def describe_mismatch(stored: ModelSettings, wanted: ModelSettings) -> str | None:
    """Say which settings the stored model does not follow, and how to apply them."""
    names = [
        name for name in ModelSettings.__struct_fields__ if getattr(stored, name) != getattr(wanted, name)
    ]
    if not names:
        return None
    return (
        f"the stored {stored.kind} model stays in use, though it was made with other settings "
        f"({', '.join(f'model.{name}' for name in names)}); "
        "to apply these, run `spamicity rebuild` or reload the daemon"
    )


@cache  # Once is enough for a process that loads or trains the model many times.
def warn_of_mismatch(stored: ModelSettings, wanted: ModelSettings) -> None:
    if mismatch := describe_mismatch(stored, wanted):
        log.warning(mismatch)


_LOCK_TIMEOUT = 2.0


def load_model(settings: Settings) -> Model:
    """Return the stored model, with a warning if the settings describe another."""
    model = stored_model(settings)
    warn_of_mismatch(model.settings, settings.model)
    return model


def stored_model(settings: Settings) -> Model:
    """It is empty before the first training, and the snapshot's while the database is away."""
    if not exists(settings, LEDGER):
        return Model(settings.model, key=0)
    try:
        with Ledger(settings, _LOCK_TIMEOUT) as ledger:
            model, state = replica.load_current(ledger, settings.state_dir, thorough=False)
            if state.model_settings != settings.model and ledger.is_empty():
                return Model(settings.model, state.key)
    except Unavailable as error:
        if not (saved := read_snapshot(settings.state_dir)):
            raise
        log.warning(f"using the snapshot, which may lack the latest lessons: {error}")
        return saved.model
    if state.has_older_tokens:
        from spamicity.training.trainer import open_trainer

        # While the ledger cannot be written, the recorded weights serve with this release's tokens.
        with suppress(Unavailable), open_trainer(settings, _LOCK_TIMEOUT) as trainer:
            model = trainer.model
    return model
