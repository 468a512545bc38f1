"""A private Exim, unpacked beside Postfix by .ci/install-servers. Needs root."""

import shutil

from servers.process import UNPACKED, is_listening, require
from servers.smtp import SmtpServer

PROGRAM = UNPACKED / "usr/sbin/exim4"

SETTINGS = """\
primary_hostname = mail.example.com
spool_directory = {folder}/spool
log_file_path = {folder}/spool/%slog
local_interfaces = 127.0.0.1
daemon_smtp_ports = {smtp_port}
disable_ipv6 = true
# Otherwise it runs the installed binary again to deliver, and there is none.
deliver_drop_privilege = true
spamd_address = {spamd_address}
acl_smtp_rcpt = relay
acl_smtp_data = scan

begin acl
relay:
  accept domains = example.com
  accept hosts = 127.0.0.1
scan:
  warn spam = nobody:true
       add_header = X-Exim-Score: $spam_score
       add_header = X-Exim-Report: $spam_report
  warn spam = nobody
       add_header = X-Exim-Flag: YES
  accept

begin routers
everything:
  driver = manualroute
  route_list = * 127.0.0.1 byname
  self = send
  transport = sink

begin transports
sink:
  driver = smtp
  port = {sink_port}
  allow_localhost = true
"""


class Exim(SmtpServer):
    """Asks `spamd` (a loopback port, or a socket's path) about each message, and relays it to `sink_port`.

    It adds X-Exim-Score, X-Exim-Report and, to spam, X-Exim-Flag. If it cannot use the answer, it adds none.
    """

    def __init__(self, spamd, sink_port):
        super().__init__()
        address = f"127.0.0.1 {spamd}" if isinstance(spamd, int) else spamd
        self._values = {"spamd_address": address, "sink_port": sink_port, "smtp_port": self.smtp_port}

    def set_up(self):
        require(PROGRAM)
        spool, config = self.folder / "spool", self.folder / "exim.conf"
        spool.mkdir()
        shutil.chown(spool, "Debian-exim", "Debian-exim")
        config.write_text(SETTINGS.format(folder=self.folder, **self._values))
        self.run([PROGRAM, "-C", config, "-bdf"], lambda: is_listening(self.smtp_port))

    @property
    def log(self):
        return super().log + "".join(
            path.read_text(errors="replace") for path in self.folder.glob("spool/*log")
        )
