"""Settings of retraining and of people's reports."""

from spamicity.settings.listeners import Listener
from spamicity.settings.values import Section


class Retrain(Section, frozen=True):
    pass


class Reports(Listener, frozen=True):
    pass
