"""These views let a recipient review their own held mail, and a reviewer also what falls to them.

The token in the path says who they are. Another site cannot know it, so it also guards against CSRF.
"""

from typing import get_args

from aiohttp import web
from msgspec.structs import replace

from spamicity.languages import N_
from spamicity.mail.authentication.origin import Origin
from spamicity.mail.canonical import canonical
from spamicity.quarantine.digest.frequency import Frequencies
from spamicity.quarantine.links import recipient_of
from spamicity.quarantine.preview import read_preview
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.settings.policy import Frequency
from spamicity.store.digests import Digests
from spamicity.store.held import CopyState, Filter, HeldMessage
from spamicity.store.sender_rules import SenderRule, SenderRules
from spamicity.store.taste import Tastes
from spamicity.web.request import PageError, PageRequest
from spamicity.web.reviewing import (
    find_page,
    listed_state,
    requested_state,
    review_selected,
    shown_recipients,
)

MAX_ALLOWED_SENDERS = 1000
_MAX_ADDRESS_LENGTH = 254  # A path has at most 256 octets, with its angle brackets (RFC 5321, 4.5.3.1.3).
_HIDDEN_HEADERS = ("To", "Cc")  # They would show who else got the message.


def list_messages(request: PageRequest, quarantine: Quarantine) -> web.Response:
    recipient = _authenticate(request, quarantine)
    state, wanted = listed_state(request), _filter(request, quarantine, recipient)
    listing = find_page(request, quarantine, wanted)
    shown = {each.id: shown_recipients(request, quarantine, wanted, each.id) for each in listing.messages}
    return request.render(
        "recipient",
        recipient=recipient,
        home=_home(request),
        query={"state": request.text("state") and state},
        state=state,
        listing=listing._replace(messages=[replace(message, copies={}) for message in listing.messages]),
        recipients={id: names for id, names in shown.items() if names != [recipient]},
        allowlist=_allowlist(quarantine, recipient),
        frequency=Frequencies(request.settings, Digests(quarantine.index)).of(recipient),
        taste=Tastes(quarantine.index).find(recipient),
    )


def show_message(request: PageRequest, quarantine: Quarantine) -> web.Response:
    recipient = _authenticate(request, quarantine)
    message = _visible_part(quarantine, request.path_values["id"], _filter(request, quarantine, recipient))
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
    for frequency in get_args(Frequency):
        if action == frequency:
            Digests(quarantine.index).set_frequency(recipient, frequency)
            return request.redirect(_home(request))
    if action == "disallow":
        SenderRules(quarantine.index).remove(recipient, request.text("sender"))
        return request.redirect(_home(request), disallowed=1)
    if action == "remove-taste":
        Tastes(quarantine.index).remove(recipient, request.text("sender"))
        return request.redirect(_home(request), removed=1)
    wanted = _filter(request, quarantine, recipient)
    if action == "allow":
        wanted = Filter(None, owner=recipient)  # An allowlist is personal, even a reviewer's.
        _allow(quarantine, recipient, _visible_part(quarantine, request.text("id"), wanted))
    state = CopyState.RELEASED if action == "allow" else requested_state(request)
    notices = review_selected(request, quarantine, state, wanted, recipient)
    query = {name: request.text(name) for name in ("state", "page")}
    return request.redirect(_home(request), **query, **notices, allowed=int(action == "allow"))


def _authenticate(request: PageRequest, quarantine: Quarantine) -> str:
    recipient = recipient_of(quarantine.index, request.settings.web, request.path_values["token"])
    if not recipient:
        advice = N_(
            "It has expired, or is not whole. Use the link in your latest digest, or ask your postmaster."
        )
        raise PageError(403, N_("This link does not work"), advice)
    request.use_language_of(recipient)
    return recipient


def _home(request: PageRequest) -> str:
    return f"/mail/{request.path_values['token']}"


def _filter(request: PageRequest, quarantine: Quarantine, recipient: str) -> Filter:
    """Return the filter for what this person's link may show."""
    is_reviewer = recipient in quarantine.directory.reviewers().people
    return Filter(listed_state(request), owner=recipient, is_reviewer=is_reviewer)


def _visible_part(quarantine: Quarantine, id: str, wanted: Filter) -> HeldMessage:
    """Return the message without other people's copies, so that no template can show them."""
    message = quarantine.message(id)
    names = quarantine.index.matching_recipients(message.id, replace(wanted, state=None))
    if not (copies := {name: state for name, state in message.copies.items() if name in names}):
        raise NotHeld(message.id)
    return replace(message, copies=copies)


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
