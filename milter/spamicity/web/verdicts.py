"""Searching past verdicts, and explaining one as it was made."""

import time
from typing import NamedTuple

from aiohttp import web

from spamicity.classifier.costs import Action
from spamicity.quarantine.quarantine import Quarantine
from spamicity.settings.schema import Settings
from spamicity.store.database import placeholders
from spamicity.store.held import HeldMessage, like_pattern
from spamicity.store.history import History, Record, id_at
from spamicity.web.request import LOCK_TIMEOUT, PAGE_SIZE, PageRequest, Refusal, whole_number

# No index helps to find part of a text, so a page reads stretches of rows until its time is up.
_STRETCH = 20_000
_SEARCH_SECONDS = 0.2
_NEWEST = 2**63 - 1
_TEXT = "LOWER(sender || ' ' || recipients || ' ' || subject || ' ' || client)"
_HOLDING_SECONDS = 600


class Found(NamedTuple):
    records: list[Record]
    go_on_before: int  # 0 once the oldest verdict has been looked at.


def search(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    text, action = page_request.text("search"), page_request.text("action")
    with History(page_request.settings, LOCK_TIMEOUT) as history:
        found = _find(history, text, action, page_request.number("before") or _NEWEST)
    return page_request.page(
        "verdicts",
        found=found,
        reached=found.go_on_before / id_at(1),
        kept={"search": text, "action": action},
        actions=list(map(str, Action)),
    )


def explanation(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    with History(page_request.settings, LOCK_TIMEOUT) as history:
        records = history.find("id = ?", [whole_number(page_request.place["id"])], 1)
    if not records:
        raise Refusal(
            404, "No such verdict", f"They are kept for {page_request.settings.history.keep_days:g} days."
        )
    return page_request.page("verdict", record=records[0])


def verdict_on(settings: Settings, message: HeldMessage) -> Record | None:
    """MTAs use queue ids again, so the time must agree too."""
    with History(settings, LOCK_TIMEOUT) as history:
        around = [id_at(message.held_at - 1), id_at(message.held_at + _HOLDING_SECONDS)]
        records = history.find("queue_id = ? AND id BETWEEN ? AND ?", [message.queue_id, *around], PAGE_SIZE)
    return next((each for each in reversed(records) if each.sender == message.sender), None)


def _find(history: History, text: str, action: str, before: int) -> Found:
    tests, values = ["id < ?"], list[object]([before])
    if action:
        tests, values = [*tests, "action = ?"], [*values, action]
    if text:
        queue_ids = [text.rstrip(":"), text.rstrip(":").upper()]
        by_queue_id = " AND ".join([*tests, "queue_id IN (?, ?)"])
        if records := history.find(by_queue_id, [*values, *queue_ids], PAGE_SIZE):
            return Found(records, records[-1].id if len(records) == PAGE_SIZE else 0)
        # SQLite folds the case of ASCII only.
        spellings = [text] if text.isascii() else [*{text, text.lower(), text.capitalize(), text.upper()}]
        tests.append("(" + " OR ".join([f"{_TEXT} LIKE LOWER(?) ESCAPE '!'"] * len(spellings)) + ")")
        values += [f"%{like_pattern(each)}%" for each in spellings]
    return _read_stretches(history, " AND ".join(tests), values[1:], before)


def _read_stretches(history: History, condition: str, values: list[object], before: int) -> Found:
    records: list[Record] = []
    deadline = time.monotonic() + _SEARCH_SECONDS
    while True:
        last = history.run(
            "SELECT id FROM verdicts WHERE id < ? ORDER BY id DESC LIMIT 1 OFFSET ?", [before, _STRETCH]
        )
        start = last[0][0] if last else 0
        # `History.find` has a lower bound of its own, which SQLite might prefer to the stretch's.
        query = f"SELECT id FROM verdicts WHERE id >= ? AND {condition} ORDER BY id DESC LIMIT ?"
        if ids := [id for (id,) in history.run(query, [start, before, *values, PAGE_SIZE + 1])]:
            records += history.find(f"id IN ({placeholders(len(ids))})", ids, len(ids))
        if len(records) > PAGE_SIZE:
            return Found(records[:PAGE_SIZE], records[PAGE_SIZE - 1].id)
        if not start or time.monotonic() > deadline:
            return Found(records, start)
        before = start
