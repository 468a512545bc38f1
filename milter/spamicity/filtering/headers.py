"""The headers that carry a verdict. They follow SpamAssassin's, so existing Sieve rules work."""

from functools import lru_cache

from spamicity.classifier.costs import Action
from spamicity.classifier.thresholds import Verdict

Header = tuple[bytes, bytes]

FLAG_HEADER = b"X-Spam-Flag"
SHADOW_HEADER = b"X-Spamicity-Status"
_PASS = Action.PASS  # Looking up an enum's member is slow.


def is_forged(name: bytes) -> bool:
    """Whether an incoming header, named in lower case, poses as a verdict."""
    return name.startswith(b"x-spam-")


def verdict_headers(verdict: Verdict | None, action: Action, shadow: bool, note: str = "") -> list[Header]:
    """For mail that is delivered with `action`. Without a verdict it is marked unscanned."""
    flagged = action is not _PASS
    status = b"No, verdict=unscanned"
    if verdict:
        rest = _after_score(verdict.required, verdict.label, verdict.stage)
        status = b"%b, score=%.3f %b" % (b"Yes" if flagged else b"No", verdict.score, rest)
    if note:
        status += f" note={note}".encode()
    if shadow:
        return [(SHADOW_HEADER, status + f" action={action}".encode())]
    header = b"X-Spam-Status", status
    return [(FLAG_HEADER, b"YES"), header] if flagged else [header]


@lru_cache(maxsize=256)
def _after_score(required: float, label: str, stage: str) -> bytes:
    return f"required={required:.3f} verdict={label} stage={stage}".encode()
