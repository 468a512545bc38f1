"""The filters we are measured against, each started in a scratch folder, on loopback only.

Needs Debian's bogofilter, rspamd, redis-server and spamd.
"""

import http.client
import json
import re
import socket
import subprocess
from pathlib import Path

from servers.process import Server, free_port, is_listening, require
from servers.spamd import Spamd


class Peer(Server):
    """`score` grows with spamminess; at `cutoff` the filter's own defaults say spam."""

    cutoff: float

    def score(self, raw: bytes) -> float:
        raise NotImplementedError

    def learn(self, raw: bytes, is_spam: bool) -> None:
        raise NotImplementedError


class Bogofilter(Peer):
    cutoff = 0.99

    def set_up(self) -> None:
        require("bogofilter", root=False)

    def _run(self, flag: str, raw: bytes) -> bytes:
        command = ["bogofilter", "-C", "-d", str(self.folder), flag]
        return subprocess.run(command, input=raw, capture_output=True, check=False).stdout

    def score(self, raw: bytes) -> float:
        return float(self._run("-TT", raw) or 0.5)  # It prints nothing before its first lesson.

    def learn(self, raw: bytes, is_spam: bool) -> None:
        self._run("-s" if is_spam else "-n", raw)


class Rspamd(Peer):
    cutoff = 0.95  # Its Bayes has no verdict of its own; this is where it adds most of its weight.

    def set_up(self) -> None:
        self.http_port, self.milter_port = free_port(), free_port()
        text = Path(__file__).with_name("rspamd.conf").read_text()
        names = {"DIR": self.folder, "HTTP_PORT": self.http_port, "MILTER_PORT": self.milter_port}
        config = self.folder / "rspamd.conf"
        config.write_text(re.sub(r"@([A-Z_]+)@", lambda name: str(names[name[1]]), text))
        redis_socket = self.folder / "redis.sock"
        redis = [
            require("redis-server", root=False),
            "--port",
            "0",
            "--save",
            "",
            "--unixsocket",
            redis_socket,
        ]
        rspamd = [require("rspamd", root=False), "-f", "-i", "-c", config, f"--var=DBDIR={self.folder}"]
        self.pids = [
            self.run(redis, redis_socket.exists).pid,
            self.run(rspamd, lambda: is_listening(self.http_port)).pid,
        ]

    def _post(self, path: str, raw: bytes) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.http_port)
        connection.request("POST", path, raw)
        reply = connection.getresponse().read()
        connection.close()
        return reply

    def score(self, raw: bytes) -> float:
        symbols = json.loads(self._post("/checkv2", raw).decode(errors="replace")).get("symbols", {})
        for name, sign in ("BAYES_SPAM", 1), ("BAYES_HAM", -1):
            if name in symbols:
                symbol = symbols[name]
                sureness = float(symbol["options"][0].rstrip("%")) / 100
                # The percentage has two decimals; the weight breaks its ties.
                return 0.5 + sign * (sureness - 0.5) + float(symbol["score"]) * 1e-6
        return 0.5

    def learn(self, raw: bytes, is_spam: bool) -> None:
        self._post("/learnspam" if is_spam else "/learnham", raw)


class SpamAssassin(Spamd, Peer):
    cutoff = 0.95  # BAYES_95

    def __init__(self) -> None:
        """One lasting process learns only what it is told, and reports the Bayes probability alone."""
        super().__init__(
            "bayes_auto_learn 0\nbayes_auto_expire 0\nbayes_min_ham_num 1\nbayes_min_spam_num 1\n"
            "lock_method flock\nclear_report_template\nreport _BAYES_",
            ["--allow-tell", "--max-children=1", "--max-conn-per-child=1000000"],
        )

    def _ask(self, verb: str, headers: str, raw: bytes) -> bytes:
        with socket.create_connection(("127.0.0.1", self.port)) as line:
            line.sendall(f"{verb} SPAMC/1.5\r\n{headers}Content-length: {len(raw)}\r\n\r\n".encode() + raw)
            line.shutdown(socket.SHUT_WR)
            return line.makefile("rb").read()

    def score(self, raw: bytes) -> float:
        found = re.search(rb"\r\n\r\n\s*([01]\.\d+)", self._ask("REPORT", "", raw))
        return float(found[1]) if found else 0.5

    def learn(self, raw: bytes, is_spam: bool) -> None:
        self._ask("TELL", f"Message-class: {'spam' if is_spam else 'ham'}\r\nSet: local\r\n", raw)


PEERS = {"bogofilter": Bogofilter, "rspamd": Rspamd, "spamassassin": SpamAssassin}
