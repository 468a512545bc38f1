"""Everyone's held mail."""

from aiohttp import web

from spamicity.mail.address import address_key, normal_domain
from spamicity.quarantine.preview import preview
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.held import CopyState, Filter, HeldMessage
from spamicity.web.request import PageRequest
from spamicity.web.reviewing import asked_state, chosen_state, listing, review_chosen
from spamicity.web.verdicts import verdict_on

_REVIEWER = "postmaster"
_FILTERS = ("search", "to", "state")


def held_mail(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    state = chosen_state(page_request)
    found = listing(
        page_request,
        quarantine,
        Filter(state, _to(page_request) or None, search=page_request.text("search") or None),
    )
    return page_request.page(
        "held",
        kept={name: page_request.text(name) for name in _FILTERS},
        state=state,
        listing=found,
        recipients={message.id: _copies(page_request, message) for message in found.messages},
    )


def one_message(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    message = quarantine.message(page_request.place["id"])
    with quarantine.open(message.id) as (_, file):
        shown = preview(file, quarantine.settings.site)
    record = verdict_on(page_request.settings, message)
    return page_request.page("held_message", message=message, preview=shown, record=record)


def act(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    notices = review_chosen(
        page_request,
        quarantine,
        asked_state(page_request),
        lambda each: _copies(page_request, each),
        _REVIEWER,
    )
    kept = {name: page_request.text(name) for name in (*_FILTERS, "page")}
    return page_request.redirect("/held", **kept, **notices)


def _to(page_request: PageRequest) -> str:
    to = page_request.text("to").strip("<>").lower()
    is_domain = to.startswith("@") or ("@" not in to and "." in to)
    return f"@{normal_domain(to.lstrip('@')) or to.lstrip('@')}" if is_domain else address_key(to)


def _copies(page_request: PageRequest, message: HeldMessage) -> list[str]:
    """Those that the list shows are those that its buttons act on."""
    if only := page_request.text("only"):
        return [only] if only in message.copies else []
    to = _to(page_request)
    recipients = message.recipients(chosen_state(page_request)) or message.recipients(CopyState.RELEASED)
    return [each for each in recipients if not to or each == to or (to[0] == "@" and each.endswith(to))]
