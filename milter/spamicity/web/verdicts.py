"""Searching past verdicts, and explaining one as it was made."""

import time
from functools import partial
from typing import NamedTuple

from aiohttp import web

from spamicity.classifier.costs import Action
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.held import HeldMessage
from spamicity.store.history import MAX_ID, History, Record, id_at
from spamicity.web.request import LOCK_TIMEOUT, PAGE_SIZE, PageRequest, Refusal, whole_number

# No index helps to find part of a text, so a page reads stretches of rows until its time is up.
_STRETCH = 20_000
_SEARCH_SECONDS = 0.2
_HOLDING_SECONDS = 600


class Found(NamedTuple):
    records: list[Record]
    go_on_before: int  # 0 once the oldest verdict has been looked at.


def search(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    text, action = page_request.text("search"), page_request.text("action")
    with History(page_request.settings, LOCK_TIMEOUT) as history:
        found = _find(history, text, action, page_request.number("before") or MAX_ID)
    return page_request.page(
        "verdicts",
        found=found,
        reached=found.go_on_before / id_at(1),
        kept={"search": text, "action": action},
        actions=list(map(str, Action)),
    )


def explanation(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    id = whole_number(page_request.place["id"])
    with History(page_request.settings, LOCK_TIMEOUT) as history:
        records = history.find(1, first_id=id, last_id=id)
    if not records:
        raise Refusal(
            404, "No such verdict", f"They are kept for {page_request.settings.history.keep_days:g} days."
        )
    return page_request.page("verdict", record=records[0])


def verdict_on(settings: Settings, message: HeldMessage) -> Record | None:
    """MTAs use queue ids again, so the time must agree too."""
    with History(settings, LOCK_TIMEOUT) as history:
        first, last = id_at(message.held_at - 1), id_at(message.held_at + _HOLDING_SECONDS)
        records = history.find(PAGE_SIZE, queue_id=message.queue_id, first_id=first, last_id=last)
    return next((each for each in reversed(records) if each.sender == message.sender), None)


def _find(history: History, text: str, action: str, before: int) -> Found:
    find = partial(history.find, action=action)
    records = find(PAGE_SIZE, queue_id=text.rstrip(":"), last_id=before - 1) if text else []
    if records:
        return Found(records, records[-1].id if len(records) == PAGE_SIZE else 0)
    deadline = time.monotonic() + _SEARCH_SECONDS
    while True:
        start = history.id_before(before, _STRETCH)
        records += find(PAGE_SIZE + 1, text=text, first_id=start, last_id=before - 1)
        if len(records) > PAGE_SIZE:
            return Found(records[:PAGE_SIZE], records[PAGE_SIZE - 1].id)
        if not start or time.monotonic() > deadline:
            return Found(records, start)
        before = start
