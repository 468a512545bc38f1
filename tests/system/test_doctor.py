"""Each thing that `doctor` checks is broken in turn, and must be named with its fix."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import spamicity
from browser import hold
from installation import FIXTURES, HOLD_SURE_SPAM, ROOT, fixture_mail, numbered, unseen
from servers.postfix import Postfix
from servers.process import free_port, is_listening, output_of, require, running, wait_for
from servers.sendmail import Sendmail
from spamicity.admin.doctor.checks import CHECKS
from spamicity.store.history import History

DAY = 86400
LEVELS = ["ok", "warning", "critical"]


def fail_open(milter):
    return f"{{ {milter}, default_action=accept }}"


def findings(site, check, *options, **run_options):
    """What one check says, run alone."""
    others = [name for name in CHECKS if name != check]
    done = site.attempt("doctor", "--json", *options, "--skip", *others, **run_options)
    found = [json.loads(line) for line in done.out.splitlines()]
    assert found, done.err
    assert done.returncode == max(LEVELS.index(each["level"]) for each in found)
    return found


def passes(site, check, *options):
    assert {each["level"] for each in findings(site, check, *options)} == {"ok"}


def names(site, check, level, text, fix, *options, **run_options):
    """Returns the lines of the fix."""
    [fault] = [each for each in findings(site, check, *options, **run_options) if each["level"] != "ok"]
    assert (fault["check"], fault["level"]) == (check, level), fault
    assert text in fault["text"], fault
    assert fix in "\n".join(fault["fix"]), fault
    return fault["fix"]


def follow(fix):
    output_of("sh", "-ec", "\n".join(fix), env={"PATH": f"{os.environ['PATH']}:/usr/sbin"})


def alter(site, area, sql):
    with closing(sqlite3.connect(site.state_dir / f"{area}.db")) as database, database:
        assert database.execute(sql).rowcount


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def postfix(site, sink):
    site.configure(digest={"domains": ["example.com"]})
    with Postfix(fail_open(site.milter), sink.port, release_port=site.release_port) as server:
        server.option = "--postfix", server.config_dir
        server.set = lambda *lines: server.command("postconf", "-e", *lines)
        yield server


def test_a_sound_postfix_site_is_clean_and_left_as_it_was(trained, postfix, sink):
    # Even a test message that the settings would hold must not be.
    trained.configure(policies={"default": {"block": ["example.org"]}})
    names(trained, "bounces", "warning", "counts as told", "bounces: {listen:", *postfix.option)
    trained.configure(bounces={"listen": f"inet:127.0.0.1:{free_port()}"})
    follow(names(trained, "bounces", "critical", "does not deliver", "transport_maps", *postfix.option))
    names(trained, "bounces", "critical", "cannot be taken", "systemctl start", *postfix.option)
    with trained.serving():
        output = trained.run("doctor", env=os.environ | {"MAIL_CONFIG": str(postfix.config_dir)})
        assert trained.run("doctor", "--quiet", *postfix.option) == ""
    summary, *lines = output.splitlines()
    assert summary.startswith("SPAMICITY OK")
    assert [line.split()[:2] for line in lines] == [["ok", name] for name in CHECKS]
    assert (trained.held(), postfix.queue(), sink.messages) == ([], [], [])
    with History(trained.settings) as history:
        assert history.find(1) == []


def test_a_sound_sendmail_site_is_clean(trained, sink):
    trained.configure(bounces={"listen": f"inet:127.0.0.1:{(port := free_port())}"})
    mc = f"""include(`{ROOT}/config/sendmail-digests.m4')
define(`SPAMICITY_BOUNCES', `[127.0.0.1] {port}')
include(`{ROOT}/config/sendmail-bounces.m4')"""
    sendmail = Sendmail(
        trained.milter, sink.port, release_port=trained.release_port, milter_flags="T=R:30s", mc=mc
    )
    with trained.serving(), sendmail:
        output = trained.run("doctor", "--sendmail", sendmail.config_path)
    assert f"SPAMICITY OK: {len(CHECKS) - 1} checks" in output  # One is for Postfix alone.
    assert sink.messages == []


def test_it_repairs_and_creates_nothing(site, postfix):
    assert site.attempt("doctor", *postfix.option).returncode == 2
    assert not site.state_dir.exists()
    site.train_on_fixtures()
    (site.state_dir / "model.snapshot").write_bytes(b"damaged")
    before = contents(site.state_dir), contents(postfix.config_dir)
    # The daemon is not running, which two checks notice.
    summary = site.attempt("doctor", *postfix.option).out.partition("\n")[0]
    assert summary == "SPAMICITY CRITICAL: see message, bounces"
    site.configure(model={"max_tokens": 20_000})
    names(site, "stage", "warning", "other settings", "spamicity rebuild")
    assert (contents(site.state_dir), contents(postfix.config_dir)) == before


def test_settings(site):
    passes(site, "settings")
    site.config.chmod(0o666)
    follow(names(site, "settings", "critical", "every user can change", "chmod"))
    passes(site, "settings")
    site.configure(database="postgresql://me:secret@127.0.0.1/mail")
    assert "secret" not in str(names(site, "settings", "warning", "password", "chmod 640"))
    site.configure(database=None, milter={"listen": None})
    names(site, "settings", "warning", "both off", "set one")
    site.configure(wokers=2)
    names(site, "settings", "critical", "wokers", "did you mean `workers`")
    site.config.unlink()
    names(site, "settings", "critical", "No such file", "spamicity init")


def test_links_need_a_page_that_others_can_reach(site):
    site.train_on_fixtures()
    passes(site, "links")
    hold(site, "an invoice")
    wait_for(site.held)
    names(site, "links", "warning", "the web page is off", "web.listen")
    site.configure(web={"listen": f"127.0.0.1:{free_port()}"})
    names(site, "links", "warning", "links in digests", "web.url")
    site.configure(web={"url": "http://localhost:7832"})
    names(site, "links", "warning", "this host only", "web.url")
    site.configure(web={"url": "https://mail.example.com"})  # Another host serves it.
    passes(site, "links")


def test_links_need_the_proxy_and_a_trusted_certificate(site):
    nginx, folder, port, page_port = require("nginx"), site.folder, free_port(), free_port()
    url = f"https://mail.example.com:{port}/quarantine"
    site.configure(web={"listen": f"127.0.0.1:{page_port}", "url": url})
    names(site, "links", "warning", "no proxy answers", "spamicity init")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=mail.example.com -keyout key -out crt"
    output_of("openssl", *request.split(), cwd=folder)
    snippet = (ROOT / "config/nginx/spamicity.conf").read_text()
    snippet = snippet.replace(":7832", f":{page_port}").replace("/var/log/nginx", str(folder))
    (folder / "nginx.conf").write_text(
        f"daemon off; pid {folder}/pid; error_log stderr; events {{}}"
        f" http {{ access_log {folder}/access.log; server {{"
        f" listen 127.0.0.1:{port} ssl; ssl_certificate crt; ssl_certificate_key key;\n{snippet} }} }}"
    )
    trusting = os.environ | {"SSL_CERT_FILE": str(folder / "crt")}
    with running([nginx, "-c", folder / "nginx.conf"], lambda: is_listening(port), folder / "nginx.log"):
        names(site, "links", "warning", "browsers will refuse", "trusted certificate")
        names(site, "links", "warning", "not with our page", "start the daemon", env=trusting)
        with site.serving():
            assert [each["level"] for each in findings(site, "links", env=trusting)] == ["ok"]
    assert not any("/quarantine" in log.read_text() for log in folder.glob("[aen]*.log"))


def test_password(site):
    path = site.folder / "password"
    site.configure(web={"password_file": str(path)})
    names(site, "password", "warning", "there is no", "spamicity init")
    site.run("init")
    passes(site, "password")
    path.chmod(0o644)
    follow(names(site, "password", "warning", "every user can read", "chmod 600"))
    passes(site, "password")
    path.write_text("short")
    names(site, "password", "warning", "12 characters", "spamicity init")


def test_languages(site):
    site.configure(language="nl", overrides_dir=str(site.folder))
    names(site, "languages", "warning", "nl has no catalogue; there are de, en, es, fr", "correct it")
    (site.folder / "nl.po").write_text('msgid "Release"\nmsgstr "Vrijgeven"\n')
    passes(site, "languages")


def test_ownership(site):
    require("chown")
    names(site, "ownership", "critical", "no state folder", "spamicity init")
    site.run("init", "--user", "nobody")
    site.train_on_fixtures()
    passes(site, "ownership")
    shutil.chown(site.state_dir / "ledger.db", "root")
    follow(names(site, "ownership", "critical", "ledger.db is not nobody's", "chown -R nobody"))
    site.state_dir.chmod(0o755)
    follow(names(site, "ownership", "warning", "open to every user", "chmod 700"))
    site.folder.chmod(0o700)
    follow(names(site, "ownership", "critical", f"nobody cannot use {site.folder}", "chmod"))
    passes(site, "ownership")
    site.config.chmod(0o600)
    follow(names(site, "settings", "critical", "nobody cannot read", "chmod"))
    passes(site, "settings")


def test_postfix_does_not_call_us(site, postfix):
    other = f"inet:127.0.0.1:{free_port()}"
    postfix.set(f"smtpd_milters = {other}")
    follow(names(site, "socket", "critical", f"it calls {other}", site.milter, *postfix.option))
    passes(site, "socket", *postfix.option)
    postfix.set(f"ours = {site.milter.replace('127.0.0.1', 'localhost')}", "smtpd_milters = $ours")
    passes(site, "socket", *postfix.option)
    postfix.command("postconf", "-P", f"127.0.0.1:{postfix.smtp_port}/inet/smtpd_milters=")
    names(site, "socket", "critical", "it calls no milter", "master.cf", *postfix.option)
    names(site, "socket", "critical", "master.cf: No such file", "doctor", "--postfix", site.folder)


def test_a_unix_socket_and_a_chrooted_smtpd(trained, postfix, sink):
    outside = f"unix:{trained.folder}/milter.sock"
    trained.configure(milter={"listen": outside})
    postfix.set(f"smtpd_milters = {outside}")
    passes(trained, "socket", *postfix.option)
    postfix.command("postconf", "-F", f"127.0.0.1:{postfix.smtp_port}/inet/chroot=y")
    seen = f"looks at unix:{postfix.queue_dir}{trained.folder}/milter.sock"
    names(trained, "socket", "critical", seen, "write unix:spamicity/milter.sock", *postfix.option)

    folder = postfix.queue_dir / "spamicity"
    folder.mkdir(0o700)
    inside = {"listen": f"unix:{folder}/milter.sock"}
    postfix.set("smtpd_milters = unix:spamicity/milter.sock")
    with trained.configure(milter=inside).serving():
        follow(
            names(trained, "socket", "critical", f"postfix may not use {folder}", "chmod", *postfix.option)
        )
        names(trained, "socket", "critical", "milter.sock", "socket_group to postfix", *postfix.option)
    with trained.configure(milter=inside | {"socket_group": "postfix"}).serving():
        passes(trained, "socket", *postfix.option)
        passes(trained, "message")
        postfix.command("postfix", "reload")
        postfix.wait_for_log("reload -- version")
        postfix.send(unseen("ham"))
        assert b"X-Spam-Status" in sink.wait().raw


def test_milter_order(site, postfix):
    other = f"inet:127.0.0.1:{free_port()}"
    postfix.set(f"smtpd_milters = {site.milter}, {other}")
    names(site, "order", "warning", f"{other} comes after us", "last", *postfix.option)
    postfix.set(f"smtpd_milters = {site.milter} {fail_open(site.milter)}")
    names(site, "order", "warning", "twice", "keep only", *postfix.option)
    site.configure(verifier="mail.example.com")
    postfix.set(f"smtpd_milters = {site.milter}")
    names(site, "order", "warning", "no milter runs before us", "DKIM", *postfix.option)
    postfix.set(f"smtpd_milters = {other} {site.milter}")
    passes(site, "order", *postfix.option)


def test_default_action(site, postfix):
    postfix.set("milter_default_action = reject")
    passes(site, "default-action", *postfix.option)
    postfix.set(f"smtpd_milters = {site.milter}")
    names(site, "default-action", "critical", "refused for good", "default_action=accept", *postfix.option)
    postfix.set("milter_default_action = tempfail")
    names(site, "default-action", "warning", "tempfail", "default_action=accept", *postfix.option)


def test_local_mail(site, postfix):
    postfix.set("non_smtpd_milters = $smtpd_milters")
    names(site, "local-mail", "warning", "cron's mail", "non_smtpd_milters", *postfix.option)
    passes(site.configure(trusted_networks=["127.0.0.0/8"]), "local-mail", *postfix.option)


def test_port_25_is_what_counts_behind_postscreen_too(site, postfix):
    """This Postfix is never reloaded, so it does not open these listeners."""
    postfix.command("postconf", "-M", "smtpd/pass = smtpd pass - - n - - smtpd")
    postfix.command("postconf", "-M", "submission/inet = submission inet n - n - - smtpd -o smtpd_milters=")
    passes(site, "socket", *postfix.option)
    postfix.command("postconf", "-P", "smtpd/pass/smtpd_milters=")
    names(site, "socket", "critical", "smtpd/pass does not call", "master.cf", *postfix.option)


def test_a_listener_that_relays_digests(site, postfix):
    passes(site, "digests", *postfix.option)
    site.configure(digest={})
    follow(names(site, "digests", "warning", "outside recipients", "digest.invalid", *postfix.option))
    wait_for(lambda: findings(site, "digests", *postfix.option)[0]["level"] == "ok")


def test_sendmails_faults(site, sink):
    other = f"inet:{free_port()}@127.0.0.1"
    mc = f"MAIL_FILTER(`other', `S={other}')"
    with Sendmail(site.milter, sink.port, release_port=site.release_port, milter_flags="F=R", mc=mc) as mta:
        cf = mta.config_path.read_text()

    def edited(old, new):
        assert old in cf
        (site.folder / "sendmail.cf").write_text(cf.replace(old, new))
        return "--sendmail", site.folder / "sendmail.cf"

    names(site, "default-action", "critical", "refused for good", "remove F=", *edited("F=R", "F=R"))
    names(site, "default-action", "warning", "tempfail", "remove F=", *edited("F=R", "F=T"))
    names(site, "socket", "critical", f"it calls {other}", "MAIL_FILTER(", *edited("=filter", "=other"))
    names(site, "order", "warning", "comes after us", "last", *edited("=filter", "=filter;other"))
    everywhere = edited("#O InputMailFilters", "O InputMailFilters=filter")
    names(site, "release", "critical", "has our milter", "InputMailFilters=", *everywhere)


