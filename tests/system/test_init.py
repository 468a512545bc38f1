"""`init`, and whether the lines that it prints really work."""

import os
import subprocess
from email import message_from_bytes
from pathlib import Path

import pytest

from browser import hold
from installation import unseen
from mail_sites import step
from servers.dovecot import Dovecot
from servers.postfix import Postfix
from servers.process import free_port, is_listening, output_of, require, wait_for
from servers.sendmail import Sendmail
from spamicity.settings.load import load_settings


@pytest.fixture
def blank(site):
    site.config.unlink()
    return site


def test_it_writes_settings_that_all_may_read_and_a_private_state_folder(blank):
    state = blank.folder / "a folder: #1"
    blank.run("init", "--state-dir", state, umask=0o077)
    assert load_settings(blank.config).state_dir == state
    assert load_settings(blank.config).bounces.listen
    assert blank.config.stat().st_mode & 0o777 == 0o644
    assert state.stat().st_mode & 0o777 == 0o700
    assert sorted(blank.folder.iterdir()) == [state, blank.config, blank.folder / "web-password"]


def test_new_settings_have_the_page_on_with_a_password_that_only_the_daemon_reads(blank):
    require("chown")
    with Postfix() as postfix:
        options = "--state-dir", blank.state_dir, "--user", "nobody", "--postfix", postfix.config_dir
        output = blank.run("init", *options, umask=0)
        host_name = postfix.command("postconf", "-h", "myhostname").strip()
    web = blank.settings.web
    assert (str(web.listen), web.url) == ("inet:127.0.0.1:7832", f"https://{host_name}/quarantine")
    assert (web.password_file.owner(), web.password_file.stat().st_mode & 0o777) == ("nobody", 0o600)
    password = web.read_password()
    assert password.decode() not in output
    assert step(output, web.url)[-1].endswith("nginx")
    blank.run("init")
    assert web.read_password() == password
    web.password_file.unlink()
    blank.run("init")
    assert web.read_password() != password


def test_the_pages_address_can_be_given_for_new_settings_only(blank):
    assert "--url must be like" in blank.fails("init", "--url", "mail.example.com")
    assert not blank.config.exists()
    output = blank.run("init", "--state-dir", blank.state_dir, "--url", "https://example.com/held")
    assert "pass https://example.com/held to inet:127.0.0.1:7832" in output
    assert "set web.url there" in blank.fails("init", "--url", "https://example.net")


def test_it_overwrites_nothing_and_prints_the_lines_for_the_settings_that_exist(trained):
    before = trained.config.read_bytes(), trained.status()
    output = trained.run("init", "--postfix")
    assert (trained.config.read_bytes(), trained.status()) == before
    milter, release, *_ = step(output, "main.cf")
    assert trained.milter in milter
    assert f"127.0.0.1:{trained.release_port} inet" in release
    assert "X-Spam-Flag" in step(output, "Dovecot")[1]
    jobs = [line.partition(f" -c {trained.config} ")[2] for line in step(output, "cron")]
    assert sorted(jobs) == ["quarantine digest --quiet", "quarantine purge --quiet", "retrain"]


def test_mistakes_get_one_line(site):
    assert "edit it there" in site.fails("init", "--state-dir", site.folder / "other")
    assert "no user no-such-user" in site.fails("init", "--user", "no-such-user")
    site.state_dir.write_text("mine")
    assert "not a folder" in site.fails("init")
    site.config.write_text("wokers: 2")
    assert "did you mean `workers`" in site.fails("init")
    assert (site.config.read_text(), site.state_dir.read_text()) == ("wokers: 2", "mine")


def test_a_new_state_folder_gets_the_named_owner_and_an_old_one_keeps_its_own(site):
    require("chown")
    site.run("init", "--user", "nobody")
    assert site.state_dir.owner() == "nobody"
    output = site.run("init", "--user", "daemon")
    assert site.state_dir.owner() == "nobody"
    assert "User=nobody" in output


def test_the_lines_for_postfix_keep_its_other_milters_and_end_in_filtered_mail(trained, sink):
    other = f"{{ inet:127.0.0.1:{free_port()}, default_action=accept }}"
    with trained.serving(), Postfix(other, sink.port) as postfix:
        lines = step(trained.run("init", "--postfix", postfix.config_dir), "main.cf")
        output_of("sh", "-ec", "\n".join(lines), env={"PATH": f"{os.environ['PATH']}:/usr/sbin"})
        wait_for(lambda: is_listening(trained.release_port))
        assert postfix.command("postconf", "-h", "smtpd_milters").startswith(other)
        postfix.send(unseen("ham"))
        assert message_from_bytes(sink.wait().raw)["X-Spam-Status"].startswith("No, score=")
        postfix.send(unseen("ham"), port=trained.release_port)
        assert b"X-Spam-Status" not in sink.wait(count=2).raw


