"""The two installed commands, and the one place where errors and signals become messages and exit codes.

Each command imports the rest of ortperf only once Ctrl-C is being handled.
"""

import gc
import os
import sys
from collections.abc import Callable

from ortperf.cli import process
from ortperf.errors import OrtperfError, cause_of

_INTERRUPTED = 130
_FAILURE = 1
_PERF_TEST_FAILURE = 255  # The original's code for every failure.


def _print_error(message: str) -> None:
    from ortperf.report.text import print_message

    print_message(message)


def _exit_code_of(command: Callable[[], int], failure_code: int | None) -> int:
    try:
        code = command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        process.silence_stdout()
        return 0
    except OrtperfError as error:
        _print_error(str(error))
        return failure_code or error.exit_code
    except MemoryError:
        _print_error("Out of memory. Try smaller inputs (--dim, --shape).")
        return failure_code or _FAILURE
    except OSError as error:
        _print_error(cause_of(error))
        process.silence_stdout()
        return failure_code or _FAILURE
    except Exception:
        # An extension module that is interrupted while it loads raises an error of its own.
        if process.was_interrupted:
            return _INTERRUPTED
        raise
    return code


def _exit_code_of_all(command: Callable[[], int], failure_code: int | None = None) -> int:
    """`failure_code` replaces the code of every error."""
    code = _exit_code_of(command, failure_code)
    process.ignore_stop_signals()
    process.flush_streams()
    return code


def ortperf() -> None:
    def command() -> int:
        from ortperf.cli.commands import invoke

        return invoke()

    process.set_up()
    sys.exit(_exit_code_of_all(command))


def perf_test() -> None:
    def command() -> int:
        from ortperf.engine.runners.parent_worker import fork_controller

        parent = fork_controller()
        gc.disable()  # Collecting would be a tenth of a short command's time, and little garbage is made.
        from ortperf.perf_test.main import invoke

        return invoke(sys.argv[1:], parent)

    process.set_up()
    os._exit(_exit_code_of_all(command, _PERF_TEST_FAILURE))  # Shutting Python down would be another tenth.
