"""Everyone's held mail."""

from aiohttp import web

from spamicity.message.address import address_key, normal_domain
from spamicity.quarantine.preview import preview
from spamicity.quarantine.vault import Vault
from spamicity.store.held import Filter, Message, State
from spamicity.web.reviewing import asked_state, chosen_state, listing, review_chosen
from spamicity.web.verdicts import verdict_on
from spamicity.web.visit import Visit

_REVIEWER = "postmaster"
_FILTERS = ("search", "to", "state")


def held_mail(visit: Visit, vault: Vault) -> web.Response:
    state = chosen_state(visit)
    found = listing(visit, vault, Filter(state, _to(visit) or None, search=visit.text("search") or None))
    return visit.page(
        "held",
        kept={name: visit.text(name) for name in _FILTERS},
        state=state,
        listing=found,
        recipients={message.id: _copies(visit, message) for message in found.messages},
    )


def one_message(visit: Visit, vault: Vault) -> web.Response:
    message = vault.message(visit.place["id"])
    with vault.open(message.id) as (_, file):
        shown = preview(file, vault.settings.site)
    record = verdict_on(visit.settings, message)
    return visit.page("held_message", message=message, preview=shown, record=record)


def act(visit: Visit, vault: Vault) -> web.Response:
    notices = review_chosen(visit, vault, asked_state(visit), lambda each: _copies(visit, each), _REVIEWER)
    kept = {name: visit.text(name) for name in (*_FILTERS, "page")}
    return visit.redirect("/held", **kept, **notices)


def _to(visit: Visit) -> str:
    to = visit.text("to").strip("<>").lower()
    is_domain = to.startswith("@") or ("@" not in to and "." in to)
    return f"@{normal_domain(to.lstrip('@')) or to.lstrip('@')}" if is_domain else address_key(to)


def _copies(visit: Visit, message: Message) -> list[str]:
    """Those that the list shows are those that its buttons act on."""
    if only := visit.text("only"):
        return [only] if only in message.copies else []
    to = _to(visit)
    recipients = message.recipients(chosen_state(visit)) or message.recipients(State.RELEASED)
    return [each for each in recipients if not to or each == to or (to[0] == "@" and each.endswith(to))]
