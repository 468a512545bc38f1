"""These views let the postmaster review everyone's held mail."""

from aiohttp import web
from msgspec.structs import replace

from spamicity.quarantine.preview import read_preview
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.held import Filter
from spamicity.web.request import PageRequest
from spamicity.web.reviewing import (
    find_page,
    listed_state,
    requested_state,
    review_selected,
    shown_recipients,
)
from spamicity.web.verdicts import find_verdict

_REVIEWER = "postmaster"
_FILTERS = ("search", "to", "state")


def list_messages(request: PageRequest, quarantine: Quarantine) -> web.Response:
    wanted = _filter(request, quarantine)
    listing = find_page(request, quarantine, wanted)
    return request.render(
        "held",
        query={name: request.text(name) for name in _FILTERS},
        state=wanted.state,
        problem=quarantine.problem,
        listing=listing,
        recipients={
            each.id: shown_recipients(request, quarantine, wanted, each.id) for each in listing.messages
        },
    )


def show_message(request: PageRequest, quarantine: Quarantine) -> web.Response:
    message = quarantine.message(request.path_values["id"])
    preview = read_preview(quarantine, message.id)
    record = find_verdict(request.settings, message)
    copies = quarantine.copies(message.id)
    return request.render("held_message", message=message, copies=copies, preview=preview, record=record)


def handle_form(request: PageRequest, quarantine: Quarantine) -> web.Response:
    state = requested_state(request)
    notices = review_selected(request, quarantine, state, _filter(request, quarantine), _REVIEWER)
    query = {name: request.text(name) for name in (*_FILTERS, "page")}
    return request.redirect("/held", **query, **notices)


def _filter(request: PageRequest, quarantine: Quarantine) -> Filter:
    """Return what the list is filtered by. A domain may be typed without its at sign."""
    to = request.text("to").strip("<>")
    wanted = quarantine.filter_for(f"@{to}" if "@" not in to and "." in to else to or None)
    return replace(wanted, state=listed_state(request), search=request.text("search") or None)
