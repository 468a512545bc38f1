"""`retrain`, as cron runs it."""

import gzip
import mailbox
import os
import shutil
import subprocess

import pytest

from installation import HOLD_SURE_SPAM, ROOT, Installation, fixture_mail, numbered, unseen
from lessons import entries, file_into, let_days_pass, more, scores, sql, waiting
from reporting import share_python
from servers.dovecot import Dovecot
from servers.process import free_port
from spamicity.classifier.lessons import Trust

ALICE, BOB = "alice@example.com", "bob@example.com"
TAGGED = b"X-Spam-Flag: YES\nX-Spam-Status: Yes, score=9\n"
PASSED = b"X-Spam-Status: No, score=0\n"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it gives files to other users")


def with_folders(site, **retrain):
    boxes = f"{site.folder}/mail/{{domain}}/{{user}}"
    for name in ".Archive", ".Junk":
        file_into(box(site, ALICE, name))
    return site.configure(retrain={"ham": [f"{boxes}/.Archive"], "spam": [f"{boxes}/.Junk"], **retrain})


def box(site, address, name):
    user, domain = address.split("@")
    return site.folder / "mail" / domain / user / name


def quietly(site, *options):
    done = site.attempt("retrain", *options)
    assert (done.returncode, done.out, done.err) == (0, "", ""), done.err


def hold(site, messages):
    with site.configure(costs=HOLD_SURE_SPAM).serving():
        assert {site.send(raw).reply for raw in messages} == {"discard"}
    return [message["id"] for message in site.held()]


def test_folders_are_learned_in_their_owners_names_and_read_once(stored):
    site = with_folders(stored.train_on_fixtures())
    [ham] = file_into(box(site, ALICE, ".Archive"), unseen("ham"))
    file_into(box(site, BOB, ".Junk"), PASSED + unseen("spam"))
    before = scores(site)
    assert "2 learned" in site.run("retrain", "--dry-run")
    assert (entries(site), scores(site)) == ([], before)
    quietly(site)
    learned = {(entry.reporter, entry.is_spam, entry.trust) for entry in entries(site)}
    assert learned == {(ALICE, False, Trust.FILED), (BOB, True, Trust.REPORTED)}
    assert scores(site) != before

    seen = ham.rename(ham.parent.with_name("cur") / f"{ham.name}:2,S")
    seen.write_bytes(unseen("ham-de"))  # It would be a new lesson, were it read.
    quietly(site)
    assert len(entries(site)) == 2
    seen.rename(box(site, ALICE, ".Junk") / "cur" / f"{ham.name}:2,ST")
    quietly(site)
    assert len(entries(site)) == 2


def test_an_mbox_is_followed_as_it_grows_and_shrinks(trained):
    path = trained.folder / "archive.mbox"
    trained.configure(retrain={"ham": [str(path)]})
    archive = mailbox.mbox(path)
    archive.flush()
    quietly(trained)
    keys = [archive.add(raw) for raw in more("ham", 3)]
    archive.flush()
    assert "3 learned." in trained.run("retrain", "-v")
    archive.remove(keys[0])
    archive.add(unseen("ham"))
    archive.close()
    assert "mail: 1 learned." in trained.run("retrain", "-v")


def test_imap_folders_are_read_once_and_left_as_they_are(trained):
    (password := trained.folder / "password").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    with Dovecot({ALICE: "secret"}) as dovecot:
        account = {"host": "127.0.0.1", "port": dovecot.imap_port, "tls": "none", "user": ALICE}
        account |= {"password_file": str(password), "ham": ["Arch*"], "spam": ["Junk"]}
        trained.configure(retrain={"imap": [account]})
        with dovecot.imap(ALICE, "Junk") as client:
            client.append("Archive", None, None, unseen("ham"))
            client.append("Junk", None, None, unseen("spam"))
            client.append("Junk", r"(\Deleted)", None, unseen("ham-de"))
            quietly(trained)
            assert [(entry.reporter, entry.is_spam) for entry in entries(trained)].count((ALICE, True)) == 1
            client.append("Junk", None, None, unseen("spam-ru"))
            assert "mail: 1 learned." in trained.run("retrain", "-v")
            client.noop()
            assert client.search(None, "SEEN")[1] == [b""]
        assert len(entries(trained)) == 3

        trained.configure(retrain={"imap": [account | {"spam": ["Spam"]}]})
        assert "no folder is named Spam; it has" in trained.fails("retrain")
        password.write_text("mistyped")
        trained.configure(retrain={"imap": [account]})
        error = trained.fails("retrain")
        assert "Authentication failed" in error
        assert "mistyped" not in error


