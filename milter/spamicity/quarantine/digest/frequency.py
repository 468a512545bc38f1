"""This module says how often a person gets digests."""

from spamicity.settings.policy import Frequency, by_normal_name
from spamicity.settings.schema import Settings
from spamicity.store.digests import Digests
from spamicity.store.sender_rules import SITE, scope_of


class Frequencies:
    """These are the choices of people, domains and the site. A stored one replaces that in the settings."""

    def __init__(self, settings: Settings, digests: Digests) -> None:
        policies = by_normal_name(settings.policies)
        self._chosen: dict[str, Frequency] = {
            SITE: settings.digest.frequency,
            **{scope_of(name): policy.digest for name, policy in policies.items() if policy.digest},
            **digests.frequencies(),
        }

    def of(self, scope: str) -> Frequency:
        """Return the choice of a person or "@domain", or else that of their domain or of the site."""
        scopes = scope, f"@{scope.rpartition('@')[2]}", SITE
        return next(self._chosen[each] for each in scopes if each in self._chosen)
