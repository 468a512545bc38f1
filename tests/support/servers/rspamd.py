"""A private rspamd, with Debian's settings. Needs root."""

import os
import shutil
import signal

from servers.process import Server, free_port, is_listening, require


class Rspamd(Server):
    """The milter at `address` looks everything up in `dns`.

    As docs/other-milters.md asks, it checks mail from every network, and writes its results under Postfix's
    host name, or the name of Sendmail's listener.
    `local` maps the names of more files in local.d to their text.
    """

    def __init__(self, dns, local=None):
        super().__init__()
        self._dns, self._local, self._port = dns, local or {}, free_port()
        self.address = f"inet:127.0.0.1:{self._port}"

    def set_up(self):
        program = require("rspamd")
        shutil.chown(self.folder, "_rspamd")
        shutil.chown(self.log_path, "_rspamd")
        scanner = free_port()
        files = {
            "milter_headers.conf": 'use = ["authentication-results"];\nskip_local = false;',
            "options.inc": "check_local = true;",
            "logging.inc": f'filename = "{self.log_path}";',
            "worker-normal.inc": f'bind_socket = "127.0.0.1:{scanner}";',
            "worker-controller.inc": f'bind_socket = "127.0.0.1:{free_port()}";',
            "worker-proxy.inc": f'bind_socket = "127.0.0.1:{self._port}";\n'
            f'upstream "local" {{ default = yes; hosts = "127.0.0.1:{scanner}"; }}',
        }
        (self.folder / "local.d").mkdir()
        for name, text in (files | self._local).items():
            (self.folder / "local.d" / name).write_text(text + "\n")
        paths = [f"--var={name}={self.folder}" for name in ("LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")]
        command = self._dns.as_resolver_of(program, "--no-fork", "-u", "_rspamd", "-g", "_rspamd", *paths)
        process = self.run(command, lambda: is_listening(self._port) and is_listening(scanner))
        self.callback(os.killpg, process.pid, signal.SIGKILL)  # An orderly stop takes ten seconds.
