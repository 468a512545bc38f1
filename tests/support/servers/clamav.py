"""A private clamav-milter and its clamd, with Debian's settings and one signature of our own. Needs root."""

import shutil
import signal

from servers.opendkim import stock_settings
from servers.process import Server, free_port, is_listening, require

VIRUS = b"This harmless line stands for a virus in the tests of Spamicity."


class ClamAv(Server):
    """The milter at `address` has the MTA hold any message that contains `VIRUS`, and marks the rest."""

    def __init__(self):
        super().__init__()
        self._port = free_port()
        self.address = f"inet:127.0.0.1:{self._port}"

    def set_up(self):
        require("clamav-milter")
        shutil.chown(self.folder, "clamav")
        signatures, clamd = self.folder / "signatures", self.folder / "clamd.sock"
        signatures.mkdir()
        # The fields are the name, the type of file (any), the offset (any) and the bytes.
        (signatures / "test.ndb").write_text(f"Spamicity.Test:0:*:{VIRUS.hex()}\n")
        self._start("clamd", clamd.exists, LocalSocket=clamd, DatabaseDirectory=signatures)
        self._start(
            "clamav-milter",
            lambda: is_listening(self._port),
            MilterSocket=f"inet:{self._port}@127.0.0.1",
            ClamdSocket=f"unix:{clamd}",
        )

    def _start(self, program, ready, **settings):
        path = self.folder / f"{program}.conf"
        files = {"LogFile": self.folder / f"{program}.log", "PidFile": self.folder / f"{program}.pid"}
        path.write_text(stock_settings(f"/etc/clamav/{program}.conf", Foreground="true", **files, **settings))
        # Asked politely, a libmilter program takes five seconds to stop.
        self.run([require(program), f"--config-file={path}"], ready, stop_signal=signal.SIGKILL)
