"""Models taught in memory."""

from installation import fixture_mail
from spamicity.classifier.lessons import Lesson, Trust
from spamicity.classifier.model import Model
from spamicity.classifier.model_settings import ModelSettings
from spamicity.mail.canonical import Site, canonical
from spamicity.training.learner import interleaved
from spamicity.training.tokenizing import tokenize_for

DEFAULT = ModelSettings()


def mail(text, kind="text/plain", charset="utf-8"):
    return f"Content-Type: {kind}; charset={charset}\n\n{text}\n".encode(charset)


def hashes(model, raw):
    return tokenize_for(model, canonical(raw, Site())).hashes


def score(model, raw):
    return model.weigh(hashes(model, raw)).score


def teach(model, raw, is_spam, trust=Trust.FILED):
    lesson = Lesson(b"", is_spam, trust)
    model.learn(lesson, hashes(model, raw))
    return lesson


def learned(ham, spam, model_settings=DEFAULT, key=7):
    model = Model(model_settings, key)
    # Here a lesson's identity is the message itself.
    lessons = [
        Lesson(raw, bool(label), Trust.FILED) for label, raws in enumerate((ham, spam)) for raw in raws
    ]
    for lesson in interleaved(lessons):
        teach(model, lesson.identity, lesson.is_spam)
    return model


def on_fixtures(key=7):
    return learned(fixture_mail("ham"), fixture_mail("spam"), key=key)
