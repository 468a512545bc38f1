"""The store knows who answered which message, by keyed hashes of Message-IDs."""

from spamicity.mail.message_ids import message_id_hash
from spamicity.settings.schema import Settings
from spamicity.store import answers
from spamicity.store.answers import Answered, Answers
from spamicity.store.held import HeldIndex


def test_a_hash_depends_on_the_key_and_the_id_alone():
    plain = message_id_hash(1, b"<a@example.org>")
    assert message_id_hash(1, b"Ann's mail <a@example.org> (Monday)") == plain
    assert plain not in (message_id_hash(2, b"<a@example.org>"), message_id_hash(1, b"<b@example.org>"))
    assert message_id_hash(1, b"") is None


def test_only_the_latest_answers_of_each_person_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(answers, "MAX_ANSWERS_PER_PERSON", 2)
    with HeldIndex(Settings(state_dir=tmp_path)) as index:
        Answers(index).add([Answered(-1, "bob", 0), *(Answered(-n, "ann", n) for n in (1, 2, 3))])
        assert set(Answers(index).find([-1, -2])) == {(-1, "bob", 0), (-2, "ann", 2)}
