"""A private Sendmail, unpacked beside Postfix by .ci/install-servers. Needs root."""

import re

from servers.process import UNPACKED, free_port, is_listening, output_of, require
from servers.smtp import SmtpServer, milter_list

PROGRAM = UNPACKED / "usr/libexec/sendmail/sendmail"
MAKEMAP = UNPACKED / "usr/libexec/sendmail/makemap"
MACROS = UNPACKED / "usr/share/sendmail/cf"

SETTINGS = """\
include(`{macros}/m4/cf.m4')
OSTYPE(`linux')
define(`confDOMAIN_NAME', `mail.example.com')
define(`QUEUE_DIR', `{folder}/queue')
define(`confPID_FILE', `{folder}/pid')
define(`ALIAS_FILE', `')
define(`STATUS_FILE', `')
define(`confSERVICE_SWITCH_FILE', `{folder}/service.switch')
define(`confTO_IDENT', `0')
define(`confDONT_BLAME_SENDMAIL', `TrustStickyBit')
define(`confDONT_PROBE_INTERFACES', `True')
define(`SMART_HOST', `relay:[127.0.0.1]')
define(`RELAY_MAILER_ARGS', `TCP $h {sink_port}')
define(`SMTP_MAILER_FLAGS', `k')
FEATURE(`no_default_msa')
FEATURE(`nocanonify')
FEATURE(`accept_unresolvable_domains')
RELAY_DOMAIN(`example.com')
{aliases}
{filters}
DAEMON_OPTIONS(`Name=MTA, Addr=127.0.0.1, Port={smtp_port}{input_filters}')
DAEMON_OPTIONS(`Name=release, Addr=127.0.0.1, Port={release_port}')
{mc}
MAILER(`smtp')
"""

LOGINS = """\
define(`confAUTH_MECHANISMS', `PLAIN')
TRUST_AUTH_MECH(`PLAIN')
"""

ALIASES = """\
define(`ALIAS_FILE', `{folder}/aliases')
FEATURE(`virtusertable', `hash {folder}/virtusertable')
VIRTUSER_DOMAIN(`example.com')
"""

# Sendmail sleeps for a minute under a host name without a dot, asks the DNS about that name, and reads
# logins from a fixed path. So it gets a name and some files of /etc that only it sees.
OWN_HOST = """\
set -e
hostname mail.example.com
for file in "$0"/*; do mount --bind "$file" "/etc/${file##*/}"; done
exec "$@"
"""


class Sendmail(SmtpServer):
    """Like `Postfix`, and `milter` may be spelt as for Postfix.

    The milters are named filter, filter2 and so on, and each has `milter_flags`.
    `users` maps logins to passwords. `mc` holds more lines for the .mc file.
    """

    def __init__(
        self, milter, sink_port, *, release_port=None, milter_flags="F=T", users=None, aliases=None, mc=""
    ):
        super().__init__()
        self.release_port = release_port or free_port()
        self._users, self._aliases = users or {}, aliases or {}
        sockets = {
            f"filter{number if number > 1 else ''}": re.sub(r"^inet:(.+):(\d+)$", r"inet:\2@\1", address)
            for number, address in enumerate(milter_list(milter), 1)
        }
        self._values = {
            "filters": "\n".join(
                f"MAIL_FILTER(`{name}', `S={socket}, {milter_flags}')" for name, socket in sockets.items()
            ),
            "input_filters": f", InputMailFilters={';'.join(sockets)}" if sockets else "",
            "sink_port": sink_port,
            "smtp_port": self.smtp_port,
            "release_port": self.release_port,
            "mc": (LOGINS if users else "") + mc,
        }

    def set_up(self):
        require(PROGRAM)
        self.queue_dir, self.config_path = self.folder / "queue", self.folder / "sendmail.cf"
        self.queue_dir.mkdir(mode=0o700)
        (self.folder / "service.switch").write_text("hosts files\naliases files\n")
        aliases = ALIASES.format(folder=self.folder) if self._aliases else ""
        settings = SETTINGS.format(macros=MACROS, folder=self.folder, aliases=aliases, **self._values)
        self.config_path.write_text(output_of(require("m4"), f"-D_CF_DIR_={MACROS}/", input=settings))
        own_host = ["unshare", "--uts", "--mount", "sh", "-c", OWN_HOST, self._write_etc()]
        # Debug flag 89.8 sends to the -D file what would go to syslog.
        self._command = [*own_host, PROGRAM, "-C", self.config_path, "-D", self.log_path, "-d89.8"]
        if self._aliases:
            self._write_aliases()
        self.run([*self._command, "-bD"], lambda: is_listening(self.release_port))

    def _write_aliases(self):
        """A virtusertable entry has one target, so that of a list is a name in the aliases file."""
        virtual_users, lists = "", ""
        for alias, members in self._aliases.items():
            if len(members) == 1:
                virtual_users += f"{alias} {members[0]}\n"
            else:
                name = alias.replace("@", "-at-")
                virtual_users += f"{alias} {name}\n"
                lists += f"{name}: {', '.join(members)}\n"
        output_of(MAKEMAP, "-C", self.config_path, "hash", self.folder / "virtusertable", input=virtual_users)
        (self.folder / "virtusertable").write_text(virtual_users)
        (self.folder / "aliases").write_text(lists)
        output_of(*self._command, "-bi")

    def _write_etc(self):
        etc = self.folder / "etc"
        etc.mkdir()
        (etc / "hosts").write_text("127.0.0.1 localhost\n127.0.0.1 mail.example.com\n")
        (etc / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        for login, password in self._users.items():
            realm = [] if "@" in login else ["-u", "mail.example.com"]
            output_of(require("saslpasswd2"), "-p", "-f", etc / "sasldb2", *realm, login, input=password)
        return etc

    def is_idle(self):
        """Whether all mail that is not held has left the queue."""
        return not any(self.queue_dir.glob("qf*"))

    def held(self):
        """The queue ids of quarantined mail."""
        return [path.name.removeprefix("hf") for path in self.queue_dir.glob("hf*")]

    def release_held(self, queue_id):
        output_of(*self._command, "-qQ", f"-qI{queue_id}")
