"""The two installed commands, and the one place where errors and signals become messages and exit codes."""

import codecs
import io
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from ortperf.errors import OrtperfError
from ortperf.report.document import complain

STARTED_S = time.monotonic()
_interrupted = False


def hold_signals() -> None:
    """Once the measuring is over, a signal must not spoil the saving."""
    for each in _stop_signals():
        signal.signal(each, signal.SIG_IGN)


def _interrupt(number: int, frame: object) -> None:
    global _interrupted
    _interrupted = True
    hold_signals()
    raise KeyboardInterrupt


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return ascii(error.object[error.start : error.end].replace("±", "+/-"))[1:-1], error.end


def _stop_signals() -> list[int]:
    names = ["SIGINT", "SIGTERM"]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As nohup leaves it.
        names.append("SIGHUP")
    return [getattr(signal, name) for name in names]


def exit_with(command: Callable[[], int], failure_code: int | None = None) -> NoReturn:
    """Runs a command and exits. `failure_code` replaces the code of every error."""
    # NumPy's BLAS threads would spin beside the first round.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    codecs.register_error("ortperf", _in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="ortperf")
    for number in _stop_signals():
        signal.signal(number, _interrupt)
    try:
        code = command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        code = 0
        silence_stdout()
    except OrtperfError as error:
        complain(str(error))
        code = failure_code or error.exit_code
    except MemoryError:
        complain("Out of memory. Try smaller inputs (--dim, --shape).")
        code = failure_code or 1
    except OSError as error:
        complain(f"{error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
        code = failure_code or 1
        silence_stdout()
    except Exception:
        if not _interrupted:
            raise
        code = 130  # An extension module that is interrupted while it loads raises an error of its own.
    hold_signals()
    sys.exit(code)


def silence_stdout() -> None:
    """After its reader has gone, so that Python does not complain while it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


_PERF_TEST_FAILURE = 255


def ortperf() -> None:
    def command() -> int:
        from ortperf.cli.commands import invoke

        return invoke()

    exit_with(command)


def perf_test() -> None:
    def command() -> int:
        from ortperf.perf_test.main import invoke

        return invoke(sys.argv[1:])

    exit_with(command, _PERF_TEST_FAILURE)
