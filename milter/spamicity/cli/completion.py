"""Print a script that completes commands and options in your shell.

examples:
  spamicity completion bash > /etc/bash_completion.d/spamicity
  spamicity completion zsh > /usr/local/share/zsh/site-functions/_spamicity
"""

from argparse import ArgumentParser, Namespace, _SubParsersAction

import shtab

from spamicity.cli.main import COMMANDS, build_parser

_PATHS = {"FILE": shtab.FILE, "FILE.html": shtab.FILE, "PATH": shtab.FILE, "DIR": shtab.DIRECTORY}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def run(args: Namespace) -> None:
    parser = build_parser(list(COMMANDS))
    _add_path_completion(parser)
    print(shtab.complete(parser, args.shell))


def _add_path_completion(parser: ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for command in action.choices.values():
                _add_path_completion(command)
        elif action.metavar in _PATHS:
            action.complete = _PATHS[action.metavar]  # type: ignore[attr-defined]
