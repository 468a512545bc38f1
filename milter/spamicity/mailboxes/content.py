"""This module reads a message in the form in which it is learned."""

from spamicity.mail.canonical import Site, canonical
from spamicity.mailboxes.sources import Source
from spamicity.mailboxes.unpacking import EmptyFile
from spamicity.util.errors import SpamicityError, describe


class EmptyMessage(SpamicityError):
    """This error says that a message has nothing to learn."""


def read_canonical(source: Source, site: Site) -> bytes | SpamicityError:
    """Return the canonical form, or the error, since one bad message must not stop its batch."""
    try:
        content = source.use(lambda message: canonical(message, site))
    except EmptyFile:
        content = b"\n"
    except Exception as error:
        return SpamicityError(
            describe(error) if isinstance(error, OSError) else f"{source.name}: {describe(error)}"
        )
    return EmptyMessage(f"{source.name}: empty") if content.isspace() else content
