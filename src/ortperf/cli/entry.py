"""The two installed commands. They import the rest only once Ctrl-C is being handled."""

import sys

from ortperf.cli.handling import exit_with

_PERF_TEST_FAILURE = 255


def ortperf() -> None:
    def command() -> int:
        from ortperf.cli.main import invoke

        return invoke()

    exit_with(command)


def perf_test() -> None:
    def command() -> int:
        from ortperf.cli.perf_test import invoke

        return invoke(sys.argv[1:])

    exit_with(command, _PERF_TEST_FAILURE)
