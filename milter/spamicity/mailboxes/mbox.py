"""This module finds where the messages of an mbox begin, in each dialect that mail programs write.

The output of `doveadm fetch text` counts as a dialect, since it is how any Dovecot store can be read.
"""

import re
from collections.abc import Callable, Iterator

ReadAt = Callable[[int, int], bytes]  # Like `os.pread`, it takes a size and an offset.

_MAX_HEAD_BYTES = 32 * 1024
_SEARCH_BLOCK = 1024 * 1024
_SEARCH_OVERLAP = 4096  # This is more than _SEPARATOR looks at, ahead or behind.

# A body's own "From " lines are not always quoted, so a separator is known by its form and by what follows.
# The sender may be missing, quoted, or spelled "ann at example.org", as in the archives of mailing lists.
_SENDER = rb'(?:(?:"[^"\n]{0,80}")?\S{0,256}(?: at \S{1,80})? {1,3})?'
_DAY = rb"\w{3},? {1,2}(?:\w{3} {1,2}\d\d?|\d\d? \w{3}),?(?: \d{4})?|\d{4}-\d\d-\d\d"
_TIME = rb"\d\d?:\d\d(?::\d\d)?(?: {0,2}(?:[-+\d:]{2,6}|\(?[A-Z]{1,5}\)?)){0,4}(?: remote from \S{1,80})?"
_SURE = rb"From (?:%b(?:%b)[ T]{1,2}%b|-(?: [^\n]{0,40}\d:\d\d[^\n]{0,40})?)? {0,9}\r?\n" % (
    _SENDER,
    _DAY,
    _TIME,
)
_DOUBTFUL = rb"From (?:(?<=\n\nFrom )|(?<=\n\r\nFrom )|(?=[^\n]{0,256}\d:\d\d:\d\d))"
_DOUBTFUL += rb"(?:\S{1,256} ?\r?|\S{1,256} [^\n]{0,40}\d:\d\d[^\n]{0,40})\n"
_REPEATED = rb"(?:>From [^\n]{0,300}\n|%b){0,2}" % _SURE
_FIELD = rb"[\w.-]{1,80}:"
_USUAL_FIELD = (
    rb"(?i:return-path|received|delivered-to|message-id|mime-version|from|date|subject|x-[\w-]{1,80}):"
)
_SEPARATOR = re.compile(
    rb"\n(?=From )(?:%b%b%b|%b%b%b[^\n]{0,998}\n(?:[ \t]|%b))"
    % (_SURE, _REPEATED, _FIELD, _DOUBTFUL, _REPEATED, _USUAL_FIELD, _FIELD)
)
# Some versions of doveadm also put a form feed between messages.
_FETCHED_START = b"text:\n"
_FETCHED_SEPARATOR = re.compile(rb"\n(?:\f\n)?text:\n(?=%b[^\n]{0,998}\n(?:[ \t]|%b))" % (_FIELD, _FIELD))
_QUOTE = re.compile(rb"\n>(?=>{0,100}From )")
_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,100}From (?! *:)")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CONTENT_LENGTH = re.compile(rb"\ncontent-length:[ \t]*(\d{1,12})[ \t\r]*\n", re.IGNORECASE)


def is_mbox(start: bytes) -> bool:
    return bool(_START.match(start)) or start.startswith(_FETCHED_START)


def unquoted(message: bytes) -> bytes:
    """Undo the quoting of "From " lines, which would otherwise be read as a quotation."""
    return _QUOTE.sub(b"\n", message)


def mbox_spans(read: ReadAt, size: int) -> Iterator[tuple[int, int]]:
    """Yield where each message of a file starts and ends. A file that is no mbox is one message."""
    start, head = 0, read(_SEARCH_OVERLAP, 0)
    if head.startswith(_FETCHED_START):
        start = len(_FETCHED_START)
        for separator, end in _search(_FETCHED_SEPARATOR, read, start, size):
            yield start, separator
            start = end
        size -= 2 * (read(2, size - 2) == b"\f\n")
    elif first := _START.match(head):
        declared_end = None
        # The first separator is skipped whole, as a repeated "From " line begins no second message.
        whole = _SEPARATOR.match(b"\nFrom " + head[first.end() :])
        skipped = first.end() + (whole.end() - len(b"\nFrom ") if whole else 0)
        for separator, _ in _search(_SEPARATOR, read, skipped, size):
            if declared_end is None:
                declared_end = _declared_end(read, start, separator, size)
            if separator >= declared_end:
                yield start, separator
                start, declared_end = separator, None
    yield start, size


def _search(pattern: re.Pattern[bytes], read: ReadAt, start: int, size: int) -> Iterator[tuple[int, int]]:
    """Yield where each match starts, after its first line end, and where it ends.

    The file is read in blocks, because mapping it would kill us if a mail client shortened it meanwhile.
    """
    for block_start in range(start, size, _SEARCH_BLOCK):
        offset = max(0, block_start - _SEARCH_OVERLAP)
        block = read(min(size - offset, _SEARCH_BLOCK + 2 * _SEARCH_OVERLAP), offset)
        for separator in pattern.finditer(block, max(block_start, start) - offset):
            if (found := offset + separator.start() + 1) <= block_start + _SEARCH_BLOCK:
                start = offset + separator.end()
                yield found, start


def _declared_end(read: ReadAt, start: int, next_separator: int, size: int) -> int:
    """Return where Content-Length ends the message, as in mboxcl2, which quotes nothing, or else 0.

    The field may be stale or the sender's own, so it counts only if a separator or the file's end is there.
    """
    head = read(min(next_separator - start, _MAX_HEAD_BYTES), start)
    blank = _BLANK_LINE.search(head)
    if not (blank and (length := _CONTENT_LENGTH.search(head, 0, blank.end()))):
        return 0
    end = start + blank.end() + int(length[1])
    if end > size:
        return 0
    following = read(_SEARCH_OVERLAP, end).lstrip(b"\r\n")
    return end if not following or _SEPARATOR.match(b"\n\n" + following, 1) else 0
