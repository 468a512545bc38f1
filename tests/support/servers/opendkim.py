"""A private OpenDKIM, with Debian's settings. Needs root."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from servers.dns import SELECTOR
from servers.process import Server, free_port, is_listening, require


def stock_settings(path, **changes):
    """The text of a settings file of `Name value` lines, with some values replaced or added."""
    kept = [line for line in Path(path).read_text().splitlines() if not changes.keys() & line.split()[:1]]
    return "\n".join([*kept, *(f"{name} {value}" for name, value in changes.items()), ""])


class OpenDkim(Server):
    """The milter at `address` verifies with the keys of `dns`, and writes under the MTA's host name.

    It signs mail of the domain `signs` that comes from 127.0.0.1 or from a login.
    `settings` are more lines for opendkim.conf.
    """

    def __init__(self, dns, *, signs=None, **settings):
        super().__init__()
        self._dns, self._signs, self._settings, self._port = dns, signs, settings, free_port()
        self.address = f"inet:127.0.0.1:{self._port}"

    def set_up(self):
        program = require("opendkim")
        shutil.chown(self.folder, "opendkim")
        records = self.folder / "records"
        records.write_text("".join(f"{name} {text}\n" for name, text in self._dns.records.items()))
        settings = {
            "Socket": f"inet:{self._port}@127.0.0.1",
            "PidFile": self.folder / "pid",
            "TestDNSData": f"file:{records}",
            "Nameservers": self._dns.address,  # Without this, its resolver would start at the root servers.
        }
        if self._signs:
            # OpenDKIM refuses a key below a folder that others can write, such as /tmp.
            key = Path(self.enter_context(TemporaryDirectory(prefix="spamicity-", dir="/run")), "dkim.key")
            key.touch(mode=0o600)
            key.write_text(self._dns.private_key)
            for path in key.parent, key:
                shutil.chown(path, "opendkim")
            settings |= {"Domain": self._signs, "Selector": SELECTOR, "KeyFile": key}
        path = self.folder / "opendkim.conf"
        path.write_text(stock_settings("/etc/opendkim.conf", **settings | self._settings))
        self.run(self._dns.as_resolver_of(program, "-f", "-x", path), lambda: is_listening(self._port))
