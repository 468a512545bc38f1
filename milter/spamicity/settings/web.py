"""Settings of the web page and of the digest that links to it."""

from spamicity.settings.listeners import Listener
from spamicity.settings.values import Section


class Web(Listener, frozen=True):
    pass


class Digest(Section, frozen=True):
    pass
