"""The signed, expiring link that lets one recipient see their own held mail."""

import hashlib
import re
import socket

from itsdangerous import BadData, URLSafeTimedSerializer

from spamicity.settings.listeners import Web
from spamicity.settings.values import DAY
from spamicity.store.held import HeldIndex


def signer(secret: bytes, purpose: str) -> URLSafeTimedSerializer:
    # This hash fills its base64 exactly, so no character of a signature is spare.
    return URLSafeTimedSerializer(secret, purpose, signer_kwargs={"digest_method": hashlib.sha384})


def link_for(index: HeldIndex, web: Web, recipient: str) -> str | None:
    """None if there is no page to link to."""
    address = page_address(web)
    return address and f"{address}/mail/{_link_signer(index).dumps(recipient)}"


def recipient_of(index: HeldIndex, web: Web, token: str) -> str | None:
    """None if the token is forged or has expired."""
    if not re.fullmatch(r"[\w.-]+", token, re.ASCII):  # The decoder would skip other characters.
        return None
    try:
        return str(_link_signer(index).loads(token, max_age=int(web.link_days * DAY)))
    except BadData:
        return None


def page_address(web: Web) -> str | None:
    if web.url:
        return web.url.rstrip("/")
    if not web.listen or web.listen.path:
        return None
    if web.listen.host in ("0.0.0.0", "::"):
        return f"http://{socket.gethostname()}:{web.listen.port}"
    return f"http://{web.listen.host_port}"


def _link_signer(index: HeldIndex) -> URLSafeTimedSerializer:
    return signer(index.secret("links"), "link")
