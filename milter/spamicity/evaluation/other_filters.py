"""This module reads the verdicts that filters leave in delivered mail: ham, unsure or spam."""

from collections.abc import Callable

from spamicity.mail.headers import Headers, value_of
from spamicity.mail.rewrite import SHADOW_HEADER

_RSPAMD_PASSES = (b"no action", b"greylist", b"soft reject")
_BOGOFILTER = {b"spam": "spam", b"yes": "spam", b"ham": "ham", b"no": "ham", b"unsure": "unsure"}


def shadow_verdict(head: Headers) -> str | None:
    """Return our own verdict. Mail that a policy let pass counts as ham, whatever its score."""
    status = head.value(SHADOW_HEADER.lower())
    if b" score=" not in status:
        return None
    return "spam" if status.startswith(b"Yes") else "unsure" if b" verdict=unsure" in status else "ham"


def _spamassassin(head: Headers) -> str | None:
    if statuses := _statuses(head):
        return _yes_or_no(next((each for each in statuses if _is_spamassassins(each)), b""))
    return _yes_or_no(head.value(b"x-spam-flag"))


def _rspamd(head: Headers) -> str | None:
    # The first is from its milter_headers module, and the second from `rspamc --mime`.
    if action := head.value(b"x-rspamd-action") or head.value(b"x-spam-action"):
        return "ham" if action.lower() in _RSPAMD_PASSES else "spam"
    status = next((each for each in _statuses(head) if not (_is_spamassassins(each) or _is_ours(each))), b"")
    if verdict := _yes_or_no(head.value(b"x-spam")) or _yes_or_no(status):
        return verdict
    if result := head.value(b"x-spamd-result"):
        return "spam" if result.startswith(b"default: True") else "ham"  # True only if it would reject.
    return None


def _bogofilter(head: Headers) -> str | None:
    return _BOGOFILTER.get(_first_word(head.value(b"x-bogosity")))


# Each takes the topmost header of its kind, which is the latest.
OTHER_FILTERS: dict[str, Callable[[Headers], str | None]] = {
    "spamassassin": _spamassassin,
    "rspamd": _rspamd,
    "bogofilter": _bogofilter,
}


def _statuses(head: Headers) -> list[bytes]:
    """SpamAssassin, rspamd and we all write this header."""
    return [value_of(field) for field in head.named(b"x-spam-status")]


def _is_ours(status: bytes) -> bool:
    return b" verdict=" in status


def _is_spamassassins(status: bytes) -> bool:
    return b" required=" in status and not _is_ours(status)


def _yes_or_no(value: bytes) -> str | None:
    return {b"yes": "spam", b"no": "ham"}.get(_first_word(value))


def _first_word(value: bytes) -> bytes:
    return value.partition(b",")[0].strip().lower()
