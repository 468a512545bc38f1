"""A private Dovecot 2.3 or 2.4 with IMAP, LMTP, Sieve and logins for Postfix. Needs root."""

import imaplib
import shutil
from contextlib import contextmanager

from servers.process import Server, free_port, output_of, require, wait_for

MAIL_USER, MAIL_GROUP = "nobody", "nogroup"  # They own the mail, and run Sieve's programs.
CERTIFICATE_REQUEST = """req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc
    -subj /CN=imap.example.com -addext subjectAltName=IP:127.0.0.1"""

SETTINGS = """\
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
hostname = imap.example.com
postmaster_address = postmaster@example.com
protocols = imap lmtp
listen = 127.0.0.1
ssl = yes
namespace inbox {{
  inbox = yes
{mailboxes}
}}
service imap-login {{
  inet_listener imap {{
    port = {imap_port}
  }}
  inet_listener imaps {{
    port = {imaps_port}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
service auth {{
  unix_listener {folder}/auth {{
    user = postfix
  }}
}}
"""

# What the two versions spell differently. It comes first.
SETTINGS_BY_VERSION = {
    "2.3": """\
import_environment = $import_environment DOVECOT_HOSTDOMAIN=imap.example.com
ssl_cert = <{folder}/certificate.pem
ssl_key = <{folder}/key.pem
mail_location = maildir:~/Maildir
passdb {{
  driver = passwd-file
  args = {folder}/passwd
}}
userdb {{
  driver = passwd-file
  args = {folder}/passwd
}}
""",
    "2.4": """\
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
import_environment {{
  DOVECOT_HOSTDOMAIN = imap.example.com
}}
ssl_server_cert_file = {folder}/certificate.pem
ssl_server_key_file = {folder}/key.pem
mail_driver = maildir
mail_path = ~/Maildir
passwd_file_path = {folder}/passwd
passdb passwd-file {{
}}
userdb passwd-file {{
}}
""",
}

MAILBOX = """\
  mailbox {name} {{
    auto = subscribe
    special_use = \\{name}
  }}
"""


def dovecot_version():
    return output_of(require("dovecot"), "--version")[:3]


class Dovecot(Server):
    """`users` maps addresses to passwords; each has Junk, Trash and Archive. `config` is appended.

    Its `certificate` is for 127.0.0.1, and signed by itself.
    """

    def __init__(self, users=None, config=""):
        super().__init__()
        self.users = users or {"reader@example.com": "secret"}
        self.imap_port, self.imaps_port, self.lmtp_port = free_port(), free_port(), free_port()
        self._config = config

    def set_up(self):
        program = require("dovecot")
        self.auth_socket, self.config_path = self.folder / "auth", self.folder / "dovecot.conf"
        (self.folder / "home").mkdir()
        shutil.chown(self.folder / "home", MAIL_USER, MAIL_GROUP)
        logins = [
            f"{user}:{{PLAIN}}{password}:{MAIL_USER}:{MAIL_GROUP}::{self.folder}/home/{user}::\n"
            for user, password in self.users.items()
        ]
        (self.folder / "passwd").write_text("".join(logins))
        self.certificate = self.folder / "certificate.pem"
        request = [require("openssl"), *CERTIFICATE_REQUEST.split()]
        output_of(*request, "-out", self.certificate, "-keyout", self.folder / "key.pem")
        settings = (SETTINGS_BY_VERSION[dovecot_version()] + SETTINGS).format(
            folder=self.folder,
            imap_port=self.imap_port,
            imaps_port=self.imaps_port,
            lmtp_port=self.lmtp_port,
            mailboxes="".join(MAILBOX.format(name=name) for name in ("Junk", "Trash", "Archive")),
        )
        self.config_path.write_text(f"{settings}{self._config}\n")
        self.run([program, "-F", "-c", self.config_path], lambda: "starting up" in self.log)

    def maildir(self, user):
        return self.folder / "home" / user / "Maildir"

    def compile_sieve(self, script):
        """The mail user cannot save the compiled form of a script that root owns."""
        output_of(require("sievec"), "-c", self.config_path, script)

    @contextmanager
    def imap(self, user, mailbox="INBOX"):
        """An `imaplib` client, logged in, with `mailbox` selected."""
        with imaplib.IMAP4("127.0.0.1", self.imap_port, timeout=30) as client:
            client.login(user, self.users[user])
            client.select(mailbox)
            yield client

    def messages(self, user, mailbox="INBOX"):
        with self.imap(user, mailbox) as client:
            numbers = client.search(None, "ALL")[1][0].split()
            return [client.fetch(number, "BODY.PEEK[]")[1][0][1] for number in numbers]

    def wait(self, user, text=b"", mailbox="INBOX"):
        """Return the first message in `mailbox` that contains `text`, once there is one."""
        return wait_for(
            lambda: next((raw for raw in self.messages(user, mailbox) if text in raw), None),
            explain=lambda: f"no {text!r} in {mailbox} of {user}:\n{self.log}",
        )
