"""Getting the state folder ready before workers start."""

from spamicity import log
from spamicity.daemon.chores import PATIENCE
from spamicity.errors import SpamicityError, describe
from spamicity.learning.trainer import training
from spamicity.quarantine.maildir import Maildir
from spamicity.settings.schema import Settings
from spamicity.store import replica
from spamicity.store.database import Database, NewerFormat, Unavailable, check_url
from spamicity.store.ledger import Ledger
from spamicity.store.schema import HELD, HISTORY
from spamicity.store.snapshot import Snapshot, read_snapshot

_MOMENT = 0.2  # The wait for a lock, when we could do without the database.


def prepare_state(settings: Settings) -> Snapshot | None:
    """Returns the model only if workers cannot read it from its snapshot.

    With a sound snapshot, mail is filtered whatever ails the database or the disk.
    """
    if settings.database:
        check_url(settings.database)
    saved = read_snapshot(settings.state_dir)
    is_usable = bool(saved and saved.state.follows(settings.model))
    patience = _MOMENT if is_usable else PATIENCE
    fresh = None
    try:
        # A server that hangs would hold up mail, so workers catch up with it once they serve.
        if not (settings.database and is_usable):
            fresh = _current(settings, patience)
            for area in HELD, HISTORY:
                Database(settings, area, patience).close()
        Maildir(settings.state_dir).prepare()
    except NewerFormat:
        raise
    except (SpamicityError, OSError) as error:
        if not (fresh or saved or isinstance(error, Unavailable)):
            raise
        model = "the model that we have" if fresh or saved else "no model, so mail passes unscanned for now"
        log.warning(f"starting with {model}: {describe(error)}")
    saved = read_snapshot(settings.state_dir, thorough=False)
    return None if saved and fresh and saved.state == fresh.state else fresh


def _current(settings: Settings, patience: float) -> Snapshot:
    with Ledger(settings, patience) as ledger:
        if not ledger.state().follows(settings.model):
            log.info("the model's settings or tokens have changed, so it is being rebuilt from the ledger")
            with training(settings, PATIENCE, adopt=True):
                pass
        return replica.current(ledger, settings.state_dir, longest_tail=0)
