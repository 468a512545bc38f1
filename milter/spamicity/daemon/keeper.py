"""The worker for all that may be slow: upkeep of the store, and the services that people use."""

import os
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial

from spamicity.daemon.chores import PATIENCE, Chore, Line
from spamicity.daemon.worker import Assignment, Life
from spamicity.feedback.inbox import deliver_reports
from spamicity.feedback.review import deliver_reviews
from spamicity.learning.mismatch import warn_of_mismatch
from spamicity.quarantine.purge import Sweeper
from spamicity.quarantine.survey import survey
from spamicity.quarantine.vault import Vault
from spamicity.settings.schema import Settings
from spamicity.store import replica
from spamicity.store.history import History
from spamicity.store.ledger import Ledger
from spamicity.store.snapshot import read_snapshot, snapshot_path

SERVICES = ("reports", "web", "metrics")


async def keep_house(assignment: Assignment) -> None:
    life = Life(assignment)
    os.nice(5)  # Mail comes first.
    settings = assignment.settings
    vault = Line(partial(Vault, settings, PATIENCE))
    chores = [
        Chore("keeping the snapshot", _SnapshotKeeper(settings).refresh, 1),
        Chore("indexing held mail", partial(_follow_quarantine, vault, Sweeper()), 1),
        Chore("learning reports", partial(deliver_reports, settings, PATIENCE), 1),
        Chore("learning reviews", partial(_learn_reviews, Line(partial(Vault, settings, PATIENCE))), 1),
        Chore("checking the model's settings", partial(_check_model_settings, settings), 600),
        Chore("tidying up", partial(_tidy_up, settings), 3600),
    ]
    for chore in chores:
        chore.start()
    async with AsyncExitStack() as services:
        for name in assignment.sockets:
            await services.enter_async_context(_service(name, assignment, chores))
        life.ready()
        await life.leaving.wait()


def _service(name: str, assignment: Assignment, chores: list[Chore]) -> AbstractAsyncContextManager[object]:
    """Each is imported only if its socket is configured."""
    if name == "metrics":
        from spamicity.daemon.metrics import serve_metrics

        return serve_metrics(assignment, chores)
    if name == "web":
        from spamicity.web import server

        return server.serve(assignment.settings, assignment.sockets[name])
    from spamicity.feedback import lmtp

    return lmtp.serve(assignment.settings, assignment.sockets[name])


def _follow_quarantine(line: Line[Vault], sweeper: Sweeper) -> None:
    with line as vault:
        vault.index_arrivals()
        sweeper.sweep(vault)


def _learn_reviews(line: Line[Vault]) -> None:
    with line as vault:
        deliver_reviews(vault, PATIENCE)


def _tidy_up(settings: Settings) -> None:
    with History(settings, PATIENCE) as history:
        history.expire()
    with Vault(settings, PATIENCE) as vault:
        survey(vault)


def _check_model_settings(settings: Settings) -> None:
    """Another host, `rebuild` or `restore` may have stored a model with other settings than ours."""
    if saved := read_snapshot(settings.state_dir, thorough=False):
        warn_of_mismatch(saved.state.recipe, settings.model)


class _SnapshotKeeper:
    """Renews the snapshot file when it is damaged or another host has changed the ledger."""

    def __init__(self, settings: Settings) -> None:
        self._state_dir = settings.state_dir
        self._ledger = Line(partial(Ledger, settings, PATIENCE))
        self._checked: object = None

    def refresh(self) -> None:
        path = snapshot_path(self._state_dir)
        with self._ledger as ledger:
            situation = ledger.state(), path.exists() and path.stat().st_mtime_ns
            if situation != self._checked:
                replica.current(ledger, self._state_dir, thorough=False)
                self._checked = situation
