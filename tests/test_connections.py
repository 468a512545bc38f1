"""A milter connection on a stand-in for its transport."""

import struct
from unittest.mock import Mock

import pytest

from installation import unseen
from servers.mta import content_steps, frame, strings
from spamicity.daemon.connections import IDLE_MINUTES, close_idle
from spamicity.daemon.context import Context
from spamicity.daemon.counters import Counters
from spamicity.daemon.follower import Follower
from spamicity.daemon.mailfilter import MailFilter
from spamicity.daemon.milter import MilterConnection
from spamicity.scan import Scan

OFFER = frame(b"O", struct.pack("!III", 6, 0x1FF, 0x1FFFFF))


def message(queue_id):
    steps = [
        (b"D", b"M" + strings("i", queue_id)),
        (b"M", b"<>\0"),
        *content_steps(unseen("ham")),
    ]
    return b"".join(frame(*step) for step in steps)


@pytest.fixture
def connection(trained):
    counters = Counters()
    context = Context(trained.settings, counters, Follower(trained.settings))
    connection = MilterConnection(set(), MailFilter(context), counters, is_tcp=False)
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


def test_a_verdict_that_cannot_be_recorded_costs_no_reply(connection, monkeypatch, capfd):
    with monkeypatch.context() as patch:
        patch.setattr(Scan, "clues", Mock(side_effect=MemoryError))
        connection.data_received(message("FIRST"))
    connection.data_received(message("SECOND"))
    assert [b"score=" in call.args[0] for call in connection.transport.write.mock_calls] == [
        False,
        True,
        True,
    ]
    log = capfd.readouterr().err
    assert "FIRST: its verdict was not recorded" in log and "SECOND: action=pass" in log


def test_a_message_is_logged_before_the_mta_hears_of_it(connection, capfd):
    logged = []
    connection.transport.write.side_effect = lambda _: logged.append(capfd.readouterr().err)
    connection.data_received(message("EARLY"))
    assert [line.split()[:2] for line in logged] == [["EARLY:", "action=pass"]]
