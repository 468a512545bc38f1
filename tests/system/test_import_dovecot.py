"""One command goes from a real Dovecot with mail_crypt, lz4 and mdbox to a model that catches spam."""

import re

from installation import fixture_mail, unseen
from servers.dovecot import Dovecot, dovecot_version
from servers.process import output_of, require
from spamicity.store.correspondents import Correspondents
from spamicity.store.held import HeldIndex

ALICE, BOB = "alice@example.com", "bob@example.com"
STORE = {
    "2.3": """mail_location = mdbox:~/mdbox
mail_plugins = mail_crypt zlib
plugin {{
  zlib_save = lz4
  mail_crypt_save_version = 2
  mail_crypt_global_private_key = <{keys}/private.pem
  mail_crypt_global_public_key = <{keys}/public.pem
}}
""",
    "2.4": """mail_driver = mdbox
mail_path = ~/mdbox
mail_plugins {{
  mail_crypt = yes
  mail_compress = yes
}}
mail_compress_write_method = lz4
crypt_global_public_key_file = {keys}/public.pem
crypt_global_private_key main {{
  crypt_private_key_file = {keys}/private.pem
}}
""",
}
ODD_JUNK = "namespace inbox {\n mailbox Nonsense {\n auto = create\n special_use = \\Junk\n }\n}\n"
SENT = b"From: alice@example.com\nTo: Pat <pat@example.org>\nSubject: Lunch\n\nAt noon?\n"
IMITATION = b"From: a@example.org\nSubject: One\n\nA\ntext:\nFrom: b@example.org\nSubject: Two\n\nB\n"


def test_an_encrypted_site_gets_a_model_that_catches_spam(site, tmp_path):
    openssl, private = require("openssl"), tmp_path / "private.pem"
    output_of(openssl, "genpkey", "-algorithm", "EC", "-pkeyopt", "group:prime256v1", "-out", private)
    output_of(openssl, "pkey", "-in", private, "-pubout", "-out", tmp_path / "public.pem")
    ham, spam = [*fixture_mail("ham"), IMITATION], fixture_mail("spam")
    folders = {
        ALICE: {"INBOX": ham[::2], "Junk": spam[::2], "Trash": [unseen("spam")], "Sent": [SENT]},
        BOB: {"Archive": ham[1::2], "Nonsense": spam[1::2]},
    }
    config = STORE[dovecot_version()].format(keys=tmp_path) + ODD_JUNK
    with Dovecot(dict.fromkeys(folders, "secret"), config) as dovecot:
        for user, own in folders.items():
            with dovecot.imap(user) as client:
                client.create("Sent")
                for name, mail in own.items():
                    for raw in mail:
                        assert client.append(name, None, None, raw)[0] == "OK"
        stored = (dovecot.folder / "home" / ALICE / "mdbox/storage/m.1").read_bytes()
        assert b"CRYPTED" in stored
        assert b"Subject" not in stored
        command = "import", "--dovecot-config", dovecot.config_path, "--yes"
        first, again = site.run(*command), site.run(*command)
    total = len(ham) + len(spam)
    assert f"{total} learned. The model has {len(ham)} ham and {len(spam)} spam" in first
    assert f"{total} known. The model has {len(ham)} ham and {len(spam)} spam" in again
    assert re.search(r"tag +spam missed +\d+ of \d+", first)
    for label in "ham", "spam":
        assert site.json_lines("score", "--json", "-", input=unseen(label))[0]["verdict"] == label
    with HeldIndex(site.settings) as index:
        assert [len(Correspondents(index).of(user)) for user in (ALICE, BOB)] == [1, 0]
    assert f"{total} undone" in site.run(*re.search(r"undo --batch \d+", first)[0].split())


def test_an_imap_account_is_imported_by_its_folders_roles(site, tmp_path):
    (password := tmp_path / "password").write_text("secret\n")
    folders = {"INBOX": "ham", "Nonsense": "spam", "Trash": "ham-newsletter"}
    with Dovecot({ALICE: "secret"}, ODD_JUNK) as dovecot:
        with dovecot.imap(ALICE) as client:
            for name, fixture in folders.items():
                client.append(name, None, None, unseen(fixture))
        account = {"host": "127.0.0.1", "port": dovecot.imap_port, "tls": "none", "user": ALICE}
        site.configure(retrain={"imap": [account | {"password_file": str(password), "spam": ["Junk"]}]})
        assert "2 learned. The model has 1 ham and 1 spam" in site.run("import", "--imap", "--yes")
