"""The model that a command scores with."""

from spamicity import log
from spamicity.bayes.model import Model
from spamicity.settings.schema import Settings
from spamicity.store import replica
from spamicity.store.database import Unavailable, exists
from spamicity.store.ledger import Ledger
from spamicity.store.schema import LEDGER
from spamicity.store.snapshot import read_snapshot

_PATIENCE = 2.0


def serving_model(settings: Settings) -> Model:
    """An empty one before the first training, and the snapshot's while the database is away."""
    if not exists(settings, LEDGER):
        return Model(settings.model, key=0)
    try:
        with Ledger(settings, _PATIENCE) as ledger:
            model, state = replica.current(ledger, settings.state_dir, thorough=False)
    except Unavailable as error:
        if not (saved := read_snapshot(settings.state_dir)):
            raise
        log.warning(f"using the snapshot, which may lack the latest lessons: {error}")
        return saved.model
    if state.follows(settings.model):
        return model
    from spamicity.learning.trainer import adopt_recipe

    return adopt_recipe(settings)
