"""This module is where commands, the API and the daemon get the stored model."""

from contextlib import suppress

from spamicity.classifier.model import Model
from spamicity.settings.schema import Settings
from spamicity.store.database import LOCK_TIMEOUT, exists
from spamicity.store.engine import Unavailable
from spamicity.store.ledger import Ledger
from spamicity.store.schema import LEDGER
from spamicity.store.snapshot import Snapshot, read_snapshot
from spamicity.training import replica
from spamicity.util import log

_LOCK_TIMEOUT = 2.0
_READ_ONLY_LOCK_TIMEOUT = 5.0  # It is longer because the snapshot does not stand in afterwards.


def load_model(settings: Settings, warn: bool = True, read_only: bool = False) -> Model:
    """Return the stored model, which is empty before the first training.

    With `warn`, a warning is logged if the settings describe another model.
    Unless `read_only`, the snapshot is repaired if need be, and it stands in while the database is away.
    """
    try:
        model = _load(settings, read_only) if exists(settings, LEDGER) else Model(settings.model, key=0)
    except Unavailable as error:
        if read_only or not (saved := read_snapshot(settings.state_dir)):
            raise
        log.warning(f"using the snapshot, which may lack the latest lessons: {error}")
        model = saved.model
    if warn:
        replica.warn_of_mismatch(model.settings, settings.model)
    return model


def prepare_model(settings: Settings, lock_timeout: float) -> Snapshot:
    """Make the stored model follow the settings, and its snapshot hold every lesson, for a daemon's start."""
    with Ledger(settings, lock_timeout) as ledger:
        if not ledger.state().follows(settings.model):
            log.info("the model's settings or tokens have changed, so it is being rebuilt from the ledger")
            _rebuild(settings, LOCK_TIMEOUT, adopt=True)
        return replica.load_current(ledger, settings.state_dir, max_tail=0)


def _load(settings: Settings, read_only: bool) -> Model:
    with Ledger(settings, _READ_ONLY_LOCK_TIMEOUT if read_only else _LOCK_TIMEOUT) as ledger:
        if read_only:
            model, state = replica.compute_current(ledger, read_snapshot(settings.state_dir))
        else:
            model, state = replica.load_current(ledger, settings.state_dir, thorough=False)
        if state.model_settings != settings.model and ledger.is_empty():
            return Model(settings.model, state.key)
    if state.has_older_tokens and not read_only:
        # While the ledger cannot be written, the recorded weights serve with this release's tokens.
        with suppress(Unavailable):
            return _rebuild(settings, _LOCK_TIMEOUT, adopt=False)
    return model


def _rebuild(settings: Settings, lock_timeout: float, adopt: bool) -> Model:
    """Opening a trainer rebuilds a model that is out of date."""
    from spamicity.training.trainer import open_trainer  # Scoring starts sooner without this import.

    with open_trainer(settings, lock_timeout, adopt) as trainer:
        return trainer.model
