"""Write the settings, make the state folder, and print the lines for your MTA, nginx, Dovecot and cron.
It overwrites nothing: if the settings exist, it prints the lines for them.

examples:
  spamicity init
  spamicity init --sendmail --url https://mail.example.com/quarantine
  spamicity -c ~/trial/spamicity.yaml init --state-dir ~/trial/state
"""

import os
import re
import secrets
import shlex
import socket
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from spamicity.admin.layout import ADD_USER, DATA, SERVICE_USER, STATE_DIR, WEB_LISTEN, WEB_ROOT
from spamicity.admin.mta.choice import add_mta_options, choose_mta
from spamicity.admin.mta.instructions import Installation, instructions
from spamicity.admin.mta.postfix import Postfix
from spamicity.settings.listeners import Web
from spamicity.settings.load import DEFAULT_PATH, load_settings, settings_path
from spamicity.settings.mta import MtaSettings
from spamicity.util import files
from spamicity.util.errors import SpamicityError, describe
from spamicity.util.users import account, user_name

_WEB_EXAMPLE = re.compile(r"^#web:\n(?:#  .*\n)*", re.MULTILINE)


def configure(parser: ArgumentParser) -> None:
    add_mta_options(parser)
    parser.add_argument(
        "--state-dir",
        type=Path,
        metavar="DIR",
        help=f"for new settings (default: {STATE_DIR} for root, else `state` beside them)",
    )
    parser.add_argument(
        "--url", help=f"the web page's address, for new settings (default: https://HOSTNAME{WEB_ROOT})"
    )
    parser.add_argument(
        "--user",
        metavar="NAME",
        help=f"who owns a new state folder (default: {SERVICE_USER} for root, else you)",
    )


def run(args: Namespace) -> None:
    path = settings_path(args.config).absolute()
    is_root = os.geteuid() == 0
    owner = account(args.user or SERVICE_USER) if args.user or is_root else None
    if args.user and not (owner and (is_root or owner.pw_uid == os.geteuid())):
        raise SpamicityError(f"--user: there is no user {args.user}, or you are not root")
    named_mta = {
        name: str(location.absolute())
        for name in ("postfix", "sendmail")
        if isinstance(location := getattr(args, name), Path)
    }
    wanted = args.state_dir and args.state_dir.absolute()
    if os.path.lexists(path):
        print(f"Kept the settings in {path}.")
    else:
        web = {
            "listen": WEB_LISTEN,
            "url": _page_url(args),
            "password_file": str(path.with_name("web-password")),
        }
        _write_settings(path, wanted or (STATE_DIR if is_root else path.with_name("state")), named_mta, web)
        print(f"Wrote the settings to {path}.")
    settings = load_settings(path)
    state_dir = settings.state_dir
    if wanted not in (None, state_dir):
        raise SpamicityError(f"{path} has state_dir: {state_dir}; edit it there, or leave out --state-dir")
    if args.url not in (None, settings.web.url):
        raise SpamicityError(f"{path} exists already; set web.url there, or leave out --url")
    is_new = not state_dir.is_dir()
    files.make_folder(state_dir)
    if is_new and owner:
        os.chown(state_dir, owner.pw_uid, owner.pw_gid)
    user = user_name(state_dir.stat().st_uid)
    print(f"{'Made' if is_new else 'Kept'} the state folder {state_dir}, owned by {user}.")
    password_file = settings.web.password_file
    if password_file and not os.path.lexists(password_file):
        _write_password(password_file, state_dir.stat())

    for name, location in named_mta.items():
        if str(getattr(settings.mta, name)) != location:
            print(f"So that the daemon reads the same MTA, add this to {path}:  mta: {{{name}: {location}}}")

    user_commands = []
    if user == "root" and not args.user:  # The daemon reads strangers' mail, so it should not be root.
        user = SERVICE_USER
        private = shlex.join(str(each) for each in (state_dir, password_file) if each)
        user_commands = [*([] if owner else [ADD_USER]), f"chown -R {user}: {private}"]
    installation = Installation(settings, None if path == DEFAULT_PATH else path, user, user_commands)
    mta = choose_mta(args, settings.mta) or Postfix()
    for number, (title, lines) in enumerate(instructions(installation, mta), 1):
        print(f"\n{number}. {title}\n", *(f"    {line}" for line in lines), sep="\n")


def _page_url(args: Namespace) -> str:
    """Return the page's address. Postfix's name for this host is the one that its certificate will have."""
    url: str = args.url or f"https://{_host_name(args)}{WEB_ROOT}"
    try:
        Web(url=url)
    except ValueError as error:
        raise SpamicityError(f"{url} cannot be the page's address: --{error}") from None
    return url


def _host_name(args: Namespace) -> str:
    with suppress(SpamicityError):  # `init` also runs where Postfix is yet to be set up.
        if isinstance(mta := choose_mta(args, MtaSettings()), Postfix):
            return mta.read_values("myhostname")["myhostname"]
    return socket.gethostname()


def _write_password(path: Path, owner: os.stat_result) -> None:
    try:
        with files.write_durably(path, path.with_name(f".{path.name}.{os.getpid()}")) as file:
            if os.geteuid() == 0:
                os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
            file.write(f"{secrets.token_urlsafe(18)}\n".encode())
    except OSError as error:
        raise SpamicityError(f"web.password_file: {path} cannot be written: {error.strerror}") from None
    print(f"Wrote the postmaster's password for the web page to {path}.")


def _as_yaml(values: Mapping[str, object]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=1 << 20)


def _write_settings(path: Path, state_dir: Path, mta: dict[str, str], web: dict[str, str]) -> None:
    values = {"state_dir": str(state_dir)} | ({"mta": mta} if mta else {})
    example = (DATA / "config/spamicity.yaml").read_text(encoding="utf-8")
    text = example.replace(f"state_dir: {STATE_DIR}\n", _as_yaml(values))
    text = _WEB_EXAMPLE.sub(lambda _: _as_yaml({"web": web}), text)
    text = text.replace("#bounces:\n#", "bounces:\n")
    umask = os.umask(0o022)  # The daemon's user must be able to read it.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.write_durably(path, path.with_name(f".{path.name}.{os.getpid()}")) as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(text.encode())
    except PermissionError as error:
        raise SpamicityError(f"{path}: {error.strerror}; run as root, or name another file with -c") from None
    except OSError as error:
        raise SpamicityError(f"the settings were not written: {describe(error)}") from None
    finally:
        os.umask(umask)
