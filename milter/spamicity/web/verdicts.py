"""These views search past verdicts, and explain one with the clues that it had at the time."""

import time
from functools import partial
from typing import NamedTuple

from aiohttp import web

from spamicity.classifier.costs import Action
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.held import HeldMessage
from spamicity.store.history import MAX_ID, History, Record, id_at
from spamicity.web.request import LOCK_TIMEOUT, PAGE_SIZE, PageError, PageRequest, parse_int

# No index helps to find part of a text, so a page reads batches of rows until its time is up.
_SEARCH_BATCH_SIZE = 20_000
_MAX_SEARCH_SECONDS = 0.2
_MAX_RECORDING_DELAY = 600  # A verdict is recorded after its message is on the disk.


class SearchResults(NamedTuple):
    """This is one page of a search's results."""

    records: list[Record]
    next_before: int  # The next page starts before this id. It is 0 if no older verdict is left.


def search(request: PageRequest, quarantine: Quarantine) -> web.Response:
    text, action = request.text("search"), request.text("action")
    with History(request.settings, LOCK_TIMEOUT) as history:
        results = _find(history, text, action, request.number("before") or MAX_ID)
    return request.render(
        "verdicts",
        results=results,
        searched_to=results.next_before / id_at(1),
        query={"search": text, "action": action},
        actions=list(map(str, Action)),
    )


def show_verdict(request: PageRequest, quarantine: Quarantine) -> web.Response:
    id = parse_int(request.path_values["id"])
    with History(request.settings, LOCK_TIMEOUT) as history:
        records = history.find(1, first_id=id, last_id=id)
    if not records:
        raise PageError(
            404, "No such verdict", f"They are kept for {request.settings.history.keep_days:g} days."
        )
    return request.render("verdict", record=records[0])


def find_verdict(settings: Settings, message: HeldMessage) -> Record | None:
    """Return the verdict that held a message. MTAs reuse queue ids, so time and sender must agree too."""
    with History(settings, LOCK_TIMEOUT) as history:
        first, last = id_at(message.held_at - 1), id_at(message.held_at + _MAX_RECORDING_DELAY)
        records = history.find(PAGE_SIZE, queue_id=message.queue_id, first_id=first, last_id=last)
    return next((each for each in reversed(records) if each.sender == message.sender), None)


def _find(history: History, text: str, action: str, before: int) -> SearchResults:
    find = partial(history.find, action=action)
    records = find(PAGE_SIZE, queue_id=text.rstrip(":"), last_id=before - 1) if text else []
    if records:
        return SearchResults(records, records[-1].id if len(records) == PAGE_SIZE else 0)
    deadline = time.monotonic() + _MAX_SEARCH_SECONDS
    while True:
        start = history.id_before(before, _SEARCH_BATCH_SIZE)
        records += find(PAGE_SIZE + 1, text=text, first_id=start, last_id=before - 1)
        if len(records) > PAGE_SIZE:
            return SearchResults(records[:PAGE_SIZE], records[PAGE_SIZE - 1].id)
        if not start or time.monotonic() > deadline:
            return SearchResults(records, start)
        before = start
