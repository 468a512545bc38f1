"""A private OpenDMARC, with Debian's settings. Needs root."""

import shutil

from servers.opendkim import stock_settings
from servers.process import Server, free_port, is_listening, require


class OpenDmarc(Server):
    """The milter at `address` looks policies up in `dns`, and writes under the MTA's host name.

    It skips mail from 127.0.0.1. `settings` are more lines for opendmarc.conf.
    """

    def __init__(self, dns, **settings):
        super().__init__()
        self._dns, self._settings, self._port = dns, settings, free_port()
        self.address = f"inet:127.0.0.1:{self._port}"

    def set_up(self):
        program = require("opendmarc")
        shutil.chown(self.folder, "opendmarc")
        settings = {"Socket": f"inet:{self._port}@127.0.0.1", "PidFile": self.folder / "pid"}
        path = self.folder / "opendmarc.conf"
        path.write_text(stock_settings("/etc/opendmarc.conf", **settings | self._settings))
        self.run(self._dns.as_resolver_of(program, "-f", "-c", path), lambda: is_listening(self._port))
