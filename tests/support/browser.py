"""A real Chromium, and what tests of the digest and the web page share."""

import io
import re
import time
from contextlib import contextmanager
from email import message_from_bytes, policy
from email.header import Header

from playwright.sync_api import sync_playwright

from servers.process import free_port, require
from spamicity.protocols.transaction import Recipient
from spamicity.quarantine.envelope import Envelope, new_id
from spamicity.quarantine.links import link_for
from spamicity.quarantine.maildir import Maildir
from spamicity.store.held import HeldIndex

PASSWORD = "correct horse battery"


@contextmanager
def chromium():
    path = require("chromium", root=False)
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


def digest_part(raw, kind="plain"):
    return message_from_bytes(raw, policy=policy.default).get_body([kind]).get_content()


def link_in(digest):
    [link] = re.findall(r"https?://\S+", digest_part(digest))
    return link


def link_of(site, recipient):
    with HeldIndex(site.settings) as index:
        return link_for(index, site.settings.web, recipient)


def with_page(site, **web):
    """Turns the page on, and returns its address."""
    port = free_port()
    (site.folder / "password").write_text(PASSWORD + "\n")
    site.configure(web={"listen": f"inet:127.0.0.1:{port}", "password_file": "password", **web})
    return f"http://127.0.0.1:{port}"


def hold(
    site, subject, to=("ann@example.com",), score=9.0, author="Shop <shop@example.org>", rest="\nHello\n"
):
    """Puts a message in the quarantine as the milter would. `rest` is more headers, and the body."""
    encoded = subject if subject.isascii() else Header(subject, "utf-8").encode()
    raw = f"Received: from client\nFrom: {author}\nSubject: {encoded}\n{rest}".replace("\n", "\r\n").encode()
    recipients = [Recipient(each.encode()) for each in to]
    envelope = Envelope(new_id(), time.time(), b"4A1B", score, b"bounce@example.org", [], recipients)
    Maildir(site.state_dir).hold(envelope, io.BytesIO(raw), b"mx.example.com")
    return envelope.id
