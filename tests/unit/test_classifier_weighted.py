"""How the default model learns."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from installation import fixture_mail, numbered, unseen
from pupils import hashes, mail, on_fixtures, score, teach
from spamicity.classifier.costs import Action, Costs
from spamicity.classifier.lessons import Trust
from spamicity.classifier.thresholds import Judge, Stages
from spamicity.evaluation.samples import from_sources
from spamicity.evaluation.simulation import Simulator, online
from spamicity.mailboxes.sources import Source
from spamicity.settings.schema import Settings
from spamicity.training.learner import is_replay_due

MODEL = on_fixtures()
WORDS = b" ".join(fixture_mail("ham")[:5] + fixture_mail("spam")[:9]).decode(errors="ignore").split()
prose = st.lists(st.sampled_from(WORDS), max_size=400).map(" ".join)


def verdict(model, raw):
    return Judge(model, Costs(), Stages()).verdict(score(model, raw), "")


@given(st.sampled_from(["", unseen("sure-spam").decode() * 2]), prose, prose)
def test_shares_add_up_to_the_score(opening, shown, hidden):
    raw = mail(f"{opening} {shown}<p hidden>{hidden}</p>", "text/html")
    total, base, scale, shares, _ = astuple(MODEL.weigh(hashes(MODEL, raw)))
    assert base + scale * sum(shares) == pytest.approx(total, abs=1e-9)


@given(prose, st.integers(0, 30))
def test_the_clues_are_the_largest_shares(text, most):
    shares = MODEL.weigh(hashes(MODEL, mail(text))).contributions
    exact, strongest = list(shares), shares.strongest(most)
    assert all(exact[at] == share for at, share in strongest)
    assert len(dict(strongest)) == len(strongest)
    sizes = [abs(share) for _, share in strongest]
    assert sizes == sorted(filter(None, map(abs, exact)), reverse=True)[:most]


def test_scores_do_not_depend_on_the_key():
    assert score(on_fixtures(key=2**63 + 12345), unseen("spam")) == score(MODEL, unseen("spam"))


@pytest.mark.parametrize("trust", Trust)
def test_a_lesson_is_taken_back_exactly(trust):
    model, raw = on_fixtures(), unseen("sure-spam")
    lesson = teach(model, raw, False, trust)
    assert score(model, raw) < score(MODEL, raw)
    model.subtract(hashes(model, raw), False, lesson.weight)
    assert (score(model, raw), model.token_counts.size) == (score(MODEL, raw), MODEL.token_counts.size)


def test_a_filed_label_that_all_else_contradicts_is_doubted():
    model = on_fixtures()
    teach(model, unseen("sure-spam"), False)
    assert verdict(model, unseen("sure-spam")).label == "spam"


@pytest.mark.parametrize("trust", [Trust.REPORTED, Trust.CERTAIN])
@pytest.mark.parametrize(("name", "is_spam"), [("sure-spam", False), ("ham-newsletter", True)])
def test_one_correction_turns_the_next_such_message_and_spares_others(name, is_spam, trust):
    model = on_fixtures()
    teach(model, numbered(unseen(name), 1), is_spam, trust)
    assert (verdict(model, numbered(unseen(name), 2)).label == "spam") == is_spam
    assert score(model, unseen("ham")) < 0 < score(model, unseen("spam-ru"))


@pytest.mark.parametrize("first", [False, True])
def test_a_stream_that_opens_with_thousands_of_one_class_still_learns_the_other(first):
    mails = fixture_mail("ham"), fixture_mail("spam")
    stream = [(first, numbered(raw, n)) for n in range(45) for raw in mails[first]]
    stream += [(not first, numbered(raw, n)) for n in range(2) for raw in mails[not first]]
    simulator = Simulator(Settings())
    online(simulator, from_sources([(label, Source("", data=raw)) for label, raw in stream], Settings()))
    assert score(simulator.model, unseen("ham")) < 0
    assert verdict(simulator.model, unseen("sure-spam")).label == "spam"


def test_replays_follow_the_balance_and_not_the_size():
    assert is_replay_due((3000, 100), at_last_replay=(3000, 0))
    assert is_replay_due((2000, 1000), at_last_replay=(1000, 1000))
    assert not is_replay_due((9000, 3000), at_last_replay=(3000, 1000))


def test_a_young_model_earns_its_actions():
    model, required = on_fixtures(), []
    for lessons, harshest in (29, Action.PASS), (30, Action.TAG), (100, Action.TAG), (300, Action.TAG):
        model.lessons = [lessons, lessons]
        judge = Judge(model, Costs(), Stages())
        assert judge.verdict(100, "").action is harshest
        required.append(judge.required)
    assert required[1] > required[2] > required[3] == Costs().thresholds()[Action.TAG]