def test_the_test_message(trained, sink):
    names(trained, "message", "critical", "nothing listens", "systemctl start")
    with trained.serving():
        passes(trained, "message")
        trained.configure(stages={"tag_after": 1000})
        names(trained, "message", "warning", "at stage mature", "systemctl reload")
    with trained.configure(trusted_networks=["0.0.0.0/0"]).serving():
        names(trained, "message", "warning", "not scanned", "trusted_networks")
    with trained.configure(milter={"listen": None}, spamd={"listen": trained.milter}).serving():
        passes(trained, "message")
    trained.configure(milter={"listen": f"inet:127.0.0.1:{sink.port}"}, spamd={})
    names(trained, "message", "critical", "is no milter", "ss -lp")


def test_the_release_route(site, postfix):
    service = f"127.0.0.1:{site.release_port}/inet"
    postfix.command("postconf", "-PX", f"{service}/smtpd_milters")
    names(site, "release", "critical", "has our milter", "-o smtpd_milters=", *postfix.option)
    postfix.command("postconf", "-P", f"{service}/receive_override_options=no_milters")
    passes(site, "release", *postfix.option)

    site.configure(release={"smtp": f"127.0.0.1:{(port := free_port())}"})
    fix = names(site, "release", "critical", "Connection refused", "postconf", *postfix.option)
    postfix.set("smtpd_client_restrictions = reject")
    follow(fix)
    wait_for(lambda: is_listening(port))
    names(site, "release", "critical", "554", "restrictions", *postfix.option)


