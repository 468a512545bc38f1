"""The README's Postfix steps, word for word, on a private copy of this Debian host.

Postfix, nginx and systemd are the host's, with their stock settings. One thing differs for a real user: pip
reads a folder of wheels. The host starts as a working mail server, with a user, an alias and a certificate.
"""

import json
import re
import shutil

import pytest
import yaml
from private_host import private_host

from browser import digest_part
from installation import GROWN_UP, HOLD_SURE_SPAM, ROOT, fixture_mail, unseen
from servers.process import output_of, require, scratch_folder, wait_for

pytestmark = pytest.mark.install

MAIL_SERVER = """\
useradd --create-home alice
cp -r Maildir ~alice/ && chown -R alice: ~alice && chmod 700 ~alice
postconf -e myhostname=mail.example.com mydestination=example.com,mail.example.com inet_protocols=ipv4 \\
    inet_interfaces=127.0.0.1 home_mailbox=Maildir/ mailbox_command=
echo 'sales: alice' >> /etc/aliases && newaliases
certificate=/usr/local/share/ca-certificates/mail.crt
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mail.example.com \\
    -addext subjectAltName=DNS:mail.example.com -keyout /etc/ssl/private/mail.key -out $certificate
update-ca-certificates
postconf -e smtpd_tls_cert_file=$certificate smtpd_tls_key_file=/etc/ssl/private/mail.key
echo '127.0.0.1 mail.example.com' >> /etc/hosts
systemctl start postfix postfix@-
"""
SEND = """\
import smtplib, sys
raw = sys.stdin.buffer.read().replace(b"\\n", b"\\r\\n")
with smtplib.SMTP("127.0.0.1", 25) as client:
    client.sendmail("sender@example.org", [sys.argv[1]], raw)
"""
BROWSE = """\
import sys, urllib.request
print(urllib.request.urlopen(sys.argv[1], sys.stdin.buffer.read() or None).read().decode())
"""


@pytest.fixture
def host(repository, offline, subfolder):
    """Runs a script as root on the private host, in a fresh clone."""
    require("postfix")
    with scratch_folder() as folder:
        for label, mailbox in ("ham", "Maildir/cur"), ("spam", "Maildir/.Junk/cur"):
            (folder / mailbox).mkdir(parents=True)
            for number, raw in enumerate(fixture_mail(label)):
                (folder / mailbox / f"{number}:2,S").write_bytes(raw)
        shutil.copytree(repository, folder / "clone", symlinks=True)
        with private_host(folder, subfolder) as enter:

            def run(script, *arguments, inside=folder / "clone", **options):
                script = f"cd {inside}\n{script}"
                return output_of(*enter, "bash", "-ec", script, *arguments, env=offline, **options)

            run(MAIL_SERVER, inside=folder)
            yield run


