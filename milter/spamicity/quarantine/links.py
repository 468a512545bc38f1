"""This module makes and checks the signed, expiring link that shows a recipient their own held mail."""

import hashlib
import hmac
import os
import re
import socket

from itsdangerous import BadData, URLSafeTimedSerializer

from spamicity.mail.address import address_key
from spamicity.settings.listeners import Web
from spamicity.settings.values import DAY
from spamicity.store.held import HeldIndex
from spamicity.store.personal import link_stamp, set_link_stamp


def signer(secret: bytes, purpose: str) -> URLSafeTimedSerializer:
    # SHA-384 leaves no unused bits in base64, so changing any character of a signature makes it invalid.
    return URLSafeTimedSerializer(secret, purpose, signer_kwargs={"digest_method": hashlib.sha384})


def link_for(index: HeldIndex, web: Web, recipient: str) -> str | None:
    """Return the recipient's link, or None if the web page has no known URL."""
    base_url = _base_url(web)
    if not base_url:
        return None
    stamp = link_stamp(index, _name_hash(index, recipient))
    return f"{base_url}/mail/{_link_signer(index).dumps([recipient, stamp] if stamp else recipient)}"


def recipient_of(index: HeldIndex, web: Web, token: str) -> str | None:
    """Return the recipient whom a link's token names, or None if it is forged, revoked or has expired."""
    if not re.fullmatch(r"[\w.-]+", token, re.ASCII):  # The decoder would skip other characters.
        return None
    try:
        signed = _link_signer(index).loads(token, max_age=int(web.link_days * DAY))
    except BadData:
        return None
    recipient, stamp = (signed, "") if isinstance(signed, str) else signed
    return str(recipient) if stamp == link_stamp(index, _name_hash(index, recipient)) else None


def revoke_links(index: HeldIndex, recipient: str) -> None:
    """End every link that was made for this name so far. Later ones work."""
    set_link_stamp(index, _name_hash(index, recipient), os.urandom(6).hex())


def _name_hash(index: HeldIndex, recipient: str) -> str:
    return hmac.new(index.secret("links"), f"name {address_key(recipient)}".encode(), "sha256").hexdigest()


def _base_url(web: Web) -> str | None:
    if web.url:
        return web.url.rstrip("/")
    if not web.listen or web.listen.path:
        return None
    if web.listen.host in ("0.0.0.0", "::"):
        return f"http://{socket.gethostname()}:{web.listen.port}"
    return f"http://{web.listen.host_port}"


def _link_signer(index: HeldIndex) -> URLSafeTimedSerializer:
    return signer(index.secret("links"), "link")
