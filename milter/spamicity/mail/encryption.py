"""This module recognises encrypted content, which gives no evidence, and unwraps signed content."""

import re

# RFC 3156, 4, and RFC 8551, 3.2. Old clients still write the name with "x-".
PGP_TYPE, PGP_DATA_TYPE = "application/pgp-encrypted", "application/octet-stream"
SMIME_TYPES = ("application/pkcs7-mime", "application/x-pkcs7-mime")

# RFC 9580, 6.2. Only lines of base64 match, and comments are kept, so no prose can hide in a block.
ARMOR_START = "-----BEGIN PGP MESSAGE-----"
_ARMOR = re.compile(
    ARMOR_START + r"\s*+(?:Version: [^\n]{0,40}+\s++)?+((?:[A-Za-z]++: [^\n]{0,200}+\s++){0,5}+)"
    r"(?:[A-Za-z0-9+/]{40,}+\s++)++(?:[A-Za-z0-9+/=]++\s++){0,2}+-----END PGP MESSAGE-----"
)

# These are the encoded object identifiers of signed data and of the data inside it (RFC 5652, 5.1 and 4).
_SIGNED_DATA = bytes.fromhex("06092a864886f70d010702")
_DATA = bytes.fromhex("06092a864886f70d010701")
_OCTET_STRING, _WRAPPERS = 0x04, (0xA0, 0x24)
_MAX_PIECES = 1000


def names_ciphertext(filename: str) -> bool:
    """With any other ending, a client offers the part as an ordinary file, whatever its type says."""
    return "." not in filename or filename.lower().endswith((".asc", ".gpg", ".pgp", ".p7m"))


def without_armor(text: str) -> tuple[str, bool]:
    """Return the text without its inline PGP messages, and whether it had any."""
    rest, blocks = _ARMOR.subn(r"\1", text)
    return rest, blocks > 0


def signed_content(body: bytes) -> bytes | None:
    """Return the MIME part inside an S/MIME body that is only signed, or None for any other body."""
    if _SIGNED_DATA not in body[:32]:
        return None
    rest, pieces = memoryview(body.partition(_DATA)[2]), []
    # The part is one octet string, or several in a wrapper. Each has a tag and a length (X.690, 8.1).
    for _ in range(_MAX_PIECES):
        if len(rest) < 2 or rest[0] not in (_OCTET_STRING, *_WRAPPERS):
            break
        start, length = 2, rest[1]
        if length >= 0x80:
            start += length - 0x80
            length = int.from_bytes(rest[2:start])
        end = start + length if rest[0] == _OCTET_STRING else start
        pieces.append(rest[start:end])
        rest = rest[end:]
    return b"".join(pieces).replace(b"\r", b"")