@pytest.mark.parametrize("tls", ["implicit", "starttls"])
def test_imap_over_tls_logs_in_only_with_a_trusted_certificate_for_that_host(trained, tls, monkeypatch):
    (password := trained.folder / "password").write_text("secret")
    with Dovecot({ALICE: "secret"}) as dovecot:
        port = dovecot.imaps_port if tls == "implicit" else dovecot.imap_port
        account = {"port": port, "tls": tls, "user": ALICE, "password_file": str(password), "spam": ["Junk"]}
        trained.configure(retrain={"imap": [account | {"host": "127.0.0.1"}]})
        assert "certificate verify failed" in trained.fails("retrain")
        monkeypatch.setenv("SSL_CERT_FILE", str(dovecot.certificate))
        trained.configure(retrain={"imap": [account | {"host": "localhost"}]})
        assert "not valid for 'localhost'" in trained.fails("retrain")
        assert ALICE not in dovecot.log

        with dovecot.imap(ALICE) as client:
            client.append("Junk", None, None, unseen("spam"))
        trained.configure(retrain={"imap": [account | {"host": "127.0.0.1"}]})
        assert "mail: 1 learned." in trained.run("retrain", "-v")


def test_imap_never_does_without_the_tls_that_was_asked_for(trained):
    (password := trained.folder / "password").write_text("secret")
    with Dovecot({ALICE: "secret"}, config="ssl = no") as dovecot:
        account = {"host": "127.0.0.1", "port": dovecot.imap_port, "tls": "starttls", "user": ALICE}
        trained.configure(retrain={"imap": [account | {"password_file": str(password), "spam": ["Junk"]}]})
        assert "STARTTLS" in trained.fails("retrain")
        assert ALICE not in dovecot.log


def test_unreadable_messages_and_folders_are_reported_and_the_rest_goes_on(trained):
    (password := trained.folder / "password").write_text("secret")
    down = {"host": "127.0.0.1", "port": free_port(), "user": BOB, "password_file": str(password)}
    site = with_folders(trained, imap=[down | {"spam": ["Junk"]}], spam=[f"{trained.folder}/mistyped/*"])
    archive = box(site, ALICE, ".Archive")
    file_into(archive, gzip.compress(unseen("ham-de"))[:-9], b"", unseen("ham"))
    os.mkfifo(archive / "cur/pipe")
    box(site, BOB, ".Archive").mkdir(parents=True)
    done = site.attempt("retrain")
    assert done.returncode == 1
    problems = (
        "matches no folder",
        "cannot be unpacked",
        "pipe: not a file",
        "no Maildir or mbox",
        "refused",
    )
    assert [problem for problem in problems if problem not in done.err] == []
    assert len(done.err.splitlines()) == len(problems)
    assert len(entries(site)) == 1
    assert "gzip" not in site.attempt("retrain").err


@needs_root
def test_as_root_it_learns_nothing_that_a_user_linked_to_and_files_keep_their_owner(site):
    site.state_dir.mkdir(0o700)
    shutil.chown(site.state_dir, "daemon", "daemon")
    with_folders(site.train_on_fixtures())
    [secret] = file_into(site.folder / "private", unseen("ham-de"))
    archive, junk = box(site, ALICE, ".Archive"), box(site, ALICE, ".Junk")
    file_into(archive, unseen("ham"))
    (archive / "cur/soft").symlink_to(secret)
    (junk / "new").rmdir()
    (junk / "new").symlink_to(secret.parent)
    box(site, BOB, ".Junk").parent.mkdir()
    box(site, BOB, ".Junk").symlink_to(site.folder / "private")
    box(site, BOB, ".Archive").symlink_to(secret)
    subprocess.run(["chown", "-hR", "nobody", site.folder / "mail"], check=True)
    (archive / "cur/hard").hardlink_to(secret)
    (site.folder / "mail").rename(site.folder / "disk")
    (site.folder / "mail").symlink_to("disk")  # The postmaster's own link.

    done = site.attempt("retrain", preexec_fn=share_python)
    assert done.err.count("a link is followed only") == 4
    assert "hard: it does not belong" in done.err
    assert [(entry.reporter, entry.is_spam) for entry in entries(site)] == [(ALICE, False)]
    assert {path.owner() for path in site.state_dir.rglob("*")} == {"daemon"}


def test_a_digest_in_the_archive_is_not_learned(trained, sink):
    site = with_folders(trained).configure(release={"smtp": f"127.0.0.1:{sink.port}"})
    hold(site, [unseen("sure-spam")])
    site.run("quarantine", "digest")
    file_into(box(site, ALICE, ".Archive"), sink.wait().raw)
    quietly(site)
    assert entries(site) == []


