"""A panic ends no thread, and a worker whose thread is dead or stuck is noticed and replaced."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

from hosts import novel, teach
from installation import unseen
from monitoring import Monitoring
from servers.process import wait_for
from spamicity.daemon.tasks import PeriodicTask
from spamicity.mailboxes import content as intake
from spamicity.mailboxes.sources import Source
from spamicity.training.trainer import open_trainer
from spamicity.util.errors import SpamicityError
from spamicity.util.parallel import ordered_map
from spamicity.util.threads import WatchedExecutor


class Panic(BaseException):
    """This stands for PyO3's PanicException."""


def panic(*_):
    raise Panic("index out of bounds")


def test_a_chore_reports_a_panic_and_goes_on():
    work = [panic]
    task = PeriodicTask("testing", lambda: work[0](), 0.01)
    task.start()
    wait_for(lambda: "index out of bounds" in task.problem, timeout=5)
    work[0] = dict
    wait_for(lambda: not task.problem, timeout=5)
    task.stop()


def test_a_panic_in_a_thread_pool_arrives_as_an_ordinary_error():
    async def wait_for_a_thread():
        with WatchedExecutor() as threads:
            await asyncio.get_running_loop().run_in_executor(threads, panic)

    with pytest.raises(RuntimeError, match="index out of bounds"):
        asyncio.run(wait_for_a_thread())


def test_a_panic_in_a_forked_worker_arrives_as_an_ordinary_error(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr("threading.active_count", lambda: 1)
    with pytest.raises(RuntimeError, match="index out of bounds"):
        list(ordered_map(panic, range(500)))


def test_a_message_that_makes_the_parser_panic_spoils_neither_its_batch_nor_the_ledger(site, monkeypatch):
    monkeypatch.setattr(intake, "canonical", panic)
    refusal = intake.read_canonical(Source("bad.eml", data=novel(1)), site.settings.site)
    assert isinstance(refusal, SpamicityError) and "bad.eml" in str(refusal)
    teach(site, [novel(1)])
    monkeypatch.setattr("spamicity.training.tokenizing.tokenize_for", panic)
    with open_trainer(site.settings, adopt=True) as trainer:
        assert trainer.model.lessons == [0, 1]


# The daemon runs with one function changed. The first call that finds the trigger file has the fault.
FAULTY_DAEMON = """
import os, sys, threading
from spamicity.cli.main import main
from spamicity.daemon import tasks
from spamicity.daemon import maintenance_worker
from spamicity.daemon import scan_worker as scanning
from spamicity.daemon import supervisor
from spamicity.daemon import worker

class Panic(BaseException): pass
def panic(): raise Panic
def hang(): threading.Event().wait()

sound = {target}
def faulty(*arguments):
    try:
        os.unlink({trigger!r})
    except FileNotFoundError:
        return sound(*arguments)
    {fault}()
{target} = faulty
worker.SLOW_JOB_SECONDS, worker.MAX_JOB_SECONDS, supervisor.MAX_HEARTBEAT_AGE = 1, 5, 8
main()
"""


def with_fault(site, target, fault):
    trigger = site.folder / "trigger"
    script = FAULTY_DAEMON.format(target=target, fault=fault, trigger=str(trigger))
    site.command = lambda *arguments: [sys.executable, "-c", script, "-c", str(site.config), *arguments]
    return trigger


@pytest.mark.parametrize(
    ("target", "fault", "logged"),
    [
        ("maintenance_worker._follow_quarantine", "hang", "the thread for indexing held mail has been stuck"),
        (
            "scanning._SenderRuleReloader.refresh",
            "hang",
            "the thread for reading allowed and blocked senders has been stuck",
        ),
        ("tasks.PeriodicTask._attempt", "panic", "died of Panic"),
    ],
    ids=["stuck in the maintenance worker", "stuck in a scanner", "dead"],
)
def test_health_fails_and_the_worker_is_replaced(trained, target, fault, logged):
    monitoring, trigger = Monitoring(trained), with_fault(trained, target, fault)
    with trained.serving():
        trigger.touch()
        wait_for(lambda: "a worker has a dead or stuck thread" in monitoring.get("/health")[1])
        trained.wait_for_log(logged)
        [pid] = re.findall(r"the worker (\d+) is being replaced", trained.log)
        wait_for(lambda: not Path(f"/proc/{pid}").exists())
        wait_for(lambda: monitoring.samples()["scanners",] == 1)
        assert monitoring.samples()["worker_restarts_total",] == 1
        assert "verdict=ham" in trained.send(unseen("ham")).headers["X-Spam-Status"]


def test_a_periodic_task_on_the_event_loop_is_run_again_after_a_panic(trained):
    trigger = with_fault(trained, "scanning._publish_health", "panic")
    with trained.serving():
        for count in 1, 2:
            trigger.touch()
            trained.wait_for_log("a periodic task failed", count)
