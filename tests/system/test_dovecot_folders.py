"""The shipped Dovecot files find Junk under a namespace prefix, and take no trash folder for wanted mail."""

import smtplib

import pytest

import servers.dovecot
from installation import unseen
from reporting import dovecot_for, move, with_reports
from servers.process import wait_for
from servers.smtp import crlf

READER = "reader@example.com"


@pytest.mark.parametrize(("prefix", "separator"), [("", "."), ("INBOX.", "."), ("INBOX/", "/")])
def test_filing_and_reports(site, monkeypatch, prefix, separator):
    monkeypatch.setattr(servers.dovecot, "MAILBOX", "")  # As in Debian, no folder is made by itself.
    namespace = f"namespace inbox {{\n  prefix = {prefix}\n  separator = {separator}\n}}"
    junk, calls = f"{prefix}Junk", site.folder / "calls"
    calls.touch()
    calls.chmod(0o666)
    with dovecot_for(with_reports(site), config=namespace) as dovecot:
        # Dovecot logs an error if the hook ends before it has read the message.
        hook = f'#!/bin/sh\ncat >/dev/null\necho "$1 $2" >>{calls}\n'
        (site.folder / "dovecot/spamicity-report").write_text(hook)
        with smtplib.LMTP("127.0.0.1", dovecot.lmtp_port) as client:
            client.sendmail("a@example.org", READER, crlf(b"X-Spam-Flag: YES\n" + unseen("ham")))
        dovecot.wait(READER, b"X-Spam-Flag", junk)
        assert dovecot.messages(READER) == []
        with dovecot.imap(READER) as client:
            for name in "Prullenbak", "Archive":
                assert client.create(prefix + name)[0] == "OK"

        expected = []
        for folder, is_wanted in (f"{prefix}Prullenbak", False), ("INBOX", True), (f"{prefix}Archive", True):
            move(dovecot, READER, "X-Spam-Flag", junk, folder)
            move(dovecot, READER, "X-Spam-Flag", folder, junk)
            expected += [f"ham {READER}"] * is_wanted + [f"spam {READER}"]
        wait_for(lambda: calls.read_text().splitlines() == expected, explain=calls.read_text)
        assert "Error" not in dovecot.log, dovecot.log