def blocks(page, heading):
    """The code in one section."""
    section = (ROOT / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def a_user_releases_her_own_mail(host):
    def take_new_mail():
        mail = wait_for(
            lambda: host("cat ~alice/Maildir/new/* 2>/dev/null || true"),
            explain=lambda: host("journalctl --lines=60"),
        )
        host("rm ~alice/Maildir/new/*")
        return mail

    def browse(url, form=""):
        return host('python3 -c "$0" "$1"', BROWSE, url, input=form)

    # The fixtures are too few for the default stages, which hold nothing before hundreds of lessons.
    settings = yaml.safe_dump({"stages": GROWN_UP, "costs": HOLD_SURE_SPAM})
    host("cat >> /etc/spamicity/spamicity.yaml; systemctl restart spamicity", input=settings)
    host("rm -f ~alice/Maildir/new/*")
    host('python3 -c "$0" sales@example.com', SEND, input=unseen("sure-spam").decode())
    held = json.loads(wait_for(lambda: host("spamicity quarantine list --json")))

    # A copy of the digest's unit runs `resolve` in the same sandbox.
    host(
        "sed 's/^ExecStart=.*/ExecStart=spamicity resolve sales@example.com/'"
        " systemd/spamicity-digest.service > /run/systemd/system/resolve.service;"
        " systemctl start resolve.service"
    )
    wait_for(lambda: "alice@" in host("journalctl --unit=resolve"), explain=lambda: host("journalctl -n 30"))

    host("systemctl start spamicity-digest.service")
    digest = take_new_mail()
    assert "Subject: 1 message held for you" in digest
    assert re.search("^To: alice@", digest, re.MULTILINE)
    link = re.search(
        r"https://mail\.example\.com/quarantine/mail/\S+", digest_part(digest.encode(), "plain")
    )[0]
    assert held["id"] in browse(link)
    assert "Released 1 message." in browse(link, f"action=release&id={held['id']}")
    assert re.search(rb"^Subject: .*", unseen("sure-spam"), re.MULTILINE)[0].decode() in take_new_mail()
    assert link.rpartition("/")[2] not in host("cat /var/log/nginx/*.log; journalctl")

    assert host("stat -c '%U %a' /etc/spamicity/web-password") == "spamicity 600\n"
    assert "do not work" in host("systemctl stop nginx; spamicity doctor || true; systemctl start nginx")
    # A wrong password would be answered with 403, which fails this step.
    browse(
        "https://mail.example.com/quarantine/sign-in", "password=" + host("cat /etc/spamicity/web-password")
    )


def test_the_postfix_steps_end_in_filtered_mail_and_a_clean_doctor(host):
    steps = "".join(blocks("README.md", "Postfix in ten minutes"))
    output = host(steps)
    assert steps.splitlines()[-1].startswith("spamicity doctor")
    assert "SPAMICITY OK" in output
    for printed in re.findall(r"^    ((?:postconf|systemctl) .*)", output, re.MULTILINE):
        assert printed in steps, "`init` and the README disagree"

    def delivered(name):
        host("rm -f ~alice/Maildir/new/*")
        host('python3 -c "$0" alice@example.com', SEND, input=unseen(name).decode())
        return wait_for(lambda: host("cat ~alice/Maildir/new/* 2>/dev/null || true"))

    assert re.search(r"^X-Spam-Status: No, score=", delivered("ham"), re.MULTILINE)
    assert re.search(r"^X-Spam-Flag: YES", delivered("sure-spam"), re.MULTILINE)
    assert (
        host("stat -c %U /var/lib/spamicity /proc/$(pgrep -of 'spamicity serv[e]')").split()
        == ["spamicity"] * 2
    )
    assert host("systemd-analyze verify /etc/systemd/system/spamicity* 2>&1") == ""

    # Alice's home is closed to others, yet the unit's one capability lets `retrain` read it.
    host("""echo 'retrain: {spam: ["/home/{user}/Maildir/.Junk"]}' >> /etc/spamicity/spamicity.yaml""")
    host("install -m 600 -o alice fixtures/unseen/spam-ru.eml ~alice/Maildir/.Junk/cur/missed:2,S")
    host("systemctl start spamicity-retrain.service spamicity-digest.service spamicity-purge.service")
    assert f"{len(fixture_mail('spam')) + 1} lessons" in host("spamicity status | grep ^spam:")
    assert host("spamicity doctor --quiet") == ""

    a_user_releases_her_own_mail(host)

    # The sandbox holds, and the daemon comes back from a crash.
    assert "Read-only file system" in host(
        "nsenter --mount --target=$(systemctl show -P MainPID spamicity) touch /etc/new 2>&1 || true"
    )
    starts = host("journalctl --unit=spamicity").count("is ready")
    host("systemctl reload spamicity; systemctl kill --signal=KILL --kill-whom=main spamicity")
    wait_for(lambda: host("journalctl --unit=spamicity").count("is ready") == starts + 1)
    assert "X-Spam-Status: No, score=" in delivered("ham")

    # With the socket unit, mail that finds the daemon stopped starts it.
    host("systemctl stop spamicity; systemctl start spamicity-milter.socket")
    assert "X-Spam-Status: No, score=" in delivered("ham")
    host("systemctl stop spamicity-milter.socket spamicity")

    # The manual's way to a unix socket, which Debian's chrooted smtpd must reach.
    settings, commands = blocks("docs/postfix.md", "A unix socket")
    host(
        "sed -i '/^milter:/,+1d' /etc/spamicity/spamicity.yaml; cat >> /etc/spamicity/spamicity.yaml",
        input=settings,
    )
    host(commands)
    assert "does not call unix:" in host("spamicity doctor || true")
    host("postconf -e 'smtpd_milters = { unix:spamicity/milter.sock, default_action=accept }'")
    host("systemctl restart postfix@-; spamicity doctor")
    assert "X-Spam-Status: No, score=" in delivered("ham")

    # The faults that only the default places can have.
    assert "run `doctor` as spamicity or root" in host("runuser -u alice -- spamicity doctor || true")
    assert "chown -R spamicity:" in host("chown root /var/lib/spamicity; spamicity doctor || true")
    assert "so the defaults apply" in host("rm /etc/spamicity/spamicity.yaml; spamicity doctor || true")
    assert "neither Postfix nor Sendmail" in host(
        "mount --bind /dev/null /usr/sbin/postconf; spamicity doctor || true; umount /usr/sbin/postconf"
    )
