"""This module applies each recipient's policy: their costs, opt-out, allowlist and blocklist."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from spamicity.classifier.costs import Action
from spamicity.filtering.decision import Decision
from spamicity.filtering.scan import Scan
from spamicity.filtering.sender_lists import Claims, SenderLists, rules_in_settings
from spamicity.protocols.transaction import Mail, Recipient
from spamicity.settings.policy import by_normal_name, costs_of
from spamicity.settings.schema import Settings
from spamicity.store.sender_rules import SITE, SenderRule, scope_of

# Given a recipient's address, it returns the addresses that all of its mail goes through, up to the person.
PathFinder = Callable[[str], Sequence[str]]

# RFC 2142, section 4, and RFC 5321, 4.5.1: these must be reachable, and people report spam to them.
_ROLE_NAMES = ("abuse@", "postmaster@")


class Policies:
    """The policies in the settings, and the sender rules that commands and the web page have stored."""

    def __init__(self, settings: Settings, find_path: PathFinder) -> None:
        self._settings, self._find_path = settings, find_path
        named = by_normal_name(settings.policies)
        self._costs = {
            scope_of(name): costs_of(name, named, settings.costs) for name in named if named[name].costs
        }
        self._opt_outs = {
            scope_of(name): each.opt_out for name, each in named.items() if each.opt_out is not None
        }
        self.use_stored_rules([])

    def use_stored_rules(self, stored: Iterable[SenderRule]) -> None:
        lists: dict[str, SenderLists] = {}
        for rule, clients in chain(rules_in_settings(self._settings), ((each, ()) for each in stored)):
            lists.setdefault(rule.scope, SenderLists()).add(rule, clients)
        self._lists = lists
        self._scopes = {*lists, *self._costs, *self._opt_outs}
        self.are_uniform = not self._scopes

    def decide(self, scan: Scan, mail: Mail, milters_before: int | None) -> list[Decision]:
        """Return one decision for each recipient, or the default policy's if there is none."""
        claims = None
        if self._lists:
            from spamicity.mail.authentication.origin import Origin  # It would slow every command's start.

            verifier = self._settings.verifier
            claims = Claims(Origin(scan.content, mail.sender, mail.client_address, verifier, milters_before))
        keys = [self._scopes_of(each, mail.server_name) for each in mail.recipients] or [((SITE,), False)]
        # Most recipients share their scopes with others.
        decisions = {key: self._decide(scan, claims, *key) for key in set(keys)}
        return [decisions[key] for key in keys]

    def _scopes_of(self, recipient: Recipient, server_name: bytes) -> tuple[tuple[str, ...] | None, bool]:
        """Return the scopes that apply, most specific first, and whether its mail must never be held."""
        if not (address := recipient.address):
            return None, False
        names = list(self._find_path(str(address)))
        if not address.domain:  # A policy may be named by a bare user name, as spamc gives one.
            names.append(f"@{address.local}")
        if recipient.path.lower() == b"postmaster":
            # RFC 5321, 4.1.1.3, lets this name stand alone. It means the postmaster of the host's domain.
            host = server_name.decode().lower()
            names += [f"postmaster@{host}", f"postmaster@{host.partition('.')[2]}", "@postmaster"]
        domains = [f"@{name.rpartition('@')[2]}" for name in names if "@" in name]
        roles = [name for name in names if name.startswith(_ROLE_NAMES)]
        scopes = tuple(each for each in dict.fromkeys([*names, *domains, SITE]) if each in self._scopes)
        return scopes, bool(roles) and self._costs.keys().isdisjoint(roles)

    def _decide(
        self, scan: Scan, claims: Claims | None, scopes: tuple[str, ...] | None, is_never_held: bool
    ) -> Decision:
        """Without scopes we cannot tell whose mail it is, so nothing may let it pass more easily."""
        costs = next(
            (self._costs[each] for each in scopes or () if each in self._costs), self._settings.costs
        )
        verdict = scan.scanner.judge_for(costs).verdict(scan.verdict.score, scan.evidence.doubt)
        if next((self._opt_outs[each] for each in scopes or () if each in self._opt_outs), False):
            return Decision(Action.PASS, verdict, "opted-out")
        action, note, missing_proof = verdict.action, verdict.note, ""
        for scope in (SITE,) if scopes is None else scopes:
            if claims and (lists := self._lists.get(scope)):
                match = lists.match(claims)
                if match.is_allowed and scopes is not None:
                    return Decision(Action.PASS, verdict, "allowed")
                missing_proof = missing_proof or match.missing_proof
                if match.is_blocked:
                    action, note = (
                        max(Action.QUARANTINE if costs.quarantine else Action.TAG, action),
                        "blocked",
                    )
                    break
        if is_never_held and action > Action.TAG:
            action, note = Action.TAG, note or "never-held"
        return Decision(action, verdict, note, missing_proof)
