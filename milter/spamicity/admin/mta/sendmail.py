"""This module gives the lines that Spamicity needs in sendmail.mc."""

import re
from collections.abc import Collection, Iterator

from spamicity.admin.layout import DATA
from spamicity.mta.listeners import (
    Obstacle,
    SmtpListener,
    milters_on,
    reachable,
)
from spamicity.mta.sendmail_cf import SendmailConfig
from spamicity.settings.values import SocketAddress


class Sendmail(SendmailConfig):
    """This is Sendmail as an `Mta`."""

    name = "Sendmail"
    reload = "make -C /etc/mail && systemctl restart sendmail"
    fail_open = "remove F= from our MAIL_FILTER line in sendmail.mc"
    remove_milters = (
        "in sendmail.mc, end the release listener's DAEMON_OPTIONS with an empty `InputMailFilters=`"
    )

    def obstacles(
        self, listener: SmtpListener, release: SmtpListener | None, harmless: Collection[str]
    ) -> Iterator[Obstacle]:
        return milters_on(self, release)

    def milter_lines(self, ours: SocketAddress, release: SocketAddress) -> list[str]:
        target = reachable(ours)
        family = "inet6" if ":" in target.host else "inet"
        spelling = str(target) if target.path else f"{family}:{target.port}@{target.host}"
        return [
            f"MAIL_FILTER(`spamicity', `S={spelling}, T=C:30s;S:30s;R:30s;E:5m')dnl",
            "dnl In place of your line for port 25. Other milters go first: clamav;opendkim;spamicity",
            "DAEMON_OPTIONS(`Name=MTA, Port=smtp, InputMailFilters=spamicity')dnl",
        ]

    def release_lines(self, release: SocketAddress) -> list[str]:
        family = "Family=inet6, " if ":" in release.host else ""
        options = f"Name=release, {family}Addr={release.host}, Port={release.port}, InputMailFilters="
        return [f"DAEMON_OPTIONS(`{options}')dnl", self.digest_guard(release)]

    def digest_guard(self, release: SocketAddress) -> str:
        return f"include(`{(DATA / 'config/sendmail-digests.m4').resolve()}')dnl"

    def bounce_lines(self, ours: SocketAddress) -> list[str]:
        return [
            f"define(`SPAMICITY_BOUNCES', `{_bounce_target(ours)}')dnl",
            f"include(`{(DATA / 'config/sendmail-bounces.m4').resolve()}')dnl",
        ]

    def routes_bounces_to(self, ours: SocketAddress) -> bool:
        mailer = rf"^Mspamicity,.*A=TCP {re.escape(_bounce_target(ours))}$"
        return bool(re.search(mailer, self._text, re.MULTILINE))


def _bounce_target(ours: SocketAddress) -> str:
    target = reachable(ours)
    return f"[{'IPv6:' if ':' in target.host else ''}{target.host}] {target.port}"
