"""The advice that comes with a refused file gets the mail out of a real Dovecot."""

import re
import subprocess

from installation import unseen
from servers.dovecot import Dovecot, dovecot_version
from servers.process import require

ALICE = "alice@example.com"
MDBOX = {"2.3": "mail_location = mdbox:~/mdbox", "2.4": "mail_driver = mdbox\nmail_path = ~/mdbox"}


def test_an_mdbox_is_refused_and_the_advised_command_reads_it(site):
    mail = unseen("ham"), unseen("ham-newsletter")
    with Dovecot({ALICE: "secret"}, MDBOX[dovecot_version()]) as dovecot:
        with dovecot.imap(ALICE) as client:
            for raw in mail:
                client.append("INBOX", None, None, raw)
        error = site.fails("train", "--ham", dovecot.folder / "home" / ALICE / "mdbox/storage")
        advice = re.search("`doveadm (.*)`", error)[1].replace("USER", ALICE).replace("FOLDER", "INBOX")
        fetched = subprocess.check_output([require("doveadm"), "-c", dovecot.config_path, *advice.split()])
    assert site.run("train", "--ham", "-", input=fetched).startswith("2 learned")
    for raw in mail:
        assert site.run("train", "--ham", "-", input=raw).startswith("1 known")
