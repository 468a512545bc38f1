"""A real MTA with a daemon that reads its configuration."""

import re
from contextlib import contextmanager
from email import message_from_bytes

from servers.postfix import Postfix


@contextmanager
def mail_site(site, sink, mta_kind=Postfix, milters=None, **options):
    """Yields the MTA. It starts first, as the daemon reads its files."""
    options.setdefault("release_port", site.release_port)
    with mta_kind(milters or site.milter, sink.port, **options) as mta:
        name, place = ("postfix", mta.config_dir) if mta_kind is Postfix else ("sendmail", mta.config_path)
        with site.configure(mta=site.values.get("mta", {}) | {name: str(place)}).serving():
            yield mta


def copies(sink):
    """Each delivered recipient, with `tag` or `pass`, in order of address."""
    return sorted(
        (recipient, "tag" if message_from_bytes(delivery.raw)["X-Spam-Flag"] else "pass")
        for delivery in sink.messages
        for recipient in delivery.recipients
    )


def held_for(site):
    return sorted(recipient for message in site.held() for recipient in message["recipients"])


def step(output, title):
    """The lines of `init`'s numbered step that has `title` in its own."""
    [block] = re.findall(rf"^\d+\. .*{title}.*\n\n((?:    .*\n)+)", output, re.MULTILINE)
    return [line.strip() for line in block.splitlines()]
