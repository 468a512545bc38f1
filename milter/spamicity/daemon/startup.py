"""Getting the state folder ready before workers start."""

from spamicity import log
from spamicity.daemon.chores import PATIENCE
from spamicity.errors import SpamicityError, describe
from spamicity.learning.trainer import training
from spamicity.quarantine.maildir import Maildir
from spamicity.settings.schema import Settings
from spamicity.store import replica
from spamicity.store.database import Database, NewerFormat, Unavailable
from spamicity.store.ledger import Ledger
from spamicity.store.schema import HELD, HISTORY
from spamicity.store.snapshot import Snapshot, read_snapshot


def prepare_state(settings: Settings) -> Snapshot | None:
    """Returns the model only if workers cannot read it from its snapshot.

    With a sound snapshot, mail is filtered whatever ails the database or the disk.
    """
    fresh = None
    try:
        fresh = _current(settings)
        for area in HELD, HISTORY:
            Database(settings, area, PATIENCE).close()
        Maildir(settings.state_dir).prepare()
    except NewerFormat:
        raise
    except (SpamicityError, OSError) as error:
        if not (fresh or isinstance(error, Unavailable) or read_snapshot(settings.state_dir)):
            raise
        log.warning(f"starting with the model that we have: {describe(error)}")
    saved = read_snapshot(settings.state_dir, thorough=False)
    return None if saved and fresh and saved.state.generation == fresh.state.generation else fresh


def _current(settings: Settings) -> Snapshot:
    with Ledger(settings, PATIENCE) as ledger:
        if not ledger.state().follows(settings.model):
            log.info("the model's settings or tokens have changed, so it is being rebuilt from the ledger")
            with training(settings, PATIENCE):
                pass  # A trainer starts by rebuilding a model of another recipe.
        return replica.current(ledger, settings.state_dir)
