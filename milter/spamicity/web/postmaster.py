"""These views let the postmaster review everyone's held mail."""

from functools import partial

from aiohttp import web

from spamicity.mail.address import address_key, normal_domain
from spamicity.quarantine.preview import read_preview
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.held import CopyState, Filter, HeldMessage
from spamicity.web.request import PageRequest
from spamicity.web.reviewing import find_page, listed_state, requested_state, review_selected
from spamicity.web.verdicts import find_verdict

_REVIEWER = "postmaster"
_FILTERS = ("search", "to", "state")


def list_messages(request: PageRequest, quarantine: Quarantine) -> web.Response:
    state = listed_state(request)
    wanted = Filter(state, _recipient_filter(request) or None, search=request.text("search") or None)
    listing = find_page(request, quarantine, wanted)
    return request.render(
        "held",
        query={name: request.text(name) for name in _FILTERS},
        state=state,
        listing=listing,
        recipients={message.id: _shown_recipients(request, message) for message in listing.messages},
    )


def show_message(request: PageRequest, quarantine: Quarantine) -> web.Response:
    message = quarantine.message(request.path_values["id"])
    preview = read_preview(quarantine, message.id)
    record = find_verdict(request.settings, message)
    return request.render("held_message", message=message, preview=preview, record=record)


def handle_form(request: PageRequest, quarantine: Quarantine) -> web.Response:
    state = requested_state(request)
    notices = review_selected(request, quarantine, state, partial(_shown_recipients, request), _REVIEWER)
    query = {name: request.text(name) for name in (*_FILTERS, "page")}
    return request.redirect("/held", **query, **notices)


def _recipient_filter(request: PageRequest) -> str:
    """Return the address or "@domain" that the list is filtered by, if any."""
    to = request.text("to").strip("<>").lower()
    is_domain = to.startswith("@") or ("@" not in to and "." in to)
    return f"@{normal_domain(to.lstrip('@')) or to.lstrip('@')}" if is_domain else address_key(to)


def _shown_recipients(request: PageRequest, message: HeldMessage) -> list[str]:
    """Return the recipients whom the list shows for a message. Its buttons act on the same ones."""
    if only := request.text("only"):
        return [only] if only in message.copies else []
    to = _recipient_filter(request)
    recipients = message.recipients(listed_state(request)) or message.recipients(CopyState.RELEASED)
    return [each for each in recipients if not to or each == to or (to[0] == "@" and each.endswith(to))]
