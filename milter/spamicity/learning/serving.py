"""This module loads the model that a command scores with: the stored one, whatever the settings say."""

from contextlib import suppress

from spamicity import log
from spamicity.bayes.model import Model
from spamicity.learning.mismatch import warn_of_mismatch
from spamicity.settings.schema import Settings
from spamicity.store import replica
from spamicity.store.database import Unavailable, exists
from spamicity.store.ledger import Ledger
from spamicity.store.schema import LEDGER
from spamicity.store.snapshot import read_snapshot

_PATIENCE = 2.0


def serving_model(settings: Settings) -> Model:
    """Return the stored model, with a warning if the settings describe another."""
    model = stored_model(settings)
    warn_of_mismatch(model.recipe, settings.model)
    return model


def stored_model(settings: Settings) -> Model:
    """It is empty before the first training, and the snapshot's while the database is away."""
    if not exists(settings, LEDGER):
        return Model(settings.model, key=0)
    try:
        with Ledger(settings, _PATIENCE) as ledger:
            model, state = replica.current(ledger, settings.state_dir, thorough=False)
            if state.recipe != settings.model and ledger.is_empty():
                return Model(settings.model, state.key)
    except Unavailable as error:
        if not (saved := read_snapshot(settings.state_dir)):
            raise
        log.warning(f"using the snapshot, which may lack the latest lessons: {error}")
        return saved.model
    if state.has_older_tokens:
        from spamicity.learning.trainer import training

        # While the ledger cannot be written, the recorded weights serve with this release's tokens.
        with suppress(Unavailable), training(settings, _PATIENCE) as trainer:
            model = trainer.model
    return model
