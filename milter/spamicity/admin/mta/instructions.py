"""The steps that `init` prints, worked out for one settings file."""

import re
import shlex
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from spamicity.admin.layout import DATA, SERVICE_USER, STATE_DIR
from spamicity.admin.mta.postfix import Postfix
from spamicity.admin.mta.sendmail import Sendmail
from spamicity.settings.schema import Settings

Step = tuple[str, list[str]]

_JOBS = ("retrain", "digest", "purge")
_CRON_JOB = re.compile(r"^([\d*]\S* +(?:\S+ +){4})(\S+) +spamicity( .*)", re.MULTILINE)
_SIEVE_RULE = [
    'require ["fileinto", "mailbox"];',
    'if header :is "X-Spam-Flag" "YES" { fileinto :create "Junk"; stop; }',
]


class Installation(NamedTuple):
    settings: Settings
    config: Path | None  # None at the default place.
    user: str
    user_commands: list[str]  # What has yet to be done for that user.

    @property
    def options(self) -> str:
        return f" -c {shlex.quote(str(self.config))}" if self.config else ""


def instructions(site: Installation, mta: Postfix | Sendmail) -> Iterator[Step]:
    if site.user_commands:
        yield "Give the daemon a user of its own:", site.user_commands
    yield (
        "Teach it your own mail:",
        [f"spamicity{site.options} train --ham ~alice/Maildir --spam ~alice/Maildir/.Junk"],
    )
    yield from _socket_folder(site, mta)
    yield "Start the daemon and its timers:", _systemd(site)
    yield (
        f"Without systemd, have {site.user} run `serve`, and put this in /etc/cron.d/spamicity:",
        _cron(site),
    )
    listener, route = site.settings.milter.listen, site.settings.release.smtp
    lines = [*(mta.milter_lines(listener, route) if listener else []), *mta.release_lines(route)]
    if isinstance(mta, Postfix):
        yield "Add the milter to main.cf, and the release listener to master.cf:", [*lines, mta.reload]
    else:
        yield "Add the milter and the release listener to sendmail.mc, above its MAILER lines:", lines
        yield "Put them in force:", [mta.reload]
    yield (
        f"Have Dovecot file tagged mail. For learning from Junk, see {_data('config/dovecot')}:",
        _SIEVE_RULE,
    )
    yield "Check the whole loop:", [f"spamicity{site.options} doctor"]


def _socket_folder(site: Installation, mta: Postfix | Sendmail) -> Iterator[Step]:
    milter = site.settings.milter
    if not (milter.listen and milter.listen.path):
        return
    folder = Path(milter.listen.path).parent
    lines = []
    if not folder.is_dir():
        group = f" -g {milter.socket_group}" if milter.socket_group else ""
        lines.append(f"install -d -m 755 -o {site.user}{group} {shlex.quote(str(folder))}")
    if milter.socket_group:
        lines.append(f"usermod -aG {milter.socket_group} {site.user}")
    if isinstance(mta, Postfix):
        if not milter.socket_group:
            lines.append("# Set milter.socket_group to postfix, and run `init` again.")
        if not folder.is_relative_to(mta.queue):
            lines.append(f"# A chrooted smtpd (Debian's) sees only sockets under {mta.queue}.")
    if lines:
        yield "Let the MTA reach the socket:", lines


def _systemd(site: Installation) -> list[str]:
    changes = []
    if site.config:
        changes.append(f'Environment="SPAMICITY_CONFIG={site.config}"')
    if site.user != SERVICE_USER:
        changes.append(f"User={site.user}")
    if site.settings.state_dir != STATE_DIR:
        changes += ["StateDirectory=", f'ReadWritePaths="{site.settings.state_dir}"']
    if any(
        path and path.parts[1:2] in (("home",), ("root",)) for path in (site.config, site.settings.state_dir)
    ):
        changes.append("ProtectHome=read-only")
    lines = [f"cp {shlex.quote(_data('systemd'))}/* /etc/systemd/system/"]
    if changes:
        folders = ["spamicity.service.d", "spamicity-.service.d"]  # The second is for all three jobs.
        quoted = shlex.join(["[Service]", *changes])
        lines += [
            "cd /etc/systemd/system && mkdir -p " + " ".join(folders),
            f"printf '%s\\n' {quoted} | tee " + " ".join(f"{folder}/local.conf" for folder in folders),
        ]
    timers = " ".join(f"spamicity-{job}.timer" for job in _JOBS)
    return [*lines, f"systemctl enable --now spamicity.service {timers}"]


def _cron(site: Installation) -> list[str]:
    program = shlex.quote(str(Path(sysconfig.get_path("scripts"), "spamicity"))) + site.options
    jobs = _CRON_JOB.findall((DATA / "config/spamicity.cron").read_text(encoding="utf-8"))
    return [f"{when}{site.user if user == SERVICE_USER else user} {program}{job}" for when, user, job in jobs]


def _data(name: str) -> str:
    return str((DATA / name).resolve())
