"""The maintenance worker does all that may be slow: upkeep of the store, and the services for people."""

import os
import time
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial

from spamicity.daemon.tasks import LOCK_TIMEOUT, LazyConnection, PeriodicTask
from spamicity.daemon.usage_watcher import UsageWatcher
from spamicity.daemon.worker import WorkerConfig, WorkerLifecycle
from spamicity.feedback.admission import retry_waiting
from spamicity.feedback.answered import learn_answered
from spamicity.feedback.reports import learn_reports
from spamicity.feedback.review import learn_reviews
from spamicity.people.directory import Directory
from spamicity.quarantine.purge import Sweeper
from spamicity.quarantine.quarantine import Quarantine
from spamicity.quarantine.reconcile import reconcile
from spamicity.settings.schema import Settings
from spamicity.settings.values import DAY
from spamicity.store.correspondents import Correspondents
from spamicity.store.held import HeldIndex
from spamicity.store.history import History
from spamicity.store.ledger import Ledger
from spamicity.store.sample import MailSample
from spamicity.store.sender_rules import SenderRules
from spamicity.store.snapshot import read_snapshot, snapshot_path
from spamicity.training import replica
from spamicity.training.replica import warn_of_mismatch
from spamicity.util.errors import SpamicityError

SERVICES = ("reports", "bounces", "web", "metrics")


async def run_maintenance(config: WorkerConfig) -> None:
    lifecycle = WorkerLifecycle(config)
    os.nice(5)  # Mail comes first.
    settings = config.settings
    quarantine = LazyConnection(partial(Quarantine, settings, LOCK_TIMEOUT))
    tasks = [
        PeriodicTask("keeping the snapshot", _SnapshotRenewer(settings).refresh, 1),
        PeriodicTask("indexing held mail", partial(_follow_quarantine, quarantine, Sweeper()), 1),
        PeriodicTask(
            "finding the owners of held mail",
            partial(_resolve_copies, LazyConnection(partial(Quarantine, settings, LOCK_TIMEOUT))),
            1,
        ),
        PeriodicTask("measuring the quarantine", UsageWatcher(settings, config.counters).refresh, 1),
        PeriodicTask("learning reports", partial(learn_reports, settings, LOCK_TIMEOUT), 1),
        PeriodicTask(
            "learning reviews",
            partial(_learn_reviews, LazyConnection(partial(Quarantine, settings, LOCK_TIMEOUT))),
            1,
        ),
        PeriodicTask("trying waiting lessons", partial(retry_waiting, settings, LOCK_TIMEOUT), 60),
        PeriodicTask("learning answered mail", partial(learn_answered, settings, LOCK_TIMEOUT), 60),
        PeriodicTask("checking the model's settings", partial(_check_model_settings, settings), 600),
        PeriodicTask("moving old sender rules to people", partial(_resolve_rule_scopes, settings), 600),
        PeriodicTask("tidying up", partial(_tidy_up, settings), 3600),
    ]
    for task in tasks:
        task.start()
    async with AsyncExitStack() as services:
        for name in config.sockets:
            await services.enter_async_context(_service(name, config, tasks))
        lifecycle.ready()
        await lifecycle.stopping.wait()


def _service(
    name: str, config: WorkerConfig, tasks: list[PeriodicTask]
) -> AbstractAsyncContextManager[object]:
    """Each service is imported only if its socket is configured."""
    if name == "metrics":
        from spamicity.daemon.servers.metrics import serve_metrics

        return serve_metrics(config, tasks)
    if name == "web":
        return config.serve_web(config.settings, config.sockets[name])
    if name == "bounces":
        from spamicity.daemon.servers import bounces

        return bounces.serve(config.settings, config.sockets[name])
    from spamicity.daemon.servers import lmtp

    return lmtp.serve(config.settings, config.sockets[name])


def _follow_quarantine(connection: LazyConnection[Quarantine], sweeper: Sweeper) -> None:
    with connection as quarantine:
        quarantine.index_arrivals()
        sweeper.sweep(quarantine)


def _resolve_copies(connection: LazyConnection[Quarantine]) -> None:
    with connection as quarantine:
        quarantine.resolve_copies()
    if quarantine.problem:
        raise SpamicityError(quarantine.problem)


def _learn_reviews(connection: LazyConnection[Quarantine]) -> None:
    with connection as quarantine:
        learn_reviews(quarantine, LOCK_TIMEOUT)


def _tidy_up(settings: Settings) -> None:
    with History(settings, LOCK_TIMEOUT) as history:
        history.expire()
    with MailSample(settings, LOCK_TIMEOUT) as sample:
        sample.expire()
    with Quarantine(settings, LOCK_TIMEOUT) as quarantine:
        reconcile(quarantine)
        Correspondents(quarantine.index).expire(time.time() - settings.correspondents.keep_days * DAY)


def _resolve_rule_scopes(settings: Settings) -> None:
    with HeldIndex(settings, LOCK_TIMEOUT) as index:
        rules, directory = SenderRules(index), Directory(settings)
        for address in rules.unresolved_scopes():
            rules.move_scope(address, directory.name_of(address))


def _check_model_settings(settings: Settings) -> None:
    """Another host, `rebuild` or `restore` may have stored a model with other settings than ours."""
    if saved := read_snapshot(settings.state_dir, thorough=False):
        warn_of_mismatch(saved.state.model_settings, settings.model)


class _SnapshotRenewer:
    """Renews the snapshot file when it is damaged or another host has changed the ledger."""

    def __init__(self, settings: Settings) -> None:
        self._state_dir = settings.state_dir
        self._ledger = LazyConnection(partial(Ledger, settings, LOCK_TIMEOUT))
        self._checked: object = None

    def refresh(self) -> None:
        path = snapshot_path(self._state_dir)
        with self._ledger as ledger:
            situation = ledger.state(), path.exists() and path.stat().st_mtime_ns
            if situation != self._checked:
                replica.load_current(ledger, self._state_dir, thorough=False)
                self._checked = situation
