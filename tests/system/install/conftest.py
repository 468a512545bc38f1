"""A clean copy of the checkout, and its dependencies as files, so that installing needs no network."""

import shutil
import sys
import tomllib

import pytest

from installation import ROOT
from servers.process import output_of, require, scratch_folder


@pytest.fixture(scope="session")
def subfolder():
    with scratch_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def system_python():
    return require("/usr/bin/python3", root=False)


@pytest.fixture(scope="session")
def repository(subfolder):
    """What a commit of the working tree would hold."""
    copy = subfolder / "repository"
    names = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, names.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    git = ["git", "-C", copy, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in ["init"], ["add", "--all"], ["commit", "--message=Copy"]:
        output_of(*git, *command)
    return copy


@pytest.fixture(scope="session")
def offline(subfolder, system_python):
    """The environment of a new user's shell, in which pip finds only our dependencies."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = project["build-system"]["requires"] + project["project"]["dependencies"]
    output_of(system_python, "-m", "venv", subfolder / "fetcher")
    for python in subfolder / "fetcher/bin/python", sys.executable:  # Their versions may differ.
        output_of(python, "-m", "pip", "wheel", "--wheel-dir", subfolder / "wheels", *wanted)
    return {
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LANG": "C.UTF-8",
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(subfolder / "wheels"),
    }
