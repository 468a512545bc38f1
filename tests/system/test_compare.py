"""`compare`, on the headers that the real filters write."""

import subprocess
from pathlib import Path

import pytest

from installation import FIXTURES, unseen
from servers.mta import Mta
from servers.process import Server, free_port, is_listening, require
from servers.spamd import Spamd
from spamicity.evaluation.other_filters import OTHER_FILTERS
from spamicity.mail.headers import Headers

HAM, SPAM = unseen("ham"), unseen("sure-spam")
OUR_YES = b"X-Spam-Flag: YES\nX-Spam-Status: Yes, score=9.000 required=2.303 verdict=spam stage=mature\n"
THEIR_YES, THEIR_NO = (
    b"X-Spam-Status: %b, score=1.0 required=5.0 tests=NONE\n" % word for word in (b"Yes", b"No")
)

RSPAMD = """
options {{ filters = ""; tempdir = "{folder}"; hs_cache_dir = "{folder}"; pidfile = "{folder}/pid";
  url_tld = "{folder}/suffixes"; dns {{ nameserver = ["127.0.0.1:{unused}"]; }} }}
logging {{ type = "console"; }}
lua = "{folder}/rule.lua";
modules {{ path = "/usr/share/rspamd/plugins/milter_headers.lua"; }}
milter_headers {{ extended_spam_headers = true; use = ["x-spam-status"]; }}
actions {{ reject = 15; add_header = 6; }}
worker "normal" {{ bind_socket = "127.0.0.1:{http}"; count = 1; }}
worker "rspamd_proxy" {{ bind_socket = "127.0.0.1:{milter}"; count = 1; milter = yes;
  upstream "local" {{ default = yes; self_scan = yes; }} }}
"""


class Rspamd(Server):
    """With one rule: mail with an X-Bait header is spam."""

    def set_up(self):
        self.http, self.milter = free_port(), free_port()
        rule = (
            "rspamd_config.BAIT = {score = 7, callback = function(task) return task:has_header('X-Bait') end}"
        )
        (self.folder / "rule.lua").write_text(rule)
        (self.folder / "suffixes").write_text("com\norg\n")
        config = self.folder / "rspamd.conf"
        config.write_text(
            RSPAMD.format(folder=self.folder, http=self.http, milter=self.milter, unused=free_port())
        )
        command = [require("rspamd", root=False), "-f", "-i", "-c", config, f"--var=DBDIR={self.folder}"]
        self.run(command, lambda: is_listening(self.http) and is_listening(self.milter))


def verdicts(raw):
    head = Headers(raw)
    return {name: verdict for name, read in OTHER_FILTERS.items() if (verdict := read(head))}


def piped(raw, program, *options):
    command = [require(program, root=False), *map(str, options)]
    return subprocess.run(command, input=raw, capture_output=True, timeout=120, check=True).stdout


def test_spamassassins_headers():
    stock = Path("/usr/share/spamassassin/10_default_prefs.cf")
    require("spamd")
    headers = "\n".join(line for line in stock.read_text().splitlines() if line.startswith("add_header"))
    with Spamd("header BAIT exists:X-Bait\nscore BAIT 7\nreport_safe 0\n" + headers) as spamd:
        for raw, verdict in (HAM, "ham"), (b"X-Bait: 1\n" + HAM, "spam"):
            rewrite_message = piped(raw, "spamc", "-x", "-d", "127.0.0.1", "-p", spamd.port)
            assert verdicts(rewrite_message) == {"spamassassin": verdict}


def test_bogofilters_header(tmp_path):
    for flag, label in ("-n", "ham"), ("-s", "spam"):
        piped((FIXTURES / f"{label}.mbox").read_bytes(), "bogofilter", "-C", "-d", tmp_path, "-M", flag)
    for cutoffs, verdict in ("0.999,0.998", "ham"), ("0.999,0.001", "unsure"), ("0.002,0.001", "spam"):
        rewrite_message = piped(
            b"Subject: zzqq\n\nzzqq\n", "bogofilter", "-C", "-d", tmp_path, "-p", "-e", "-o", cutoffs
        )
        assert verdicts(rewrite_message) == {"bogofilter": verdict}


def test_rspamds_headers():
    with Rspamd() as rspamd:
        for raw, verdict in (HAM, "ham"), (b"X-Bait: 1\n" + HAM, "spam"):
            assert verdicts(piped(raw, "rspamc", "-h", f"127.0.0.1:{rspamd.http}", "--mime")) == {
                "rspamd": verdict
            }
            with Mta(f"inet:127.0.0.1:{rspamd.milter}") as mta:
                mta.connect("192.0.2.1")
                headers = {
                    edit.name.decode(): edit.value.decode() for edit in mta.message(raw).edits if edit.value
                }
            # As sites set it up: with either of two headers, or with its extended ones.
            for names in (
                ["X-Rspamd-Action"],
                ["X-Spam-Status"],
                ["X-Spamd-Result", *{"X-Spam"} & headers.keys()],
            ):
                assert verdicts("".join(f"{name}: {headers[name]}\n" for name in names).encode()) == {
                    "rspamd": verdict
                }


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (OUR_YES, {}),
        (OUR_YES + THEIR_NO, {"spamassassin": "ham"}),
        (THEIR_YES + THEIR_NO, {"spamassassin": "spam"}),
    ],
)
def test_our_own_header_is_not_theirs_and_the_topmost_counts(head, expected):
    assert verdicts(head) == expected


def test_the_table_and_the_disagreements(trained):
    shadowed_ham = trained.configure(shadow=True).attempt("filter", input=HAM).stdout
    mail = {
        "agreed": THEIR_NO + shadowed_ham,
        "crlf": (b"From a@example.org Sat Jan  2 10:00:00 2027\n" + THEIR_YES + SPAM).replace(b"\n", b"\r\n"),
        "ours": THEIR_NO + b"Subject: =?utf-8?q?gr=C3=BC=C3=9Fe=1B[2J?=\n" + SPAM,
        "recorded": THEIR_YES + shadowed_ham.removesuffix(HAM) + SPAM,
        "upstream": b"X-Bogosity: Spam, tests=bogofilter\n" + HAM,
    }
    folder = trained.folder / "mail"
    folder.mkdir()
    for name, raw in mail.items():
        (folder / name).write_bytes(raw)

    [report] = trained.json_lines("compare", "--json", folder)
    assert [report[key] for key in ("rival", "compared", "unmarked", "scored_now")] == [
        "spamassassin",
        4,
        1,
        2,
    ]
    assert report["table"]["ham"] == report["table"]["spam"] == {"ham": 1, "unsure": 0, "spam": 1}
    listed = [(each["path"], each["ours"]) for each in report["disagreements"]]
    assert listed == [(f"{folder}/ours", "spam"), (f"{folder}/recorded", "ham")]
    text = trained.run("compare", folder)
    assert "on 2 of 4 messages" in text
    assert f"Only we call these spam:\n  {folder}/ours  grüße" in text
    assert "\x1b" not in text
    assert "on 4 of 5 messages" in trained.run("compare", "--rescore", "--unmarked-is-ham", folder)
    assert "on 0 of 1 messages" in trained.run("compare", "--with", "Bogofilter", folder)
    assert "none of the 5 messages has a verdict from rspamd" in trained.fails(
        "compare", "--with", "rspamd", folder
    )
