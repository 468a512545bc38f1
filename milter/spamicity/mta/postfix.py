"""Postfix's settings, as its own `postconf` reads them."""

import os
import re
import shlex
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

from spamicity.errors import SpamicityError
from spamicity.mta.wiring import Entrance, Hook, address_or_none, port_number, reachable
from spamicity.quarantine.digest import HELO_NAME
from spamicity.settings.values import Address

USUAL_QUEUE = Path("/var/spool/postfix")

_LIST_ITEM = re.compile(r"\{[^}]*\}|[^\s,]+")
_OWN_ACTION = re.compile(r"default_action\s*=\s*(\w+)")
_PER_SERVICE = ("smtpd_milters", "milter_default_action", "receive_override_options")
_PARAMETERS = (*_PER_SERVICE, "non_smtpd_milters", "queue_directory", "mail_owner")


def postconf_path() -> str | None:
    return shutil.which("postconf", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/usr/local/sbin")


class Postfix:
    name = "Postfix"
    fail_open = "in smtpd_milters, write ours as { ADDRESS, default_action=accept }"
    unhook = "add `-o smtpd_milters=` to its entry in master.cf"

    def __init__(self, config_dir: Path | None = None) -> None:
        """Without `config_dir`, Postfix's commands go by $MAIL_CONFIG, then by their default."""
        self._options = ["-c", str(config_dir)] if config_dir else []
        self._postconf = shlex.join(["postconf", *self._options])
        self.reload = shlex.join(["postfix", *self._options, "reload"])

    @property
    def user(self) -> str:
        return self._main["mail_owner"]

    @property
    def queue(self) -> Path:
        return Path(self._main["queue_directory"]) if postconf_path() else USUAL_QUEUE

    def entrances(self) -> list[Entrance]:
        entrances = []
        for service, kind, _, _, chroot, _, _, program, *_ in map(str.split, self._ask("-M")):
            if program != "smtpd" or kind not in ("inet", "pass"):
                continue
            milters, action, options = (
                self._overrides.get(f"{service}/{kind}/{name}", self._main[name]) for name in _PER_SERVICE
            )
            host, _, port = service.rpartition(":")
            hooks = [] if "no_milters" in options else self._hooks(milters, action, chroot == "y")
            # A `pass` service gets its connections from postscreen, on port 25.
            number = 25 if kind == "pass" else port_number(port)
            entrances.append(Entrance(f"{service}/{kind}", host.strip("[]"), number, hooks))
        return entrances

    def local_hooks(self) -> list[Hook]:
        """The milters of mail from the `sendmail` command."""
        return self._hooks(self._main["non_smtpd_milters"], self._main["milter_default_action"], False)

    def overrides_milters(self, entrance: Entrance) -> bool:
        return f"{entrance.name}/smtpd_milters" in self._overrides

    def milter_lines(self, listener: Address) -> list[str]:
        ours = re.sub(r'(["$`\\])', r"\\\1", f"{{ {self.spelling(listener)}, default_action=accept }}")
        return [f'{self._postconf} -e "smtpd_milters = $({self._postconf} -h smtpd_milters) {ours}"']

    def release_lines(self, route: Address) -> list[str]:
        service = route.host_port
        listener = f"{self._postconf} -M '{service}/inet = {service} inet n - n - - smtpd -o smtpd_milters='"
        return [listener, self.digest_guard(route)]

    def digest_guard(self, route: Address) -> str:
        rule = f"check_helo_access,inline:{{{HELO_NAME}=reject_unauth_destination}}"
        return f"{self._postconf} -P '{route.host_port}/inet/smtpd_helo_restrictions={rule}'"

    def spelling(self, listener: Address) -> str:
        """A path relative to the queue works with a chroot and without one."""
        if listener.path and Path(listener.path).is_relative_to(self.queue):
            return f"unix:{Path(listener.path).relative_to(self.queue)}"
        return str(reachable(listener))

    def _hooks(self, milters: str, action: str, chrooted: bool) -> list[Hook]:
        return [self._hook(item, action, chrooted) for item in _LIST_ITEM.findall(milters)]

    def _hook(self, item: str, action: str, chrooted: bool) -> Hook:
        written = next(iter(_LIST_ITEM.findall(item.strip("{}"))), "")
        address = address_or_none(written)
        if address and address.path:
            address = Address(f"unix:{self.queue / (address.path.lstrip('/') if chrooted else address.path)}")
        own_action = _OWN_ACTION.search(item)
        return Hook(written, address, (own_action[1] if own_action else action).lower())

    @cached_property
    def _main(self) -> dict[str, str]:
        return self._values(*_PARAMETERS)

    @cached_property
    def _overrides(self) -> dict[str, str]:
        return self._values("-P")

    def _values(self, *arguments: str) -> dict[str, str]:
        pairs = (line.partition(" =") for line in self._ask(*arguments))
        return {name: value.strip() for name, _, value in pairs}

    def _ask(self, *arguments: str) -> list[str]:
        if not (program := postconf_path()):
            raise SpamicityError("Postfix's `postconf` is not installed")
        done = subprocess.run(
            [program, *self._options, "-x", *arguments], capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise SpamicityError(done.stderr.strip().rpartition("\n")[2] or "`postconf` failed")
        return done.stdout.splitlines()
