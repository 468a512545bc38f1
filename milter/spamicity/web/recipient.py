"""A recipient's own held mail. The token in the path says who they are, and so guards their forms too."""

from aiohttp import web
from msgspec.structs import replace

from spamicity.message.canonical import canonical
from spamicity.message.origin import Origin
from spamicity.quarantine.links import recipient_of
from spamicity.quarantine.preview import preview
from spamicity.quarantine.vault import NotHeld, Vault
from spamicity.store.held import Filter, Message, State
from spamicity.web.reviewing import asked_state, chosen_state, listing, review_chosen
from spamicity.web.visit import Refusal, Visit

MOST_ALLOWED = 1000
_OTHER_PEOPLE = ("To", "Cc")


def held_mail(visit: Visit, vault: Vault) -> web.Response:
    me = _who(visit, vault)
    state = chosen_state(visit)
    found = listing(visit, vault, Filter(state, me, exactly=True))
    return visit.page(
        "recipient",
        me=me,
        home=_home(visit),
        kept={"state": visit.text("state") and state},
        state=state,
        listing=found._replace(messages=[_own_copy(message, me) for message in found.messages]),
        allowed=vault.index.allowed(me),
    )


def one_message(visit: Visit, vault: Vault) -> web.Response:
    me = _who(visit, vault)
    message = _own_copy(vault.message(visit.place["id"]), me)
    with vault.open(message.id) as (_, file):
        shown = preview(file, vault.settings.site)
    author, is_verified = _author(vault, message)
    return visit.page(
        "recipient_message",
        me=me,
        home=_home(visit),
        message=message,
        preview=shown._replace(headers=[each for each in shown.headers if each[0] not in _OTHER_PEOPLE]),
        author=author,
        is_verified=is_verified,
        is_allowed=author in vault.index.allowed(me),
    )


def act(visit: Visit, vault: Vault) -> web.Response:
    me, action = _who(visit, vault), visit.text("action")
    if action == "disallow":
        vault.index.disallow(me, visit.text("sender"))
        return visit.redirect(_home(visit), disallowed=1)
    if action == "allow":
        _allow(vault, me, _own_copy(vault.message(visit.text("id")), me))
    state = State.RELEASED if action == "allow" else asked_state(visit)
    notices = review_chosen(visit, vault, state, lambda message: [me] if me in message.copies else [], me)
    kept = {name: visit.text(name) for name in ("state", "page")}
    return visit.redirect(_home(visit), **kept, **notices, allowed=int(action == "allow"))


def _who(visit: Visit, vault: Vault) -> str:
    me = recipient_of(vault.index, visit.settings.web, visit.place["token"])
    if me is None:
        advice = (
            "It has expired, or is not whole. Use the link in your latest digest, or ask your postmaster."
        )
        raise Refusal(403, "This link does not work", advice)
    return me


def _home(visit: Visit) -> str:
    return f"/mail/{visit.place['token']}"


def _own_copy(message: Message, me: str) -> Message:
    """No template of a recipient's is given the other recipients."""
    if me not in message.copies:
        raise NotHeld(message.id)
    return replace(message, copies={me: message.copies[me]})


def _author(vault: Vault, message: Message) -> tuple[str | None, bool]:
    """The address that the policy would look up, and whether our verifier vouched for it."""
    with vault.open(message.id) as (envelope, file):
        origin = Origin(canonical(file, vault.settings.site), envelope.sender, b"", vault.settings.verifier)
    if origin.author is None or len(origin.author) > 254:
        return None, False
    return origin.author, origin.is_verified


def _allow(vault: Vault, me: str, message: Message) -> None:
    author, _ = _author(vault, message)
    if not (author and vault.settings.verifier):
        raise Refusal(409, "This sender cannot be allowed", "Nothing could prove that mail is really theirs.")
    if len(vault.index.allowed(me)) >= MOST_ALLOWED:
        raise Refusal(409, "Your list is full", f"You can allow {MOST_ALLOWED} senders. Remove one first.")
    vault.index.allow(me, author)