def keeps_digests_from_outsiders_and_still_relays_releases(site, sink):
    ours, outsider = "ann@example.com", "customer@example.net"
    wait_for(lambda: is_listening(site.release_port))
    id = hold(site, "an invoice", [ours, outsider])
    done = site.attempt("quarantine", "digest")
    assert done.returncode == 1 and f"no digest went to {outsider}: refused with 554" in done.err
    assert sink.wait().recipients == [ours]
    assert "Purged 0" in site.run("quarantine", "purge", "--days", 0)
    site.run("quarantine", "release", id, "--to", outsider)
    assert sink.wait(count=2).recipients == [outsider]


def test_the_lines_for_postfix_keep_digests_from_outsiders(site, sink):
    with Postfix(sink_port=sink.port) as postfix:
        lines = step(site.run("init", "--postfix", postfix.config_dir), "main.cf")
        output_of("sh", "-ec", "\n".join(lines), env={"PATH": f"{os.environ['PATH']}:/usr/sbin"})
        keeps_digests_from_outsiders_and_still_relays_releases(site, sink)


@pytest.mark.parametrize("features", ["", "FEATURE(`delay_checks')"])
def test_the_lines_for_sendmail_keep_digests_from_outsiders(site, sink, features):
    lines = [line for line in step(site.run("init", "--sendmail"), "sendmail.mc") if "Name=MTA" not in line]
    mc = "\n".join([features, *lines])
    with Sendmail(f"inet:127.0.0.1:{free_port()}", sink.port, mc=mc):
        keeps_digests_from_outsiders_and_still_relays_releases(site, sink)


def test_the_lines_for_sendmail_end_in_filtered_mail(trained, sink):
    port = free_port()
    mc = "\n".join(step(trained.run("init", "--sendmail"), "sendmail.mc"))
    mc = mc.replace("Name=MTA, Port=smtp", f"Name=ours, Addr=127.0.0.1, Port={port}")
    with trained.serving(), Sendmail(f"inet:127.0.0.1:{free_port()}", sink.port, mc=mc) as sendmail:
        wait_for(lambda: is_listening(trained.release_port))
        sendmail.send(unseen("ham"), port=port)
        assert message_from_bytes(sink.wait().raw)["X-Spam-Status"].startswith("No, score=")
        sendmail.send(unseen("ham"), port=trained.release_port)
        assert b"X-Spam-Status" not in sink.wait(count=2).raw


def test_a_socket_in_postfixs_chroot_is_written_as_postfix_sees_it(site):
    with Postfix() as postfix:
        socket = postfix.queue_dir / "spamicity/milter.sock"
        site.configure(milter={"listen": f"unix:{socket}", "socket_group": "postfix"})
        output = site.run("init", "--postfix", postfix.config_dir)
    assert "{ unix:spamicity/milter.sock, " in step(output, "main.cf")[0]
    assert step(output, "socket")[0].endswith(f"-g postfix {socket.parent}")


def test_the_lines_for_systemd_point_every_service_at_other_places(site):
    units = site.folder / "units"
    units.mkdir()
    *lines, _ = step(site.run("init"), "timers")
    subprocess.run(["sh", "-ec", "\n".join(lines).replace("/etc/systemd/system", str(units))], check=True)
    for folder in "spamicity.service.d", "spamicity-.service.d":
        changes = Path(units, folder, "local.conf").read_text()
        assert f"SPAMICITY_CONFIG={site.config}" in changes
        assert f'ReadWritePaths="{site.state_dir}"' in changes
    for name in (
        "spamicity.service",
        "spamicity-retrain.service",
    ):  # At this level, `verify` shows what it read.
        verify = [require("systemd-analyze", root=False), "verify", units / name]
        done = subprocess.run(verify, capture_output=True, text=True, env={"SYSTEMD_LOG_LEVEL": "debug"})
        assert f"Environment: SPAMICITY_CONFIG={site.config}" in done.stdout


def test_the_sieve_rule_compiles(site):
    rule = site.folder / "junk.sieve"
    rule.write_text("\n".join(step(site.run("init"), "Dovecot")))
    with Dovecot() as dovecot:
        dovecot.compile_sieve(rule)
    assert rule.with_suffix(".svbin").exists()
