"""The main job, behind a real Postfix and a real Sendmail."""

import re
from email import message_from_bytes

import pytest

from installation import unseen
from servers.postfix import Postfix
from servers.sendmail import Sendmail
from servers.smtp import crlf


@pytest.fixture(params=[Postfix, Sendmail])
def mta_kind(request):
    return request.param


def body(raw):
    return crlf(raw).partition(b"\r\n\r\n")[2]


def test_ham_passes_spam_is_tagged_and_sure_spam_is_held_and_released(trained, sink, mta_kind):
    scores = [trained.score(unseen(name)) for name in ("spam", "sure-spam")]
    assert scores[0] < scores[1]
    # Costs that put the quarantine's bound between the two.
    odds = 2.718281828 ** (sum(scores) / 2)
    trained.configure(costs={"quarantine": {"ham": 9 + odds / 10, "spam": 0}})
    with trained.serving(), mta_kind(trained.milter, sink.port, release_port=trained.release_port) as mta:
        queue_id = mta.send(unseen("ham"))
        ham = sink.wait()
        assert body(ham.raw) == body(unseen("ham"))
        headers = message_from_bytes(ham.raw)
        assert headers["X-Spam-Flag"] is None
        score = float(re.match(r"No, score=(\S+) required=\S+ verdict=ham", headers["X-Spam-Status"])[1])
        assert score == pytest.approx(trained.score(unseen("ham")), abs=0.001)
        assert re.search(rf"^{queue_id}: action=pass verdict=ham", trained.log, re.MULTILINE)

        mta.send(unseen("spam"))
        spam = sink.wait(count=2)
        assert message_from_bytes(spam.raw)["X-Spam-Flag"] == "YES"
        assert body(spam.raw) == body(unseen("spam"))

        mta.send(unseen("sure-spam"))
        [held] = trained.held()
        assert len(list((trained.state_dir / "quarantine/new").iterdir())) == 1
        assert len(sink.messages) == 2

        trained.run("quarantine", "release", held["id"])
        released = sink.wait(count=3)
        assert body(released.raw) == body(unseen("sure-spam"))
        assert b"X-Spam-Flag" not in released.raw
        assert "already released" in trained.run("quarantine", "release", held["id"])
        mta.send(unseen("ham-de"))
        assert body(sink.wait(count=4).raw) == body(unseen("ham-de"))
        assert len(sink.messages) == 4
        assert trained.held() == []
