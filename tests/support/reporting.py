"""The shipped Dovecot files, and the manual's Postfix lines, set up for a private installation."""

import ctypes
import os
import shutil
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from installation import ROOT
from servers.dovecot import MAIL_USER, Dovecot, dovecot_version
from servers.postfix import Postfix

CLONE_NEWNS = 0x20000


def with_reports(site, **reports):
    listen = f"unix:{site.folder}/reports.sock"
    return site.configure(reports={"listen": listen, "agents": ["postfix", MAIL_USER], **reports})


def public_command(site):
    """`spamicity` for other users, who may have no access to our Python. The hook needs no libraries."""
    command = site.folder / "bin/spamicity"
    if not command.exists():
        skipped = shutil.ignore_patterns("data", "__pycache__", "*.so", "*.c")
        shutil.copytree(ROOT / "milter/spamicity", site.folder / "lib/spamicity", ignore=skipped)
        command.parent.mkdir()
        command.write_text(
            f'#!/bin/sh\nPYTHONPATH={site.folder}/lib exec /usr/bin/python3 -m spamicity "$@"\n'
        )
        command.chmod(0o755)
    return command


def share_python():
    """A `preexec_fn` for a command that becomes another user, and then imports more modules.

    Our Python may be in root's home. If so, this child alone sees an open folder there, with only that.
    """
    needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT)}
    closed = {each for path in needed for each in path.parents if not each.stat().st_mode & stat.S_IXOTH}
    if not closed:
        return
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    handles = {path: os.open(path, os.O_PATH) for path in sorted(needed) if closed & set(path.parents)}
    for folder in closed - {each for each in closed if closed & set(each.parents)}:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder], check=True)
    for path, handle in handles.items():
        path.mkdir(parents=True, exist_ok=True)
        bind = ["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{handle}", path]
        subprocess.run(bind, pass_fds=[handle], check=True)


@contextmanager
def dovecot_for(site, users=None, config=""):
    scripts = shutil.copytree(ROOT / "config/dovecot", site.folder / "dovecot")
    places = {
        "/etc/dovecot/spamicity": str(scripts),
        "/usr/local/bin/spamicity": str(public_command(site)),
        "/run/spamicity": str(site.folder),
    }
    for path in scripts.iterdir():
        text = path.read_text()
        for shipped, private in places.items():
            text = text.replace(shipped, private)
        path.write_text(text)
    with Dovecot(users, config=f"{config}\n!include {scripts}/dovecot-{dovecot_version()}.conf") as dovecot:
        for script in scripts.glob("*.sieve"):
            dovecot.compile_sieve(script)
        yield dovecot


def postfix_for(site, dovecot, sink=None, main_cf=""):
    route = f"spamicity:unix:{site.folder}/reports.sock"
    main_cf += f"""
smtpd_sasl_authenticated_header = yes
transport_maps = inline:{{ spam@example.com={route}, ham@example.com={route} }}
spamicity_destination_recipient_limit = 1
"""
    return Postfix(
        site.milter,
        sink and sink.port,
        release_port=site.release_port,
        lmtp_port=dovecot.lmtp_port,
        auth_socket=dovecot.auth_socket,
        main_cf=main_cf,
        master_cf="spamicity unix - - n - - lmtp",
    )


def move(dovecot, user, text, source, target):
    with dovecot.imap(user, source) as client:
        [uid] = client.uid("SEARCH", "TEXT", f'"{text}"')[1][0].split()
        assert client.uid("MOVE", uid, target)[0] == "OK"


def report_as(account, site, *arguments, message):
    command = [public_command(site), "report", *arguments, f"--socket={site.folder}/reports.sock"]
    return subprocess.run(command, input=message, capture_output=True, user=account, cwd="/", check=False)
