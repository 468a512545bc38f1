import os
import subprocess

from installation import SPAMICITY


def test_the_demo_shows_every_step_whatever_the_machines_own_settings(tmp_path):
    environment = os.environ | {"SPAMICITY_CONFIG": str(tmp_path / "missing.yaml")}
    done = subprocess.run([SPAMICITY, "demo"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in "ham.eml: pass", "spam.eml: tag", "sure-spam.eml: quarantine", "(the score)", "released for":
        assert line in done.stdout
    assert "bytes for reader@example.com" in done.stdout
    assert list(tmp_path.iterdir()) == []
