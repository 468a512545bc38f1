from spamicity.cli.main import main

main()
