"""Allow or block senders, for the site, a domain or a person. Every host follows within two seconds.

A PATTERN is an address, a domain with its subdomains, a mailing list as list:LIST-ID, or a client's network.

examples:
  spamicity senders block offers.example 192.0.2.0/24
  spamicity senders allow news@partner.example --for ann@example.com
  spamicity senders block list:deals.example.org --for example.com
  spamicity senders list --for ann@example.com
  spamicity senders remove offers.example
"""

import sys
from argparse import ArgumentParser, Namespace

from spamicity.cli.options import print_json
from spamicity.filtering.sender_lists import rules_in_settings
from spamicity.mail.sender_patterns import is_network, normal_sender_pattern, public_suffixes
from spamicity.people.directory import Directory
from spamicity.settings.load import load_settings
from spamicity.settings.policy import normal_pattern
from spamicity.settings.schema import Settings
from spamicity.store.held import HeldIndex
from spamicity.store.sender_rules import SITE, SenderRule, SenderRules
from spamicity.util.errors import SpamicityError
from spamicity.util.text import printable

_ACTIONS = {
    "allow": "pass these senders' mail, where it is proven to be theirs",
    "block": "hold these senders' mail",
    "remove": "take these senders off the allowlist or the blocklist",
    "list": "list the allowed and blocked senders",
}


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, help in _ACTIONS.items():
        action = actions.add_parser(name, help=help)
        if name == "list":
            action.add_argument("--json", action="store_true", help="print one JSON object a rule")
        else:
            action.add_argument("patterns", nargs="+", metavar="PATTERN")
        action.add_argument(
            "--for", dest="scope", metavar="WHO", help="a person or a domain (default: the site)"
        )


def run(args: Namespace) -> None:
    settings = load_settings(args.config)
    try:
        scope = SITE if args.scope is None else parse_scope(args.scope, settings)
        patterns = [] if args.action == "list" else [normal_sender_pattern(each) for each in args.patterns]
    except ValueError as error:
        raise SpamicityError(str(error)) from None
    with HeldIndex(settings) as index:
        rules = SenderRules(index)
        if args.action == "list":
            _list(settings, rules, args.scope and scope, args.json)
            return
        with index.writing():
            for pattern in patterns:
                if args.action == "remove":
                    _remove(settings, rules, scope, pattern)
                else:
                    if args.action == "allow":
                        _check_allowable(settings, pattern)
                    rules.add(SenderRule(scope, pattern, args.action == "allow"))
    done = {"allow": "allowed", "block": "blocked", "remove": "removed"}[args.action]
    print(*(f"{pattern}: {done} for {scope_name(scope)}" for pattern in patterns), sep="\n")


def parse_scope(text: str, settings: Settings) -> str:
    name = normal_pattern(text)
    if "." not in name:
        raise ValueError(f"--for takes a whole address or a domain, not {text!r}; leave it out for the site")
    return Directory(settings).name_of(name) if "@" in name else f"@{name}"


def scope_name(scope: str) -> str:
    return "the site" if scope == SITE else printable(scope.removeprefix("@"))


def _check_allowable(settings: Settings, pattern: str) -> None:
    if is_network(pattern):
        if pattern.endswith("/0"):
            raise SpamicityError(f"{pattern} would allow every sender; use `opt_out` in a policy for that")
    elif "@" not in pattern and public_suffixes().is_public(pattern):
        raise SpamicityError(f"anyone can register a domain under {pattern}, so it cannot be allowed")
    elif not settings.verifier:
        raise SpamicityError(
            f"{pattern} would match nothing, as only proven senders are allowed; "
            "set `verifier` (see docs/other-milters.md), or allow the sender's network"
        )


def _remove(settings: Settings, rules: SenderRules, scope: str, pattern: str) -> None:
    if not rules.remove(scope, pattern):
        is_in_file = any(rule[:2] == (scope, pattern) for rule, _ in rules_in_settings(settings))
        advice = "it is under `policies` in the settings file" if is_in_file else "see `senders list`"
        raise SpamicityError(
            f"nothing was removed, as no command added {pattern} for {scope_name(scope)}; {advice}"
        )


def _list(settings: Settings, rules: SenderRules, scope: str | None, as_json: bool) -> None:
    found = [(rule, "stored") for rule in rules.find(scope)]
    found += [(rule, "settings") for rule, _ in rules_in_settings(settings) if scope in (None, rule.scope)]
    for rule, source in sorted(found):
        action = "allow" if rule.is_allowed else "block"
        if as_json:
            print_json({"action": action, "pattern": rule.pattern, "for": rule.scope, "source": source})
        else:
            note = " (in the settings file)" if source == "settings" else ""
            print(f"{action}  {printable(rule.pattern)}  for {scope_name(rule.scope)}{note}")
    if not (found or as_json):
        print("No sender is allowed or blocked.", file=sys.stderr)
