"""This module lists and reviews held mail, for both the recipient's and the postmaster's views."""

from collections import Counter
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from spamicity.feedback.review import Result, review
from spamicity.languages import N_
from spamicity.quarantine.envelope import ID
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.held import CopyState, Filter, HeldMessage
from spamicity.util import log
from spamicity.web.request import PAGE_SIZE, PageError, PageRequest

_STATES = {"release": CopyState.RELEASED, "confirm": CopyState.CONFIRMED}
# If a message's copies have different results, the one that comes last here is shown.
_NOTICES = {
    Result.ALREADY_RELEASED: "already",
    Result.CONFIRMED: "confirmed",
    Result.RELEASED: "released",
    Result.FAILED: "failed",
}


class Listing(NamedTuple):
    """A listing is one page of the held messages that match a filter."""

    messages: list[HeldMessage]
    total: int
    page: int
    pages: int


def find_page(request: PageRequest, quarantine: Quarantine, wanted: Filter) -> Listing:
    total = quarantine.index.count(wanted)
    pages = max(1, ceil(total / PAGE_SIZE))
    page = min(max(1, request.number("page")), pages)
    messages = quarantine.index.find(wanted, PAGE_SIZE, (page - 1) * PAGE_SIZE) if total else []
    return Listing(messages, total, page, pages)


def listed_state(request: PageRequest) -> CopyState:
    """Return the state whose tab is open."""
    return {str(state): state for state in CopyState}.get(request.text("state"), CopyState.HELD)


def shown_recipients(request: PageRequest, quarantine: Quarantine, wanted: Filter, id: str) -> list[str]:
    """Return the recipients whom a list shows for a message. Its buttons act on the same ones."""

    def matching(state: CopyState | None) -> list[str]:
        return quarantine.index.matching_recipients(id, replace(wanted, state=state))

    if wanted.owner and not wanted.is_reviewer:
        return matching(None)  # A person has one copy, so it is meant whatever else the form says.
    if only := request.fields.get("only"):
        return [only] if only in matching(None) else []
    return matching(wanted.state) or matching(CopyState.RELEASED)


def review_selected(
    request: PageRequest,
    quarantine: Quarantine,
    state: CopyState,
    wanted: Filter,
    reviewer: str,
) -> Counter[str]:
    """Review the shown copies of each message in the form, and count the messages by the notice to show."""
    ids = list(dict.fromkeys(filter(ID.fullmatch, request.fields.getall("id", []))))
    if len(ids) > PAGE_SIZE:
        raise PageError(
            413,
            N_("Too many at once"),
            N_("Nothing was done. Choose up to %(limit)s messages."),
            limit=PAGE_SIZE,
        )
    notices: Counter[str] = Counter()
    for message in quarantine.index.get_many(ids):
        if recipients := shown_recipients(request, quarantine, wanted, message.id):
            reviews = review(quarantine, message.id, recipients, state, reviewer)
            for done in reviews:
                if done.result is Result.FAILED:
                    log.warning(done.problem)
            notices[_NOTICES[max((done.result for done in reviews), key=list(_NOTICES).index)]] += 1
    return notices or Counter(nothing=1)


def requested_state(request: PageRequest) -> CopyState:
    """Return the state that the pressed button asks for."""
    if not (state := _STATES.get(request.text("action"))):
        raise PageError(400, N_("No such action"), N_("Nothing was done."))
    return state
