"""A reference milter on Sendmail's own libmilter, through pymilter.

It runs in a process of its own, because libmilter takes over the main thread and the signals.
"""

import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

from servers.process import Server, free_port, is_listening


class PymilterTwin(Server):
    """Deletes every X-Spam-* header, then inserts each (name, value) of `headers` at index 0.

    So the last of them ends up on top. Values have no leading space.
    """

    def __init__(self, headers=()):
        super().__init__()
        self.port = free_port()
        self.address = f"inet:127.0.0.1:{self.port}"
        self._first_headers = headers

    def set_up(self):
        self.set_headers(self._first_headers)
        self.run(
            [sys.executable, "-m", __name__, str(self.port), self.folder / "headers.json"],
            lambda: is_listening(self.port),
            stop_signal=signal.SIGKILL,  # libmilter takes up to five seconds to notice SIGTERM.
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        )

    def set_headers(self, headers):
        """Use these from the next message on."""
        (self.folder / "headers.json").write_text(json.dumps(list(headers)))


def serve(port, headers_path):
    import Milter  # Only the twin's own process loads pymilter.

    class Twin(Milter.Base):
        def envfrom(self, *arguments):
            self.seen, self.forged = Counter(), []
            return Milter.CONTINUE

        @Milter.decode("bytes")
        def header(self, name, value):
            if name.lower().startswith("x-spam-"):
                self.seen[name.lower()] += 1
                self.forged.append((name, self.seen[name.lower()]))
            return Milter.CONTINUE

        def eom(self):
            for name, index in reversed(self.forged):
                self.chgheader(name, index, None)
            for name, value in json.loads(headers_path.read_text()):
                self.addheader(name, value, 0)
            return Milter.CONTINUE

    Milter.factory = Twin
    Milter.set_flags(Milter.ADDHDRS | Milter.CHGHDRS)
    Milter.runmilter("twin", f"inet:{port}@127.0.0.1", 600)


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]))
