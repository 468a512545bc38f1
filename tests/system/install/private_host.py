"""A copy of this Debian host, booted under its own systemd. It has a loopback, and no other network."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from servers.process import children_of, output_of, require, running, wait_for

# The copy's changes go to memory. None of this host's enabled services starts in it.
BOOT = """\
mkdir layers root
mount -t tmpfs tmpfs layers
mkdir layers/changes layers/work
mount -t overlay -o "lowerdir=/,upperdir=$PWD/layers/changes,workdir=$PWD/layers/work" overlay root
rm -rf root/etc/systemd/system/*.wants root/etc/rc?.d root/etc/fstab
echo mail.example.com > root/etc/hostname
mount -t tmpfs tmpfs /run
mount --bind "$0" /sys/fs/cgroup
export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1
exec systemd-nspawn --directory=root --boot --private-network --register=no --keep-unit --console=pipe \\
    --link-journal=no --resolv-conf=off "$@"
"""


@contextmanager
def _control_group(name):
    group = Path(output_of("findmnt", "--types=cgroup2", "--first-only", "-no", "TARGET").strip(), name)
    group.mkdir()
    try:
        yield group
    finally:
        remove = ["find", group, "-depth", "-type", "d", "-delete"]
        wait_for(lambda: subprocess.run(remove, capture_output=True).returncode == 0)


@contextmanager
def private_host(folder, *shared):
    """Yields the command that runs another one there. `folder` and `shared` are the same inside."""
    require("systemd-nspawn")
    binds = [f"--bind={each}" for each in (folder, *shared)]
    with (
        _control_group(folder.name) as group,
        running(
            ["unshare", "--mount", "sh", "-ec", BOOT, group.parent, *binds],
            (group / "payload/init.scope").exists,
            folder / "boot.log",
            cwd=folder,
            preexec_fn=lambda: (group / "cgroup.procs").write_text("0"),
        ) as container,
    ):
        [systemd] = children_of(container.pid)
        enter = ["nsenter", f"--target={systemd}", "--all", "--root", "--wd"]
        state = [*enter, "systemctl", "is-system-running"]
        wait_for(lambda: subprocess.run(state, capture_output=True).stdout in (b"running\n", b"degraded\n"))
        yield enter
