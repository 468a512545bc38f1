"""A recipient's own held mail. The token in the path says who they are, and so guards their forms too."""

from aiohttp import web
from msgspec.structs import replace

from spamicity.mail.authentication.origin import Origin
from spamicity.mail.canonical import canonical
from spamicity.quarantine.links import recipient_of
from spamicity.quarantine.preview import preview
from spamicity.quarantine.quarantine import NotHeld, Quarantine
from spamicity.store.held import CopyState, Filter, HeldMessage
from spamicity.web.request import PageRequest, Refusal
from spamicity.web.reviewing import asked_state, chosen_state, listing, review_chosen

MAX_ALLOWED = 1000
_OTHER_PEOPLE = ("To", "Cc")


def held_mail(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    me = _who(page_request, quarantine)
    state = chosen_state(page_request)
    found = listing(page_request, quarantine, Filter(state, me, is_exact=True))
    return page_request.page(
        "recipient",
        me=me,
        home=_home(page_request),
        kept={"state": page_request.text("state") and state},
        state=state,
        listing=found._replace(messages=[_own_copy(message, me) for message in found.messages]),
        allowed=quarantine.index.allowlist(me),
    )


def one_message(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    me = _who(page_request, quarantine)
    message = _own_copy(quarantine.message(page_request.place["id"]), me)
    with quarantine.open(message.id) as (_, file):
        shown = preview(file, quarantine.settings.site)
    author, is_verified = _author(quarantine, message)
    return page_request.page(
        "recipient_message",
        me=me,
        home=_home(page_request),
        message=message,
        preview=shown._replace(headers=[each for each in shown.headers if each[0] not in _OTHER_PEOPLE]),
        author=author,
        is_verified=is_verified,
        is_allowed=author in quarantine.index.allowlist(me),
    )


def act(page_request: PageRequest, quarantine: Quarantine) -> web.Response:
    me, action = _who(page_request, quarantine), page_request.text("action")
    if action == "disallow":
        quarantine.index.disallow(me, page_request.text("sender"))
        return page_request.redirect(_home(page_request), disallowed=1)
    if action == "allow":
        _allow(quarantine, me, _own_copy(quarantine.message(page_request.text("id")), me))
    state = CopyState.RELEASED if action == "allow" else asked_state(page_request)
    notices = review_chosen(
        page_request, quarantine, state, lambda message: [me] if me in message.copies else [], me
    )
    kept = {name: page_request.text(name) for name in ("state", "page")}
    return page_request.redirect(_home(page_request), **kept, **notices, allowed=int(action == "allow"))


def _who(page_request: PageRequest, quarantine: Quarantine) -> str:
    me = recipient_of(quarantine.index, page_request.settings.web, page_request.place["token"])
    if me is None:
        advice = (
            "It has expired, or is not whole. Use the link in your latest digest, or ask your postmaster."
        )
        raise Refusal(403, "This link does not work", advice)
    return me


def _home(page_request: PageRequest) -> str:
    return f"/mail/{page_request.place['token']}"


def _own_copy(message: HeldMessage, me: str) -> HeldMessage:
    """No template of a recipient's is given the other recipients."""
    if me not in message.copies:
        raise NotHeld(message.id)
    return replace(message, copies={me: message.copies[me]})


def _author(quarantine: Quarantine, message: HeldMessage) -> tuple[str | None, bool]:
    """The address that the policy would look up, and whether our verifier vouched for it."""
    with quarantine.open(message.id) as (envelope, file):
        origin = Origin(
            canonical(file, quarantine.settings.site), envelope.sender, b"", quarantine.settings.verifier
        )
    if origin.author is None or len(origin.author) > 254:
        return None, False
    return origin.author, origin.is_verified


def _allow(quarantine: Quarantine, me: str, message: HeldMessage) -> None:
    author, _ = _author(quarantine, message)
    if not (author and quarantine.settings.verifier):
        raise Refusal(409, "This sender cannot be allowed", "Nothing could prove that mail is really theirs.")
    if len(quarantine.index.allowlist(me)) >= MAX_ALLOWED:
        raise Refusal(409, "Your list is full", f"You can allow {MAX_ALLOWED} senders. Remove one first.")
    quarantine.index.allow(me, author)
