"""A Spamicity installation in a scratch folder, driven through its real commands."""

import json
import mailbox
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from servers.mta import Mta
from servers.process import free_port, running, wait_for
from spamicity.settings.load import load_settings

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
SPAMICITY = str(Path(sys.executable).with_name("spamicity"))

# With the fixtures' few lessons, these stages let the model act.
GROWN_UP = {"tag_after": 5, "quarantine_after": 20}
TAG_ONLY = {"quarantine": None}
HOLD_SURE_SPAM = {"tag": None, "quarantine": {"ham": 900, "spam": 0}}  # Any lower fails the held-out check.


def unseen(name):
    return (FIXTURES / "unseen" / f"{name}.eml").read_bytes()


def fixture_mail(label):
    box = mailbox.mbox(FIXTURES / f"{label}.mbox", create=False)
    return [box.get_bytes(key) for key in box.iterkeys()]


def numbered(raw, number):
    """Another message with the same words."""
    return b"Message-ID: <%d@numbered.example>\n" % number + raw.replace(b"Message-ID:", b"X-Was-Id:", 1)


class Installation:
    def __init__(self, folder, **settings):
        self.folder = folder
        self.config = folder / "spamicity.yaml"
        self.state_dir = folder / "state"
        self.log_path = folder / "daemon.log"
        self.release_port = free_port()
        self.milter = f"inet:127.0.0.1:{free_port()}"
        self.values = {
            "state_dir": str(self.state_dir),
            "milter": {"listen": self.milter},
            "release": {"smtp": f"127.0.0.1:{self.release_port}"},
            "stages": GROWN_UP,
        }
        self.configure(**settings)

    def configure(self, **settings):
        """Replaces whole top-level keys."""
        self.values |= settings
        self.milter = self.values["milter"]["listen"]
        self.config.write_text(yaml.safe_dump(self.values))
        return self

    @property
    def settings(self):
        return load_settings(self.config)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, text, count=1):
        wait_for(lambda: self.log.count(text) >= count, explain=lambda: f"no {text!r} in:\n{self.log}")

    def command(self, *arguments):
        return [SPAMICITY, "-c", str(self.config), *map(str, arguments)]

    def attempt(self, *arguments, input=b"", **options):
        done = subprocess.run(
            self.command(*arguments), input=input, capture_output=True, timeout=300, **options
        )
        done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        assert "Traceback" not in done.err, done.err
        return done

    def run(self, *arguments, **options):
        """The output of a command that must succeed."""
        done = self.attempt(*arguments, **options)
        assert done.returncode == 0, done.out + done.err
        return done.out

    def fails(self, *arguments, **options):
        """The one line of a command that must fail."""
        done = self.attempt(*arguments, **options)
        assert done.returncode != 0, done.out
        assert len(done.err.splitlines()) == 1, done.err
        return done.err

    def json_lines(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, **options).splitlines()]

    def train_on_fixtures(self):
        self.run("train", "--ham", FIXTURES / "ham.mbox", "--spam", FIXTURES / "spam.mbox")
        return self

    def score(self, raw):
        return self.json_lines("score", "--json", "-", input=raw)[0]["score"]

    def status(self):
        return self.json_lines("status", "--json")[0]

    def held(self, *filters):
        return self.json_lines("quarantine", "list", "--json", *filters)

    @contextmanager
    def serving(self, **options):
        """Yields the daemon's process."""
        starts = self.log.count("is ready") if self.log_path.exists() else 0
        with running(
            self.command("serve"), lambda: self.log.count("is ready") > starts, self.log_path, **options
        ) as daemon:
            yield daemon
        assert "Traceback" not in self.log, self.log

    def send(self, raw, client="192.0.2.1", **envelope):
        """Play the MTA for one message, and return the daemon's answer."""
        with Mta(self.milter) as mta:
            mta.connect(client)
            return mta.message(raw, **envelope)
