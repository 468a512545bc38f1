"""What the recipient's and the postmaster's lists have in common."""

from collections import Counter
from collections.abc import Callable
from math import ceil
from typing import NamedTuple

from spamicity.feedback.review import Result, review
from spamicity.quarantine.envelope import ID
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.held import CopyState, Filter, HeldMessage
from spamicity.util import log
from spamicity.web.request import PAGE_SIZE, PageRequest, Refusal

_STATES = {"release": CopyState.RELEASED, "confirm": CopyState.CONFIRMED}
# From the least to the most in need of telling.
_NOTICES = {
    Result.ALREADY_RELEASED: "already",
    Result.CONFIRMED: "confirmed",
    Result.RELEASED: "released",
    Result.FAILED: "failed",
}


class Listing(NamedTuple):
    messages: list[HeldMessage]
    total: int
    page: int
    pages: int


def listing(page_request: PageRequest, quarantine: Quarantine, wanted: Filter) -> Listing:
    total = quarantine.index.count(wanted)
    pages = max(1, ceil(total / PAGE_SIZE))
    page = min(max(1, page_request.number("page")), pages)
    messages = quarantine.index.find(wanted, PAGE_SIZE, (page - 1) * PAGE_SIZE) if total else []
    return Listing(messages, total, page, pages)


def chosen_state(page_request: PageRequest) -> CopyState:
    return {str(state): state for state in CopyState}.get(page_request.text("state"), CopyState.HELD)


def review_chosen(
    page_request: PageRequest,
    quarantine: Quarantine,
    state: CopyState,
    copies: Callable[[HeldMessage], list[str]],
    reviewer: str,
) -> Counter[str]:
    """Review `copies` of each message in the form. Counts the messages by the notice that they earn."""
    ids = list(dict.fromkeys(filter(ID.fullmatch, page_request.fields.getall("id", []))))
    if len(ids) > PAGE_SIZE:
        raise Refusal(413, "Too many at once", f"Nothing was done. Choose up to {PAGE_SIZE} messages.")
    notices: Counter[str] = Counter()
    for message in quarantine.index.get_many(ids):
        if recipients := copies(message):
            reviews = review(quarantine, message.id, recipients, state, reviewer)
            for done in reviews:
                if done.result is Result.FAILED:
                    log.warning(done.problem)
            notices[_NOTICES[max((done.result for done in reviews), key=list(_NOTICES).index)]] += 1
    return notices or Counter(nothing=1)


def asked_state(page_request: PageRequest) -> CopyState:
    if not (state := _STATES.get(page_request.text("action"))):
        raise Refusal(400, "No such action", "Nothing was done.")
    return state
