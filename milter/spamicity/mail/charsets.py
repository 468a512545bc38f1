"""This module turns bytes into text, given the charset that their sender declared."""

# The web has dropped these charsets or never had them, but mail clients read them. A sender's label
# never goes to Python itself, which also has codecs that are slow or are no charsets.
MAIL_CODECS = {
    "utf-7": "utf_7",
    "unicode-1-1-utf-7": "utf_7",
    "utf-32": "utf_32",
    "iso-2022-kr": "iso2022_kr",
    "csiso2022kr": "iso2022_kr",
    "hz-gb-2312": "hz",
    "ibm437": "cp437",
    "cp437": "cp437",
    "ibm850": "cp850",
    "cp850": "cp850",
}
_USUAL = frozenset({"", "us-ascii", "utf-8", "iso-8859-1", "windows-1252"})
_ESCAPE = 0x1B  # ISO 2022 writes other scripts in ASCII's bytes, after this one.


def as_text(data: bytes, charset: str) -> tuple[str, str]:
    """Return the text, and the charset that it was read in. `charset` is a label in lower case, or ""."""
    if charset in _USUAL and data.isascii() and _ESCAPE not in data:
        return data.decode(), charset
    if codec := MAIL_CODECS.get(charset):
        # UTF-7 can spell half of a surrogate pair, which could not be stored or printed.
        return data.decode(codec, "replace").encode(errors="replace").decode(), codec
    from w3lib.encoding import html_to_unicode  # It is slow to import, so it waits until it is needed.

    charset, text = html_to_unicode(f"charset={charset}", data)
    # Browsers show nothing of a page in a charset that they have banned. Its ASCII must still be read.
    return (data.decode(errors="replace"), "utf-8") if charset == "replacement" else (text, charset)
