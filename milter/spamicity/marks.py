"""The headers that carry a verdict. They follow SpamAssassin's, so existing Sieve rules work."""

from spamicity.bayes.costs import Action
from spamicity.bayes.judge import Verdict

Header = tuple[bytes, bytes]

SHADOW_HEADER = b"X-Spamicity-Status"


def is_forged(name: bytes) -> bool:
    """Whether an incoming header, named in lower case, poses as a verdict."""
    return name.startswith(b"x-spam-")


def verdict_headers(verdict: Verdict | None, action: Action, shadow: bool, note: str = "") -> list[Header]:
    """For mail that is delivered with `action`. Without a verdict it is marked unscanned."""
    flagged = action is not Action.PASS
    status = "No, verdict=unscanned"
    if verdict:
        status = (
            f"{'Yes' if flagged else 'No'}, score={verdict.score:.3f} required={verdict.required:.3f} "
            f"verdict={verdict.label} stage={verdict.stage}"
        )
    if note:
        status += f" note={note}"
    if shadow:
        return [(SHADOW_HEADER, f"{status} action={action}".encode())]
    headers = [(b"X-Spam-Status", status.encode())]
    return [(b"X-Spam-Flag", b"YES"), *headers] if flagged else headers
