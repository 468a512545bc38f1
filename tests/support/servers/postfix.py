"""A private Postfix. Needs root."""

import json
import os
import shutil
from pathlib import Path

from servers.process import free_port, is_listening, output_of, require
from servers.smtp import SmtpServer

RELEASE_OPTIONS = (
    "-o smtpd_milters= -o local_header_rewrite_clients= -o smtpd_delay_reject=yes"
    " -o smtpd_authorized_xforward_hosts=127.0.0.1"
)

SERVICES = """\
127.0.0.1:{smtp_port} inet n - n - - smtpd
127.0.0.1:{release_port} inet n - n - - smtpd {release_options}
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
lmtp unix - - n - - lmtp
showq unix n - n - - showq
error unix - - n - - error
retry unix - - n - - error
discard unix - - n - - discard
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""

SETTINGS = """\
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = {folder}/log
maillog_file_prefixes = {folder}
myhostname = mail.example.com
mydestination =
relay_domains = example.com
alias_maps =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtpd_peername_lookup = no
smtp_dns_support_level = disabled
default_transport = {transport}
relay_transport = {mailbox_transport}
smtpd_milters = {milter}
milter_protocol = {milter_protocol}
"""

SASL = """\
smtpd_sasl_auth_enable = yes
smtpd_sasl_type = dovecot
smtpd_sasl_path = {auth_socket}
"""


def table(folder, name, text, program="postmap"):
    (folder / name).write_text(text)
    os.utime(folder / name, (0, 0))
    output_of(require(program), f"hash:{folder / name}")
    return f"hash:{folder / name}"


class Postfix(SmtpServer):
    """Mail to `smtp_port` passes `milter` ("inet:HOST:PORT" or "unix:PATH"); mail to `release_port` does not.

    Several milters are given in order, as a list or with commas. `release_options` are those of the
    release listener in master.cf.

    Mail for example.com goes to Dovecot's `lmtp_port`, if given. The rest goes to `sink_port`, or is
    discarded. Dovecot's `auth_socket` turns on logins. Lines of `main_cf` replace or add settings.
    `aliases` maps addresses to lists of addresses.
    """

    def __init__(
        self,
        milter="",
        sink_port=None,
        *,
        release_port=None,
        release_options=RELEASE_OPTIONS,
        milter_protocol=6,
        lmtp_port=None,
        auth_socket=None,
        aliases=None,
        main_cf="",
        master_cf="",
    ):
        super().__init__()
        self.release_port = release_port or free_port()
        transport = f"smtp:[127.0.0.1]:{sink_port}" if sink_port else "discard"
        self._values = {
            "milter": milter if isinstance(milter, str) else ", ".join(milter),
            "milter_protocol": milter_protocol,
            "transport": transport,
            "mailbox_transport": f"lmtp:inet:[127.0.0.1]:{lmtp_port}" if lmtp_port else transport,
        }
        self._main_cf = (SASL.format(auth_socket=auth_socket) if auth_socket else "") + main_cf
        if aliases:
            entries = ", ".join(f"{{ {alias} = {','.join(members)} }}" for alias, members in aliases.items())
            self._main_cf = f"virtual_alias_maps = inline:{{ {entries} }}\n{self._main_cf}"
        ports = {"smtp_port": self.smtp_port, "release_port": self.release_port}
        self._master_cf = SERVICES.format(release_options=release_options, **ports) + master_cf

    def set_up(self):
        require("postfix")
        self.config_dir, self.queue_dir = self.folder / "etc", self.folder / "queue"
        for folder in self.config_dir, self.queue_dir, self.folder / "data":
            folder.mkdir()
        shutil.chown(self.folder / "data", "postfix")
        replaced = {line.partition("=")[0].strip() for line in self._main_cf.splitlines()}
        defaults = SETTINGS.format(folder=self.folder, **self._values).splitlines(keepends=True)
        settings = "".join(line for line in defaults if line.split()[0] not in replaced)
        for name, text in ("main.cf", settings + self._main_cf), ("master.cf", self._master_cf):
            (self.config_dir / name).write_text(text + "\n")
            os.utime(self.config_dir / name, (0, 0))  # Postfix pauses over a file that has just changed.
        self.command("postfix", "post-install", "create-missing")
        master = Path(self.command("postconf", "-hx", "daemon_directory").strip(), "master")
        self.run([master, "-c", self.config_dir, "-d"], lambda: is_listening(self.release_port))

    def command(self, program, *arguments):
        """Run one of Postfix's commands, such as postsuper or postcat, on this instance."""
        return output_of(require(program), "-c", self.config_dir, *arguments)

    def queue(self):
        return [json.loads(line) for line in self.command("postqueue", "-j").splitlines()]

    def is_idle(self):
        """Whether all mail that is not held has left the queue."""
        # The second look finds what a content filter handed back during the first.
        queues = ["maildrop", "incoming", "active", "deferred"] * 2
        return not any(files for name in queues for _, _, files in os.walk(self.queue_dir / name))

    def held(self):
        """The queue ids in the hold queue."""
        return [entry["queue_id"] for entry in self.queue() if entry["queue_name"] == "hold"]

    def release_held(self, queue_id):
        self.command("postsuper", "-H", queue_id)
        self.command("postqueue", "-i", queue_id)