def test_the_models_stage(site):
    names(site, "stage", "warning", "0 ham and 0 spam", "train --ham")
    site.train_on_fixtures()
    passes(site, "stage")
    site.configure(stages={"tag_after": 5})
    assert "nothing is held until" in findings(site, "stage")[0]["text"]
    passes(site, "stage")
    # With a bound so low, held-out ham would be held.
    costs = {"pass": {"ham": 0, "spam": 1e12}, "tag": None, "quarantine": {"ham": 1e-200, "spam": 0}}
    site.configure(stages={"tag_after": 5, "quarantine_after": 20}, costs=costs)
    names(site, "stage", "warning", "at stage tagging", "evaluate")


def test_a_damaged_ledger_is_one_fault(trained):
    (trained.state_dir / "ledger.db").write_bytes(b"damaged" * 1000)
    done = trained.attempt(
        "doctor", "--skip", "socket", "order", "default-action", "local-mail", "message", "release"
    )
    assert (done.returncode, done.out.count("restore a backup")) == (2, 1)


def test_a_shared_database_and_its_loss(site, postgresql):
    site.configure(database=postgresql.create_database()).train_on_fixtures()
    passes(site, "stage")
    passes(site, "unreviewed")
    site.configure(database=f"postgresql://me:secret@127.0.0.1:{free_port()}/mail")
    assert "secret" not in str(findings(site, "stage"))
    names(site, "stage", "critical", "unavailable", "start the database")


