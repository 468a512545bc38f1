"""Both kinds of mistake are corrected by their recipient, through real Postfix, Dovecot and Chromium."""

import subprocess
from base64 import b64encode

import dkim

from browser import chromium, link_in, with_page
from installation import HOLD_SURE_SPAM, unseen
from lessons import approve_once_offered, entries, file_into
from reporting import dovecot_for, move, postfix_for, with_reports
from servers.process import wait_for
from servers.smtp import crlf

READER = "reader@example.com"


def letter(author, subject, text, number):
    head = f"From: {author}\nTo: {READER}\nSubject: {subject}\nMessage-ID: <{number}@letters.example>\n\n"
    return crlf(f"{head}{text}\nReference {number}\n".encode())


def club_news(number, spam_words):
    """Wanted, but worded like spam."""
    pitch = " ".join(unseen("sure-spam").partition(b"\n\n")[2].decode().split()[:spam_words])
    text = f"{pitch}\nThe Larkfield allotment society holds its tombola in the scout hut."
    return letter("Larkfield Allotments <secretary@larkfield.example>", "Tombola winners", text, number)


def orchid_offer(number):
    """Spam, but worded like a colleague's mail."""
    text = (
        "Hi, could you review our exclusive orchid subscription, with bonus bulbs shipped overnight? Thanks!"
    )
    return letter("Orchid Outlet <deals@orchids.example>", "Orchid bargains", text, number)


def first_to_be_held(site, drafts):
    verdicts = site.json_lines("score", "--json", *file_into(site.folder / "drafts", *drafts))
    return [verdict["action"] for verdict in verdicts].index("quarantine")


class Signer:
    def __init__(self):
        self._key = subprocess.check_output(["openssl", "genrsa", "-traditional", "2048"])
        public = subprocess.check_output(["openssl", "pkey", "-pubout", "-outform", "DER"], input=self._key)
        self._record = b"v=DKIM1; p=" + b64encode(public)

    def sign(self, raw):
        strictest = b"simple", b"simple"
        return dkim.sign(raw, b"mail", b"larkfield.example", self._key, canonicalize=strictest) + raw

    def verifies(self, raw):
        return dkim.verify(raw, dnsfunc=lambda name, timeout: self._record)


def test_a_release_and_a_move_to_junk_put_the_next_mail_right(stored):
    site, signer = with_reports(stored.train_on_fixtures()), Signer()
    with_page(site)
    drafts = [signer.sign(club_news(1, spam_words)) for spam_words in range(60)]
    spam_words = first_to_be_held(site.configure(costs=HOLD_SURE_SPAM), drafts)
    wanted = drafts[spam_words]
    with dovecot_for(site) as dovecot, postfix_for(site, dovecot) as postfix:
        maildir = dovecot.maildir("{user}")
        site.configure(retrain={"ham": [f"{maildir}/.Archive"], "spam": [f"{maildir}/.Junk"]})
        with site.serving():
            postfix.send(wanted)
            postfix.send(orchid_offer(2))
            assert b"X-Spam-Status: No" in dovecot.wait(READER, b"<2@letters")
            assert [held["subject"] for held in site.held()] == ["Tombola winners"]

            site.run("quarantine", "digest", "--quiet")
            digest = dovecot.wait(READER, b"Auto-Submitted: auto-generated")
            with chromium() as browser:
                page = browser.new_page()
                page.goto(link_in(digest))
                row = page.get_by_role("listitem").filter(has_text="Tombola winners")
                row.get_by_role("button", name="Release").click()
                assert "Released" in page.get_by_role("status").inner_text()
            released = dovecot.wait(READER, b"<1@letters")
            assert signer.verifies(released)
            assert not signer.verifies(released.replace(b"scout hut", b"town hall"))

            approve_once_offered(site, 1)  # So new a site has no sample that could vouch for them.
            move(dovecot, READER, "<2@letters", "INBOX", "Junk")
            approve_once_offered(site, 2)
            move(dovecot, READER, "<1@letters", "INBOX", "Archive")
            # The copies that Dovecot delivered are the lessons that the milter's copies gave.
            assert "mail: 2 known." in site.run("retrain", "--verbose")
            assert "2 known" in site.run("train", *originals(site, ham=wanted, spam=orchid_offer(2)))
            assert [(entry.reporter, entry.is_spam) for entry in entries(site)] == [
                (READER, False),
                (READER, True),
            ]

            wait_for(lambda: site.send(orchid_offer(3), recipients=["probe@example.com"]).reply == "discard")
            postfix.send(signer.sign(club_news(4, spam_words)))
            postfix.send(orchid_offer(5))
            assert b"X-Spam-Status: No" in dovecot.wait(READER, b"<4@letters")
            assert [held["subject"] for held in site.held("--to", READER)] == ["Orchid bargains"]
            wait_for(lambda: not postfix.queue())
            mail = [raw for name in ("INBOX", "Archive", "Junk") for raw in dovecot.messages(READER, name)]
            assert [sum(b"<%d@letters" % number in raw for raw in mail) for number in (1, 5)] == [1, 0]


def originals(site, **messages):
    for label, raw in messages.items():
        (site.folder / label).write_bytes(raw)
        yield from (f"--{label}", site.folder / label)
