"""`python -m ortperf`."""

from ortperf.cli.main import main

main()
