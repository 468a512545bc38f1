"""Web addresses in plain text, and their hosts. These loops are several times faster than patterns."""

import cython

_MAX_LINK_LENGTH = cython.declare(cython.int, 300)  # Past its scheme.
_MAX_LINKS = cython.declare(cython.int, 1000)


def links_in(text: str) -> list[str]:
    links: list[str] = []
    size: cython.Py_ssize_t = len(text)
    slash: cython.Py_ssize_t = text.find("/", 5)
    while 0 <= slash < size - 2 and len(links) < _MAX_LINKS:
        end: cython.Py_ssize_t = slash + 2
        if ord(text[slash - 1]) == ord(":") and ord(text[slash + 1]) == ord("/"):
            start: cython.Py_ssize_t = slash - 5 - (ord(text[slash - 2]) == ord("s"))
            if start >= 0 and text.startswith("http", start):
                while end < min(size, slash + 2 + _MAX_LINK_LENGTH) and not _ends_link(text[end]):
                    end += 1
                if end > slash + 2:
                    links.append(text[start:end])
        slash = text.find("/", end)
    return links


@cython.cfunc
@cython.inline
def _ends_link(character: cython.Py_UCS4) -> cython.bint:
    return character in "<>\"'" or character.isspace()


def host_of(link: str) -> str:
    """Without user and port. Empty if the link names none."""
    size: cython.Py_ssize_t = len(link)
    at: cython.Py_ssize_t = 0
    while at < size and _is_space(link[at]):
        at += 1
    start: cython.Py_ssize_t = at
    while at < size and _is_in_scheme(link[at]):
        at += 1
    if at > start:
        if at == size or ord(link[at]) != ord(":"):
            return ""
        at += 1
    if at + 2 >= size or ord(link[at]) != ord("/") or ord(link[at + 1]) != ord("/"):
        return ""
    start = at = at + 2
    while at < size and link[at] not in "/?#@":
        at += 1
    if at + 1 < size and link[at] == "@" and link[at + 1] not in "/?#:":
        start = at + 1
    at = start
    while at < size and link[at] not in "/?#:":
        at += 1
    return link[start:at]


@cython.cfunc
@cython.inline
def _is_space(character: cython.Py_UCS4) -> cython.bint:
    return character.isspace()


@cython.cfunc
@cython.inline
def _is_in_scheme(character: cython.Py_UCS4) -> cython.bint:
    return "a" <= character <= "z" or character.isalnum() or character == "_"
