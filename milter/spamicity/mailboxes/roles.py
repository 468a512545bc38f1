"""This module tells what a folder holds, from its name or its special use (RFC 6154)."""

import re
from collections.abc import Iterable
from enum import StrEnum


class Role(StrEnum):
    """A role says what a folder's mail is good for. Where several apply, the earliest counts."""

    UNUSED = "unused"
    SPAM = "spam"
    SENT = "sent"
    HAM = "ham"


def _names(text: str) -> frozenset[str]:
    return frozenset(name.strip() for name in text.split(","))


SPAM_NAMES = _names("""junk, spam, junk e-mail, junk email, junk mail, junk-e-mail, bulk mail, spamverdacht,
        indésirables, courrier indésirable, pourriel, correo no deseado, posta indesiderata, lixo eletrônico,
        ongewenste e-mail, skräppost, søppelpost, roskaposti, спам, 迷惑メール, 垃圾邮件, 垃圾郵件, 스팸함""")
_SENT_NAMES = _names("""sent, sent items, sent messages, sent mail, sent-mail, gesendet, gesendete elemente,
        gesendete objekte, envoyés, éléments envoyés, messages envoyés, enviados, elementos enviados,
        itens enviados, inviata, posta inviata, verzonden, verzonden items, skickat, wysłane, отправленные,
        送信済み, 已发送, 보낸편지함""")
TRASH_NAMES = _names("""trash, bin, deleted, deleted items, deleted messages, expunged, papierkorb,
        gelöschte elemente, gelöschte objekte, corbeille, éléments supprimés, papelera, elementos eliminados,
        cestino, lixeira, lixo, prullenbak, verwijderde items, kosz, koš, papperskorgen, papirkurv,
        roskakori, kuka, çöp kutusu, корзина, кошик, ゴミ箱, 已删除邮件, 垃圾桶, 휴지통""")
_OTHER_UNUSED_NAMES = _names("""drafts, draft,
        entwürfe, brouillons, borradores, bozze, rascunhos, concepten, utkast, черновики, 下書き, 草稿,
        templates, outbox, unsent messages, notes, chat, quarantine, virtual""")
_NAMES = {Role.SPAM: SPAM_NAMES, Role.SENT: _SENT_NAMES, Role.UNUSED: TRASH_NAMES | _OTHER_UNUSED_NAMES}
_ROLES = {name: role for role, names in _NAMES.items() for name in names}
# A view of all mail, or of flagged mail, may show spam and sent mail too.
_SPECIAL_USES = {"junk": Role.SPAM, "sent": Role.SENT} | dict.fromkeys(
    ("trash", "drafts", "all", "flagged", "important"), Role.UNUSED
)


def role_of(names: Iterable[str], special_uses: Iterable[str] = ()) -> Role:
    """`names` are those of a folder and its parents, or a message's labels. Other mail is ham."""
    roles = {_ROLES.get(name.strip().lower()) for name in names}
    roles |= {_SPECIAL_USES.get(use.strip('\\"').lower()) for use in special_uses}
    return next((role for role in Role if role in roles), Role.HAM)


def role_in_account(folder: str, special_uses: dict[str, list[str]]) -> Role:
    """Return the role of a server's folder, given the special uses of all. A subfolder has its parent's."""
    paths = [folder[: separator.start()] for separator in re.finditer("[./]|$", folder)]
    return role_of(re.split("[./]", folder), (use for path in paths for use in special_uses.get(path, ())))
