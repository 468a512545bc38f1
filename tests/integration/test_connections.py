"""A milter connection on a stand-in for its transport."""

import asyncio
import struct
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from installation import unseen
from servers.mta import content_steps, frame, strings
from spamicity.daemon import recorder
from spamicity.daemon.context import Context
from spamicity.daemon.counters import Counters
from spamicity.daemon.model_reloader import ModelReloader
from spamicity.daemon.servers.connections import IDLE_MINUTES, MAX_PROMPT_READS, close_idle
from spamicity.daemon.servers.milter import MilterConnection
from spamicity.daemon.servers.milter_filter import MailFilter
from spamicity.daemon.servers.retries import Retries
from spamicity.filtering.scan import Scan
from spamicity.store.engine import Unavailable
from spamicity.store.history import History

OFFER = frame(b"O", struct.pack("!III", 6, 0x1FF, 0x1FFFFF))


def message(queue_id):
    steps = [
        (b"D", b"M" + strings("i", queue_id)),
        (b"M", b"<>\0"),
        *content_steps(unseen("ham")),
    ]
    return b"".join(frame(*step) for step in steps)


@pytest.fixture
def context(trained):
    return Context(trained.settings, Counters(), ModelReloader(trained.settings), Retries())


@pytest.fixture
def connection(context):
    connection = MilterConnection(set(), MailFilter(context), context.counters, is_tcp=False)
    connection.connection_made(Mock())
    connection.data_received(OFFER)
    return connection


def test_only_unbroken_silence_closes_it(connection):
    for _ in range(2):
        connection.data_received(OFFER)
        for _ in range(IDLE_MINUTES):
            close_idle({connection})
    assert not connection.transport.abort.called
    close_idle({connection})
    assert connection.transport.abort.called


def test_a_message_that_trickles_in_is_read_in_batches_and_the_next_one_promptly(connection):
    transport = connection.transport
    transport.is_closing.return_value = False

    async def trickle(reads):
        connection.data_received(frame(b"M", b"<>\0"))
        for _ in range(reads - 2):
            connection.data_received(frame(b"L", b"a\0 1\0"))
        connection.data_received(frame(b"A"))
        await asyncio.sleep(0.01)

    asyncio.run(trickle(MAX_PROMPT_READS + 5))
    assert transport.pause_reading.call_count == transport.resume_reading.call_count == 5
    asyncio.run(trickle(MAX_PROMPT_READS))
    assert transport.pause_reading.call_count == 5


def test_a_verdict_that_cannot_be_recorded_costs_no_other(connection, context, monkeypatch, capfd):
    monkeypatch.setattr(Scan, "shares", Mock(side_effect=[MemoryError, *[[]] * 19]))
    for number in range(20):
        connection.data_received(message(f"Q{number}"))
    assert sum(b"score=" in call.args[0] for call in connection.transport.write.mock_calls) == 20
    assert "Q0: its verdict was not recorded" in capfd.readouterr().err
    with History(context.settings) as history:
        context.recorder.flush(nullcontext(history))
        assert {row.queue_id for row in history.find(99)} == {f"Q{n}" for n in range(1, 20)}


def test_verdicts_wait_out_an_outage_up_to_a_limit(connection, context, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_WAITING", 3)
    away = Mock(add=Mock(side_effect=Unavailable("away")))
    for number in range(5):
        connection.data_received(message(f"Q{number}"))
        with pytest.raises(Unavailable):
            context.recorder.flush(nullcontext(away))
    assert context.counters.total("history_dropped") == 2
    with History(context.settings) as history:
        context.recorder.flush(nullcontext(history))
        assert sorted(row.queue_id for row in history.find(99)) == ["Q0", "Q1", "Q2"]
    context.recorder.flush(nullcontext(away))
    assert away.add.call_count == 5


def test_a_message_is_logged_before_the_mta_hears_of_it(connection, capfd):
    logged = []
    connection.transport.write.side_effect = lambda _: logged.append(capfd.readouterr().err)
    connection.data_received(message("EARLY"))
    assert [line.split()[:2] for line in logged] == [["EARLY:", "action=pass"]]
