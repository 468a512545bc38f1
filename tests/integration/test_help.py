"""Help and shell completion."""

import re
import shlex

import pytest

from installation import SPAMICITY
from servers.process import output_of
from spamicity.cli.main import COMMANDS, build_parser


@pytest.mark.parametrize("command", COMMANDS)
def test_every_commands_help_has_examples_that_parse(command, capsys):
    parser = build_parser([command])
    with pytest.raises(SystemExit):
        parser.parse_args([command, "--help"])
    examples = capsys.readouterr().out.partition("\nexamples:\n")[2]
    calls = [shlex.split(call, comments=True) for call in re.findall(r"\bspamicity +([^|<>\n]*)", examples)]
    ours = [words for words in calls if command in words]
    assert ours
    for words in ours:
        assert parser.parse_args(words).command == command


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("doc", ["doctor"]),
        ("quarantine rel", ["release"]),
        ("train --sp", ["--spam"]),
        ("doctor --skip dis", ["disk"]),
        ("train --ham inb", ["inbox.mbox"]),
    ],
)
def test_bash_completes(tmp_path, typed, offered):
    (tmp_path / "inbox.mbox").touch()
    script = f"""{output_of(SPAMICITY, "completion", "bash")}
        COMP_WORDS=(spamicity {typed}) COMP_CWORD={len(typed.split())}
        _shtab_spamicity
        echo "${{COMPREPLY[@]}}" """
    assert output_of("bash", input=script, cwd=tmp_path).split() == offered


@pytest.mark.parametrize("option", ["-c", "--conf", "--config"])
def test_the_command_is_found_after_each_spelling_of_the_settings_option(site, option):
    assert "learning" in output_of(SPAMICITY, option, str(site.config), "status")
