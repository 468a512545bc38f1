"""These are the steps that `init` prints, worked out for one settings file."""

import re
import shlex
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from spamicity.admin.layout import DATA, SERVICE_USER, STATE_DIR, WEB_LISTEN, WEB_ROOT
from spamicity.admin.mta.postfix import Postfix
from spamicity.admin.mta.sendmail import Sendmail
from spamicity.settings.listeners import Web
from spamicity.settings.schema import Settings

Step = tuple[str, list[str]]  # A step has a title, and the lines to run or to add.

_JOBS = ("retrain", "digest", "purge")
_CRON_JOB = re.compile(r"^([\d*]\S* +(?:\S+ +){4})(\S+) +spamicity( .*)", re.MULTILINE)


class Installation(NamedTuple):
    """An installation is a settings file and the user who runs the daemon with it."""

    settings: Settings
    config: Path | None  # It is None for the default path.
    user: str
    user_commands: list[str]  # These commands have yet to be run to set that user up.

    @property
    def options(self) -> str:
        return f" -c {shlex.quote(str(self.config))}" if self.config else ""


def instructions(install: Installation, mta: Postfix | Sendmail) -> Iterator[Step]:
    if install.user_commands:
        yield "Give the daemon a user of its own:", install.user_commands
    spamicity = f"spamicity{install.options}"
    yield "Teach it your own mail:", [f"{spamicity} train --ham ~alice/Maildir --spam ~alice/Maildir/.Junk"]
    yield from _socket_steps(install, mta)
    yield "Start the daemon and its timers:", _systemd_commands(install)
    cron = _cron_lines(install)
    yield f"Without systemd, have {install.user} run `serve`, and put this in /etc/cron.d/spamicity:", cron
    ours, release = install.settings.milter.listen, install.settings.release.smtp
    lines = [*(mta.milter_lines(ours, release) if ours else []), *mta.release_lines(release)]
    if bounces := install.settings.bounces.listen:
        lines += mta.bounce_lines(bounces)
    if isinstance(mta, Postfix):
        yield (
            "Connect Postfix, in main.cf and master.cf:",
            [*lines, mta.reload],
        )
    else:
        yield "Add these lines to sendmail.mc, above its MAILER lines:", lines
        yield "Put them in force:", [mta.reload]
    yield _web_step(install.settings.web, mta)
    dovecot = (DATA / "config/dovecot").resolve()
    script = (dovecot / "file-spam.sieve").read_text().splitlines()
    rule = [line for line in script if line and not line.startswith("#")]
    yield f"Have Dovecot file tagged mail. For learning from Junk, see {dovecot}:", rule
    yield "Check the whole loop:", [f"{spamicity} doctor"]


def _socket_steps(install: Installation, mta: Postfix | Sendmail) -> Iterator[Step]:
    milter = install.settings.milter
    if not (milter.listen and milter.listen.path):
        return
    folder = Path(milter.listen.path).parent
    lines = []
    if not folder.is_dir():
        group = f" -g {milter.socket_group}" if milter.socket_group else ""
        lines.append(f"install -d -m 755 -o {install.user}{group} {shlex.quote(str(folder))}")
    if milter.socket_group:
        lines.append(f"usermod -aG {milter.socket_group} {install.user}")
    if isinstance(mta, Postfix):
        if not milter.socket_group:
            lines.append("# Set milter.socket_group to postfix, and run `init` again.")
        if not folder.is_relative_to(mta.queue):
            lines.append(f"# A chrooted smtpd (Debian's) sees only sockets under {mta.queue}.")
    if lines:
        yield "Let the MTA reach the socket:", lines


def _web_step(web: Web, mta: Postfix | Sendmail) -> Step:
    if not (web.listen and web.url):
        example = f"web: {{listen: '{web.listen or WEB_LISTEN}', url: https://mail.example.com{WEB_ROOT}}}"
        return "So that people can release their own mail, set this, and run `init` again:", [example]
    nginx = shlex.quote(str((DATA / "config/nginx").resolve()))
    if (str(web.listen), web.root) != (WEB_LISTEN, WEB_ROOT):
        return f"Have your HTTPS proxy pass {web.url} to {web.listen}. This is an example for nginx:", [
            f"{nginx}/spamicity.conf"
        ]
    certificate, key = "/path/to/fullchain.pem", "/path/to/privkey.pem"
    if isinstance(mta, Postfix):
        certificate, key = (f'"$(postconf -xh smtpd_tls_{name}_file)"' for name in ("cert", "key"))
    return f"Serve {web.url} with nginx, so that the links in digests work:", [
        f"cp {nginx}/spamicity.conf /etc/nginx/snippets/",
        "# If nginx has an HTTPS site already, include that snippet there, and skip the next three lines.",
        f"cp {nginx}/spamicity-site.conf /etc/nginx/sites-enabled/",
        f"ln -s {certificate} /etc/nginx/spamicity.crt",
        f"ln -s {key} /etc/nginx/spamicity.key",
        "systemctl reload-or-restart nginx",
    ]


def _systemd_commands(install: Installation) -> list[str]:
    changes = []
    if install.config:
        changes.append(f'Environment="SPAMICITY_CONFIG={install.config}"')
    if install.user != SERVICE_USER:
        changes.append(f"User={install.user}")
    if install.settings.state_dir != STATE_DIR:
        changes += ["StateDirectory=", f'ReadWritePaths="{install.settings.state_dir}"']
    paths = filter(None, (install.config, install.settings.state_dir))
    if any(path.is_relative_to("/home") or path.is_relative_to("/root") for path in paths):
        changes.append("ProtectHome=read-only")
    lines = [f"cp {shlex.quote(str((DATA / 'systemd').resolve()))}/* /etc/systemd/system/"]
    if changes:
        folders = ["spamicity.service.d", "spamicity-.service.d"]  # The second is for all three jobs.
        quoted = shlex.join(["[Service]", *changes])
        lines += [
            "cd /etc/systemd/system && mkdir -p " + " ".join(folders),
            f"printf '%s\\n' {quoted} | tee " + " ".join(f"{folder}/local.conf" for folder in folders),
        ]
    timers = " ".join(f"spamicity-{job}.timer" for job in _JOBS)
    return [*lines, f"systemctl enable --now spamicity.service {timers}"]


def _cron_lines(install: Installation) -> list[str]:
    program = shlex.quote(str(Path(sysconfig.get_path("scripts"), "spamicity"))) + install.options
    jobs = _CRON_JOB.findall((DATA / "config/spamicity.cron").read_text(encoding="utf-8"))
    return [
        f"{when}{install.user if user == SERVICE_USER else user} {program}{job}" for when, user, job in jobs
    ]
