"""Taste and correspondents behind real Postfix and Dovecot, with logins, aliases and mixed recipients."""

from installation import TAG_ONLY
from personal import ANN, BOB, FRIEND, LIST, id_of, mail, status
from reporting import dovecot_for, move, postfix_for, with_reports
from servers.postfix import Postfix
from servers.process import wait_for
from servers.smtp import INSIDE, crlf

USERS = {ANN: "secret", BOB: "secret"}
SALES = "sales@example.com"


def copy_of(dovecot, person, raw):
    """The person's copy, from whichever folder it is filed in."""

    def find():
        copies = (each for folder in ("INBOX", "Junk") for each in dovecot.messages(person, folder))
        return next((each for each in copies if f"Message-ID: {id_of(raw)}".encode() in each), None)

    return wait_for(find)


def test_a_move_to_junk_and_a_reply_change_one_recipients_copy(trained, sink):
    site = with_reports(trained).configure(costs=TAG_ONLY)
    aliases = f"virtual_alias_maps = inline:{{ {SALES}={ANN} }}"
    with (
        dovecot_for(site, USERS) as dovecot,
        postfix_for(site, dovecot, sink, aliases) as postfix,
        site.configure(mta={"postfix": str(postfix.config_dir)}).serving(),
    ):
        question = mail("ham", author=SALES)
        postfix.send(question, [FRIEND], SALES, login=(ANN, "secret"))
        assert sink.wait().raw.endswith(crlf(question))
        answer = mail("spam", f"In-Reply-To: {id_of(question)}")
        wait_for(lambda: "note=reply" in status(site, answer, SALES))
        postfix.send(answer, [SALES, BOB], FRIEND)
        assert b"note=reply" in copy_of(dovecot, ANN, answer)
        assert b"note=" not in dovecot.wait(BOB, id_of(answer).encode(), "Junk")

        first, second = mail("ham", LIST), mail("ham-de", LIST)
        postfix.send(first, [ANN])
        dovecot.wait(ANN, b"List-Id")
        move(dovecot, ANN, id_of(first), "INBOX", "Junk")
        wait_for(lambda: "note=taste" in status(site, second))
        postfix.send(second, [ANN, BOB])
        assert b"note=taste" in dovecot.wait(ANN, id_of(second).encode(), "Junk")
        assert b"note=" not in dovecot.wait(BOB, id_of(second).encode())
        move(dovecot, ANN, id_of(first), "Junk", "INBOX")
        wait_for(lambda: "note=taste" not in status(site, second))


def test_an_inside_client_is_known_by_its_sender_unless_it_forwards(trained, sink):
    with (
        Postfix(trained.milter, sink.port, release_port=trained.release_port) as postfix,
        trained.configure(mta={"postfix": str(postfix.config_dir)}).serving(),
    ):
        forwarded, own = mail("ham", f"Delivered-To: {BOB}", author=ANN), mail("ham", author=ANN)
        for raw in forwarded, own:
            postfix.send(raw, [FRIEND], ANN, source=INSIDE)
        wait_for(lambda: "note=reply" in status(trained, mail("ham", f"In-Reply-To: {id_of(own)}")))
        assert "note=" not in status(trained, mail("ham", f"In-Reply-To: {id_of(forwarded)}"))
