"""The textbook forms against worked examples and scikit-learn."""

import random
from math import exp, log, prod

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

from pupils import learned, mail, score
from spamicity.classifier.calibration import calibrate
from spamicity.classifier.costs import Costs
from spamicity.classifier.lessons import Lesson, Trust
from spamicity.classifier.model_settings import ModelSettings
from spamicity.classifier.thresholds import Judge, Stages
from spamicity.training.tokenizing import tokenize_for

UNSMOOTHED = ModelSettings("multinomial", smoothing=1e-9, prior=0.5)


def taught(model_settings, ham, spam):
    return learned([mail(text) for text in ham], [mail(text) for text in spam], model_settings)


def likelihoods(model, word):
    counts = memoryview(model.token_counts.gather(tokenize_for(model, mail(word)).hashes)).cast("I")
    return model.textbook().likelihoods(counts[0], counts[1])


def texts(total, **counts):
    words = [word for word, count in counts.items() for _ in range(count)]
    words += ["other"] * (total - len(words))
    return [" ".join(words[start : start + 1000]) for start in range(0, total, 1000)]


def test_the_shopping_list_is_ham():
    model = taught(
        ModelSettings("multinomial"),
        ham=["meeting held tomorrow", "buy kilogram apples chocolate"],
        spam=["vouchers low price", "promotion buy chocolate get phone gift"],
    )
    text = "store mountain apples buy seven kilogram chocolate"
    ham, spam = (0.5 * prod(likelihoods(model, word)[label] for word in text.split()) for label in (0, 1))
    assert (spam, ham) == pytest.approx((5.87e-10, 4.44e-9), rel=1e-3, abs=0)
    assert score(model, mail(text)) == pytest.approx(-21.255 + 19.232, abs=1e-3)


def test_odds_change_word_by_word():
    ham = texts(10_000, **{"viagra": 1, "is": 20, "algorithm": 20, "$": 2})
    spam = texts(10_000, **{"viagra": 20, "is": 20, "algorithm": 1, "$": 50})
    model = taught(UNSMOOTHED, ham, spam)
    odds = [exp(score(model, mail(text))) for text in ("viagra", "viagra is", "viagra is algorithm", "$")]
    assert odds == pytest.approx([20, 20, 1, 25])
    assert Judge(model, Costs(), Stages(tag_after=1)).verdict(log(odds[2]), "").label == "unsure"


def test_likelihood_ratios_and_what_smoothing_is_for():
    ham = texts(283_736, **{"money": 62, "is": 3283, "algorithm": 21})
    spam = texts(2386, **{"money": 1, "is": 10, "lottery": 50})
    model = taught(UNSMOOTHED, ham, spam)
    assert exp(score(model, mail("money"))) == pytest.approx(1.918, abs=1e-3)
    assert exp(score(model, mail("is"))) == pytest.approx(0.3622, abs=1e-4)
    assert score(model, mail("money algorithm")) < -10
    assert score(taught(ModelSettings("multinomial", prior=0.5), ham, spam), mail("money algorithm")) > 0


def test_bernoulli_gives_a_seventh_to_no_hit_in_five():
    model = taught(ModelSettings("bernoulli"), ["lunch"] * 5, ["lottery"] * 5)
    assert likelihoods(model, "lottery")[0] == pytest.approx(1 / 7)


def test_bernoulli_keeps_ten_thousand_words():
    common = [" ".join(f"w{n}" for n in range(start, start + 1000)) for start in range(0, 10_000, 1000)]
    model = taught(ModelSettings("bernoulli"), common, [*common, "rare words"])
    assert 2 * model.textbook().vocabulary + 1 == 20_001


@pytest.mark.parametrize("kind", ["multinomial", "bernoulli"])
@pytest.mark.parametrize(("smoothing", "prior", "most"), [(1, None, None), (0.1, 0.3, None), (0.5, None, 40)])
def test_agrees_with_scikit_learn(kind, smoothing, prior, most):
    dice = random.Random(1)
    ham, spam = (
        [
            " ".join(f"w{int(dice.expovariate(1 / mean))}" for _ in range(dice.randint(1, 40)))
            for _ in range(n)
        ]
        for mean, n in ((15, 60), (30, 35))
    )
    model = taught(ModelSettings(kind, smoothing, prior, most), ham, spam)
    counts = CountVectorizer(binary=kind == "bernoulli").fit_transform(ham + spam).toarray()
    if most:
        totals = counts.sum(axis=0)
        counts = counts[:, totals > sorted(totals)[-most - 1]]
    form = MultinomialNB if kind == "multinomial" else BernoulliNB
    reference = form(alpha=smoothing, class_prior=prior and [1 - prior, prior])
    joint = reference.fit(counts, [0] * len(ham) + [1] * len(spam)).predict_joint_log_proba(counts)
    assert [score(model, mail(text)) for text in ham + spam] == pytest.approx(joint[:, 1] - joint[:, 0])


def test_stop_words_are_left_out():
    model = taught(ModelSettings("multinomial", stop_words=("en", "German")), [], [])
    tokens = tokenize_for(model, mail("The lottery und der Gewinn"))
    assert [tokens.name(at) for at in range(len(tokens))] == ["lottery", "gewinn"]


def test_calibration_recovers_the_true_odds_of_overconfident_scores():
    dice = random.Random(2)
    # Normal classes at -2 and +2 with variance 4: the true log likelihood ratio of x is x.
    truths = [(label, dice.gauss(4 * label - 2, 2)) for _ in range(1000) for label in (False, True)]
    lessons = [Lesson(b"", label, Trust.FILED, 0, 3 * truth + 1) for label, truth in truths]
    calibration = calibrate(ModelSettings("multinomial"), lessons)
    assert [calibration.apply(3 * truth + 1) for truth in (-2, 0, 2)] == pytest.approx([-2, 0, 2], abs=0.5)


@pytest.mark.parametrize(("ham", "spam"), [(-900.0, 900.0), (0.0, 0.0), (5.0, 5.0), (50.0, -50.0)])
def test_calibration_stays_finite_and_keeps_the_order(ham, spam):
    lessons = [Lesson(b"", False, Trust.FILED, 0, ham), Lesson(b"", True, Trust.FILED, 0, spam)] * 20
    calibration = calibrate(ModelSettings("bernoulli"), lessons)
    assert -20 < calibration.apply(-1000) < calibration.apply(1000) < 20
