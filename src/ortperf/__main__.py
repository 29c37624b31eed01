"""`python -m ortperf`."""

from ortperf.cli.entry import ortperf

ortperf()
