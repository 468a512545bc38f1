"""This module shows a progress bar on a terminal, and nothing elsewhere."""

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def progress(items: Iterable[Item], total: int, label: str, unit: str = "messages") -> Iterable[Item]:
    if total < 50 or not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # Its monitor is a thread, and we fork.
    return tqdm(items, desc=label, total=total, unit=f" {unit}", leave=False)