def test_age_and_feedback_that_has_stopped(trained):
    passes(trained, "feedback")
    alter(trained, "ledger", f"UPDATE lessons SET learned_at = learned_at - {40 * DAY} WHERE NOT is_spam")
    names(trained, "feedback", "warning", "no ham has been learned for 40 days", "retrain.ham")
    passes(trained, "age")
    alter(trained, "ledger", f"UPDATE lessons SET learned_at = learned_at - {35 * DAY} WHERE is_spam")
    names(trained, "age", "warning", "35 days old", "list-timers")


def test_only_spam_is_ever_reported(site):
    site.run("train", "--spam", FIXTURES / "spam.mbox")
    names(site, "feedback", "warning", "are all spam", "train --ham")
    assert "train --ham" in site.status()["advice"]

    site.run("train", "--ham", FIXTURES / "ham.mbox")
    passes(site, "feedback")
    for batch in range(3):
        (folder := site.folder / f"reports-{batch}").mkdir()
        for number in range(batch * 70, batch * 70 + 70):
            (folder / str(number)).write_bytes(numbered(fixture_mail("spam")[0], number))
        site.run("train", "--spam", folder)
    names(site, "feedback", "warning", "210 lessons are all spam", "train --ham")


def test_unreviewed_mail_and_reviews_that_nobody_learns(trained):
    with trained.configure(costs=HOLD_SURE_SPAM).serving():
        trained.send(unseen("sure-spam"))
    assert trained.status()["held"] == len(trained.held()) == trained.status()["held"] == 1
    passes(trained, "unreviewed")
    alter(trained, "held", f"UPDATE held_copies SET held_at = held_at - {8 * DAY}")
    names(trained, "unreviewed", "warning", "1 messages have been held", "quarantine digest")
    alter(trained, "held", "UPDATE held_copies SET state = 'confirmed', reviewed_at = held_at")
    passes(trained, "unreviewed")
    names(trained, "feedback", "warning", "1 reviewed messages", "spamicity retrain")


@pytest.mark.parametrize(
    ("options", "status", "text"),
    [("size=1m", 2, "only 1 MiB"), ("size=500m", 1, "only 500 MiB"), ("nr_inodes=50", 2, "more files fit")],
)
def test_disk_space(site, options, status, text):
    site.state_dir.mkdir()
    small_disk = [require("unshare"), "--mount", "sh", "-ec", f'mount -t tmpfs -o {options} tmpfs "$0"; "$@"']
    doctor = site.command("doctor", "--skip", *CHECKS.keys() - {"disk"})
    done = subprocess.run([*small_disk, site.state_dir, *doctor], capture_output=True, text=True)
    assert done.returncode == status
    assert text in done.stdout
    assert "quarantine purge" in done.stdout


def test_code_that_is_not_compiled(site):
    package = Path(spamicity.__file__).parent
    shutil.copytree(package, site.folder / "plain/spamicity", ignore=shutil.ignore_patterns("*.so", "data"))
    plain = os.environ | {"PYTHONPATH": str(site.folder / "plain")}
    names(site, "compiled", "warning", "not compiled", "C compiler", env=plain)
    assert "not compiled" in site.run("status", env=plain)
