"""These views let a recipient review their own held mail.

The token in the path says who they are. Another site cannot know it, so it also guards against CSRF.
"""

from aiohttp import web
from msgspec.structs import replace

from spamicity.languages import N_
from spamicity.mail.authentication.origin import Origin
from spamicity.mail.canonical import canonical
from spamicity.quarantine.links import recipient_of
from spamicity.quarantine.preview import read_preview
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.store.held import CopyState, Filter, HeldMessage
from spamicity.store.sender_rules import SenderRule, SenderRules
from spamicity.web.request import PageError, PageRequest
from spamicity.web.reviewing import find_page, listed_state, requested_state, review_selected

MAX_ALLOWED_SENDERS = 1000
_MAX_ADDRESS_LENGTH = 254  # A path has at most 256 octets, with its angle brackets (RFC 5321, 4.5.3.1.3).
_HIDDEN_HEADERS = ("To", "Cc")  # They would show who else got the message.


def list_messages(request: PageRequest, quarantine: Quarantine) -> web.Response:
    recipient = _authenticate(request, quarantine)
    state = listed_state(request)
    listing = find_page(request, quarantine, Filter(state, owner=recipient))
    return request.render(
        "recipient",
        recipient=recipient,
        home=_home(request),
        query={"state": request.text("state") and state},
        state=state,
        listing=listing._replace(messages=[_own_copy(message, recipient) for message in listing.messages]),
        allowlist=_allowlist(quarantine, recipient),
    )


def show_message(request: PageRequest, quarantine: Quarantine) -> web.Response:
    recipient = _authenticate(request, quarantine)
    message = _own_copy(quarantine.message(request.path_values["id"]), recipient)
    preview = read_preview(quarantine, message.id)
    headers = [(name, value) for name, value in preview.headers if name not in _HIDDEN_HEADERS]
    author, is_verified = _read_author(quarantine, message)
    return request.render(
        "recipient_message",
        recipient=recipient,
        home=_home(request),
        message=message,
        preview=preview._replace(headers=headers),
        author=author,
        is_verified=is_verified,
        is_allowed=author in _allowlist(quarantine, recipient),
    )


def handle_form(request: PageRequest, quarantine: Quarantine) -> web.Response:
    recipient, action = _authenticate(request, quarantine), request.text("action")
    if action == "disallow":
        SenderRules(quarantine.index).remove(recipient, request.text("sender"))
        return request.redirect(_home(request), disallowed=1)
    if action == "allow":
        _allow(quarantine, recipient, _own_copy(quarantine.message(request.text("id")), recipient))

    def own_copy(message: HeldMessage) -> list[str]:
        return [recipient] if recipient in message.copies else []

    state = CopyState.RELEASED if action == "allow" else requested_state(request)
    notices = review_selected(request, quarantine, state, own_copy, recipient)
    query = {name: request.text(name) for name in ("state", "page")}
    return request.redirect(_home(request), **query, **notices, allowed=int(action == "allow"))


def _authenticate(request: PageRequest, quarantine: Quarantine) -> str:
    recipient = recipient_of(quarantine.index, request.settings.web, request.path_values["token"])
    if recipient is None:
        advice = N_(
            "It has expired, or is not whole. Use the link in your latest digest, or ask your postmaster."
        )
        raise PageError(403, N_("This link does not work"), advice)
    request.use_language_of(recipient)
    return recipient


def _home(request: PageRequest) -> str:
    return f"/mail/{request.path_values['token']}"


def _own_copy(message: HeldMessage, recipient: str) -> HeldMessage:
    """Return the message without its other recipients, so that no template can show them."""
    if recipient not in message.copies:
        raise NotHeld(message.id)
    return replace(message, copies={recipient: message.copies[recipient]})


def _read_author(quarantine: Quarantine, message: HeldMessage) -> tuple[str | None, bool]:
    """Return the address that an allowlist would match, and whether our verifier authenticated it."""
    with quarantine.open(message.id) as (envelope, file):
        content = canonical(file, quarantine.settings.site)
    origin = Origin(content, envelope.sender, b"", quarantine.settings.verifier)
    if origin.author is None or len(origin.author) > _MAX_ADDRESS_LENGTH:
        return None, False
    return origin.author, origin.is_verified


def _allow(quarantine: Quarantine, recipient: str, message: HeldMessage) -> None:
    author, _ = _read_author(quarantine, message)
    if not (author and quarantine.settings.verifier):
        raise PageError(
            409, N_("This sender cannot be allowed"), N_("Nothing could prove that mail is really theirs.")
        )
    if len(_allowlist(quarantine, recipient)) >= MAX_ALLOWED_SENDERS:
        raise PageError(
            409,
            N_("Your list is full"),
            N_("You can allow %(limit)s senders. Remove one first."),
            limit=MAX_ALLOWED_SENDERS,
        )
    SenderRules(quarantine.index).add(SenderRule(recipient, author, is_allowed=True))


def _allowlist(quarantine: Quarantine, recipient: str) -> list[str]:
    return [rule.pattern for rule in SenderRules(quarantine.index).find(recipient) if rule.is_allowed]
