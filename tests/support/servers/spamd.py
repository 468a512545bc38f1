"""SpamAssassin's own spamd, reduced to its Bayes, with no network tests. Needs root."""

import shutil

from servers.process import Server, free_port, is_listening, require


class Spamd(Server):
    """`rules` is appended to its settings, and `options` to its command line."""

    def __init__(self, rules="", options=()):
        super().__init__()
        self.port = free_port()
        self._rules, self._options = rules, options

    def set_up(self):
        program = require("spamd")
        rules, site = self.folder / "rules", self.folder / "site"
        rules.mkdir()
        site.mkdir()
        lines = [f"loadplugin Mail::SpamAssassin::Plugin::{name}\n" for name in ("Check", "Bayes")]
        (site / "init.pre").write_text("".join(lines))
        shutil.copy("/usr/share/spamassassin/23_bayes.cf", rules)
        (rules / "99_local.cf").write_text(
            f"bayes_path {self.folder}/bayes\ndns_available no\n{self._rules}\n"
        )
        shutil.chown(self.folder, "nobody")
        command = [program, "-L", "-x", "-u", "nobody", *self._options]
        command += ["-s", "null", "-C", rules, f"--siteconfigpath={site}", "-i", f"127.0.0.1:{self.port}"]
        self.pid = self.run(command, lambda: is_listening(self.port)).pid