def test_what_we_tagged_is_never_auto_learned(stored):
    site = with_folders(stored.train_on_fixtures(), guess_after_days=0)
    file_into(box(site, ALICE, ".Junk"), *(TAGGED + raw for raw in more("spam", 10)))
    for _ in range(2):
        quietly(site)
    assert entries(site) == waiting(site) == []


def test_only_what_the_model_held_is_auto_learned(trained):
    site = trained.configure(policies={"example.com": {"block": ["blocked.example"]}}, costs=HOLD_SURE_SPAM)
    with site.serving():
        assert site.send(unseen("ham"), sender="news@blocked.example").reply == "discard"
    hold(site, [numbered(unseen("sure-spam"), number) for number in range(2)])
    files = (site.state_dir / "quarantine/new").iterdir()
    [of_format_1] = [path for path in files if b"<0@numbered" in path.read_bytes()]
    of_format_1.write_bytes(of_format_1.read_bytes().replace(b"X-Spamicity-Held-By: model\r\n", b""))
    quietly(site.configure(retrain={"guess_after_days": 0}), "--force")
    [lesson] = entries(site)
    assert "<1@numbered" in site.run("lessons", "show", lesson.identity.hex()[:12])


def test_the_quarantine_teaches_reviews_at_once_and_guesses_later(stored, sink):
    site = stored.train_on_fixtures().configure(release={"smtp": f"127.0.0.1:{sink.port}"})
    ids = hold(site, [numbered(unseen("sure-spam"), number) for number in range(30)])
    quarantine = site.state_dir / "quarantine"
    (quarantine / "new" / ids[-1]).rename(quarantine / ".Spam/cur" / ids[-1])
    quietly(site)
    assert [(entry.is_spam, entry.trust) for entry in entries(site)] == [(True, Trust.REPORTED)]
    quietly(site.configure(retrain={"guess_after_days": None}))
    assert len(entries(site)) == 1

    for _ in range(2):  # Forced, as so many copies of one spam can make so small a model worse.
        quietly(site.configure(retrain={"guess_after_days": 0}), "--force")
    guesses = entries(site, "unreviewed")
    assert [entry.trust for entry in guesses] == [Trust.AUTO_LEARNED] * (len(fixture_mail("ham")) // 2)

    (quarantine / "new" / ids[0]).rename(quarantine / ".Ham/cur" / ids[0])
    quietly(site)
    assert len(sink.messages) == 1
    [reversal] = [entry for entry in entries(site) if not entry.is_spam]
    assert reversal.identity in {guess.identity for guess in guesses}
    assert reversal.replaced_weight is not None


def test_a_refused_release_is_reported_and_the_rest_goes_on(trained):
    site = with_folders(trained)
    [id] = hold(site, [unseen("sure-spam")])
    (site.state_dir / "quarantine/new" / id).rename(site.state_dir / "quarantine/.Ham/cur" / id)
    file_into(box(site, ALICE, ".Archive"), unseen("ham"))
    assert f"{id} stays held" in site.fails("retrain")
    assert (len(site.held()), len(entries(site))) == (1, 1)


def test_one_persons_folders_are_capped_the_newest_count_first_and_the_rest_wait(stored):
    site = with_folders(stored.train_on_fixtures()).configure(reports={"per_day": 3})
    file_into(box(site, ALICE, ".Archive"), *more("ham", 9), unseen("ham"))
    file_into(box(site, ALICE, ".Junk"), unseen("spam"))
    file_into(box(site, BOB, ".Archive"), unseen("ham-de"))
    quietly(site)
    assert [each.reason for each in waiting(site)] == ["quota"] * 7
    assert (len(entries(site, ALICE)), len(entries(site, BOB))) == (4, 1)
    assert "1 known" in site.run("train", "--ham", "-", input=unseen("ham"))
    let_days_pass(site, 1.1)
    file_into(box(site, ALICE, ".Archive"), unseen("ham-zh"))
    quietly(site)
    assert (len(entries(site, ALICE)), len(waiting(site))) == (7, 5)


def test_swapped_folders_wait_hold_up_nobody_else_and_can_be_approved(stored):
    site = with_folders(stored.train_on_fixtures())
    before = scores(site)
    file_into(box(site, BOB, ".Junk"), *fixture_mail("ham")[:40])
    file_into(box(site, BOB, ".Archive"), *fixture_mail("spam")[:40])
    quietly(site)
    assert [score > 2.2 for score in scores(site)] == [score > 2.2 for score in before]
    assert len(entries(site)) + len(waiting(site)) == 80
    assert len(waiting(site)) > 70

    file_into(box(site, ALICE, ".Archive"), unseen("ham"))
    quietly(site)
    assert len(entries(site, ALICE)) == 1
    site.run("lessons", "approve", "--by", BOB)
    assert (len(entries(site, BOB)), waiting(site)) == (80, [])


def test_ageing_equals_never_having_learned_and_a_rollback_is_exact(stored):
    site = stored
    file_into(site.folder / "old", *(raw + b"antiquated\n" for raw in more("ham", 5)))
    site.run("train", "--ham", site.folder / "old", "--spam", "-", input=unseen("spam-ru"))
    let_days_pass(site, 100)
    with_folders(site.train_on_fixtures(), keep_at_least=45)
    let_days_pass(site, 629)
    quietly(site)
    assert sql(site, "SELECT COUNT(*) FROM retrainings") == [(0,)]
    let_days_pass(site, 1000)  # All have expired, but the fixtures are the minimum.
    before = scores(site)
    assert "Aged out: 6." in site.run("retrain", "-v")
    (site.folder / "twin").mkdir()
    assert scores(site) == scores(Installation(site.folder / "twin").train_on_fixtures()) != before

    assert "0 taken back, 6 brought back" in site.run("retrain", "--rollback")
    assert scores(site) == before
    assert "no retraining" in site.fails("retrain", "--rollback")

    quietly(site)
    let_days_pass(site, 8)
    assert sql(site, "SELECT COUNT(*) FROM lesson_contents") == [(96,)]
    quietly(site)
    assert sql(site, "SELECT COUNT(*) FROM lesson_contents") == [(90,)]
    assert not any(b"antiquated" in path.read_bytes() for path in site.state_dir.glob("ledger*"))


def test_refused_ageing_does_not_hold_up_new_lessons(trained):
    site = with_folders(trained, keep_at_least=1)
    let_days_pass(site, 1000)
    file_into(box(site, ALICE, ".Archive"), unseen("ham"))
    assert "88 old lessons stay" in site.fails("retrain")
    assert len(entries(site)) == 1
    assert sql(site, "SELECT COUNT(*) FROM lessons WHERE retired_by IS NOT NULL") == [(0,)]


def test_rollbacks_go_back_one_retraining_each_and_cron_does_not_redo_them(stored):
    site = with_folders(stored.train_on_fixtures())
    history = []
    for name in "ham", "ham-de":
        history.append(scores(site))
        file_into(box(site, ALICE, ".Archive"), unseen(name))
        quietly(site)
        quietly(site)
    for expected in reversed(history):
        assert "1 taken back" in site.run("retrain", "--rollback")
        assert scores(site) == expected
    sql(site, "DELETE FROM bookmarks")
    quietly(site)
    assert entries(site) == []


def test_runs_at_once_on_several_hosts_are_one_retraining(stored):
    site = with_folders(stored.train_on_fixtures())
    (site.folder / "other").mkdir()
    own_state = {"state_dir": str(site.folder / "other/state")} if site.settings.database else {}
    other = Installation(site.folder / "other", **site.values | own_state)
    assert scores(other) == scores(site)  # A new host says so when it makes its first snapshot.
    file_into(box(site, ALICE, ".Archive"), *more("ham", 20))
    runs = [subprocess.Popen(host.command("retrain"), stderr=subprocess.PIPE) for host in (site, other, site)]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", 0)] * 3
    assert len(entries(site)) == 20
    assert sql(site, "SELECT COUNT(*) FROM retrainings") == [(1,)]
    assert scores(site) == scores(other)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"retrain": {"ham": ["/mail/{name}/.Archive"]}}, "may have {user} once"),
        ({"retrain": {"ham": ["/mail/a"], "spam": ["/mail/a"]}}, "as ham and as spam"),
        ({"reports": {"listen": "inet:127.0.0.1:7832"}}, "agent_networks"),
    ],
)
def test_wrong_settings_are_explained(site, settings, advice):
    assert advice in site.configure(**settings).fails("retrain")


def test_the_cron_files_commands_run_and_are_quiet(trained):
    lines = (ROOT / "config/spamicity.cron").read_text().splitlines()
    commands = [line.split()[7:] for line in lines if line[:1].isdigit()]
    assert len(commands) == 3
    for command in commands:
        done = trained.attempt(*command)
        assert (done.returncode, done.out, done.err) == (0, "", "")
