"""SpamAssassin's own spamd, reduced to its Bayes, with no network tests. Needs root."""

import shutil

from servers.process import Server, free_port, is_listening, require


class Spamd(Server):
    """Its report is the Bayes probability alone. `rules` is appended to its settings."""

    def __init__(self, rules=""):
        super().__init__()
        self.port = free_port()
        self._rules = rules

    def set_up(self):
        program = require("spamd")
        rules, site = self.folder / "rules", self.folder / "site"
        rules.mkdir()
        site.mkdir()
        lines = [f"loadplugin Mail::SpamAssassin::Plugin::{name}\n" for name in ("Check", "Bayes")]
        (site / "init.pre").write_text("".join(lines))
        shutil.copy("/usr/share/spamassassin/23_bayes.cf", rules)
        (rules / "99_local.cf").write_text(
            f"bayes_path {self.folder}/bayes\nbayes_auto_learn 0\nbayes_auto_expire 0\n"
            "bayes_min_ham_num 1\nbayes_min_spam_num 1\nlock_method flock\ndns_available no\n"
            f"clear_report_template\nreport _BAYES_\n{self._rules}\n"
        )
        shutil.chown(self.folder, "nobody")
        command = [program, "-L", "-x", "-l", "-m", "1", "--max-conn-per-child=1000000", "-u", "nobody"]
        command += ["-s", "null", "-C", rules, f"--siteconfigpath={site}", "-i", f"127.0.0.1:{self.port}"]
        self.pid = self.run(command, lambda: is_listening(self.port)).pid
