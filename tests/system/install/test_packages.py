"""Installed outside the checkout in each way, the package must be whole."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from installation import unseen
from servers.process import free_port, output_of, running

pytestmark = pytest.mark.install


@pytest.fixture(scope="module")
def dist(subfolder, repository, offline):
    """`build` makes the sdist, and then the wheel from that."""
    source = shutil.copytree(repository, subfolder / "source", symlinks=True)
    output_of(sys.executable, "-m", "build", "--outdir", subfolder / "dist", source, env=offline)
    shutil.rmtree(source)
    return subfolder / "dist"


@pytest.mark.parametrize("way", ["wheel", "git", "sdist without a compiler"])
def test_demo_init_and_serve_work(way, request, site, repository, offline, system_python):
    venv = site.folder / "venv"
    output_of(sys.executable if way == "wheel" else system_python, "-m", "venv", venv)
    if way == "git":
        target = f"git+file://{repository}"
    else:
        [target] = request.getfixturevalue("dist").glob("*.whl" if way == "wheel" else "*.tar.gz")
    has_compiler = "without" not in way
    environment = offline if has_compiler else offline | {"PATH": str(venv / "bin")}
    output_of(venv / "bin/pip", "install", target, env=environment)
    command = [venv / "bin/spamicity", "-c", site.config]

    def spamicity(*arguments):
        return output_of(*command, *arguments, cwd=site.folder, env=environment)

    [package] = venv.glob("lib/*/site-packages/spamicity")
    assert _files(repository / "milter/spamicity") <= _files(package)
    for folder in "config", "fixtures", "systemd":
        assert _files(repository / folder) == _files(package / "data" / folder)

    assert "The mailbox received" in spamicity("demo")
    site.config.unlink()
    output = spamicity("init", "--state-dir", site.state_dir)
    assert Path(re.search(r"cp (\S+)/\*", output)[1], "spamicity.service").is_relative_to(venv)
    assert json.loads(spamicity("status", "--json"))["compiled"] is has_compiler
    assert ("not compiled" in spamicity("status")) is not has_compiler

    written = site.config.read_text().replace("inet:127.0.0.1:7830", site.milter)
    site.config.write_text(re.sub(":783[24]", lambda _: f":{free_port()}", written))
    assert (package / "languages/de.po").exists() and (package / "data/config/nginx/spamicity.conf").exists()
    samples = package / "data/fixtures"
    spamicity("train", "--ham", samples / "ham.mbox", "--spam", samples / "spam.mbox")
    with running(
        [*command, "serve"], lambda: "is ready" in site.log, site.log_path, cwd="/", env=environment
    ):
        assert site.send(unseen("sure-spam")).headers["X-Spam-Flag"] == "YES"


def _files(folder):
    """Each file's name, and whether it may be run."""
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {(path.relative_to(folder), bool(path.stat().st_mode & 0o100)) for path in files}
