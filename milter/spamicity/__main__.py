"""This lets `python -m spamicity` run the command line."""

from spamicity.cli.main import main

main()
