"""This module describes the folders that `import` finds, and chooses a fair, recent sample from them."""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from spamicity.mailboxes.roles import Role
from spamicity.mailboxes.sources import Source


@dataclass
class SurveyedFolder:
    """This is one person's folder, whose messages are listed but not yet read."""

    person: str
    name: str
    role: Role
    # Each message has its time of arrival, and whatever `fetch` needs to find it.
    messages: list[tuple[float, Any]]
    # It yields a source for each message, in order, and each is usable until the next.
    fetch: Callable[[list[Any]], Iterator[Source]]
    sample: list[tuple[float, Any]] = field(default_factory=list)


def choose_sample(folders: Sequence[SurveyedFolder], role: Role, limit: int, since: float) -> None:
    """Fill in the samples of this role's folders with each person's newest mail, up to `limit` in all.

    Everyone has the same share, of at least one message. What some leave unused goes to the others.
    """
    by_person = defaultdict(list)
    for folder in folders:
        if folder.role is role:
            by_person[folder.person].append(folder)
    counts = [sum(at >= since for each in own for at, _ in each.messages) for own in by_person.values()]
    shares = range(1, max(counts, default=0) + 1)
    share = bisect_right(shares, limit, key=lambda share: sum(min(share, count) for count in counts))
    for own in by_person.values():
        recent = (
            (at, number, place)
            for number, folder in enumerate(own)
            for place, (at, _) in enumerate(folder.messages)
            if at >= since
        )
        newest = heapq.nlargest(max(1, share), recent)
        # A sample keeps its folder's order, as that is the order in which Dovecot hands out messages.
        for number, place in sorted(each[1:] for each in newest):
            own[number].sample.append(own[number].messages[place])
