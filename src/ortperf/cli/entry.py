"""The two installed commands, and the one place where errors and signals become messages and exit codes.

Each command imports the rest of ortperf only once Ctrl-C is being handled.
"""

import codecs
import gc
import io
import os
import signal
import sys
import time
from collections.abc import Callable

from ortperf.errors import OrtperfError, cause_of
from ortperf.system import with_broken_pipe_errors

STARTED_S = time.monotonic()  # The time limit counts from here.

_INTERRUPTED = 130
_FAILURE = 1
_PERF_TEST_FAILURE = 255  # The original's code for every failure.
_ASCII_FALLBACK = "ortperf"  # The name of an error handler for encodings.

_was_interrupted = False


def _stop_signals() -> list[signal.Signals]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it.
        numbers.append(signal.SIGHUP)
    return numbers


def ignore_stop_signals() -> None:
    """Once the measuring is over, a signal must not spoil the saving."""
    for number in _stop_signals():
        signal.signal(number, signal.SIG_IGN)


def _interrupt(number: int, frame: object) -> None:
    global _was_interrupted
    _was_interrupted = True
    ignore_stop_signals()
    raise KeyboardInterrupt


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    """Stands in for characters that the terminal's encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    characters = error.object[error.start : error.end].replace("±", "+/-")
    return ascii(characters)[1:-1], error.end


def silence_stdout() -> None:
    """For when its reader has gone, so that Python does not complain while it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _flush_streams() -> None:
    """A stream that cannot be written must not change the exit code, as it would if Python flushed it at exit."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _set_up_process() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's BLAS threads would spin beside the first round.
    codecs.register_error(_ASCII_FALLBACK, _spell_in_ascii)
    if sys.stderr is None:  # It was closed, and print would then use standard output.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115 - it stays open.
    sys.stdout = with_broken_pipe_errors(sys.stdout)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ASCII_FALLBACK)
    for number in _stop_signals():
        signal.signal(number, _interrupt)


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
        silence_stdout()
        return 0
    except OrtperfError as error:
        _print_error(str(error))
        return failure_code or error.exit_code
    except MemoryError:
        _print_error("Out of memory. Try smaller inputs (--dim, --shape).")
        return failure_code or _FAILURE
    except OSError as error:
        _print_error(cause_of(error))
        silence_stdout()
        return failure_code or _FAILURE
    except Exception:
        if _was_interrupted:  # An extension module that is interrupted while it loads raises an error of its own.
            return _INTERRUPTED
        raise
    return code


def _exit_code_of_all(command: Callable[[], int], failure_code: int | None = None) -> int:
    """`failure_code` replaces the code of every error."""
    code = _exit_code_of(command, failure_code)
    ignore_stop_signals()
    _flush_streams()
    return code


def ortperf() -> None:
    def command() -> int:
        from ortperf.cli.commands import invoke

        return invoke()

    _set_up_process()
    sys.exit(_exit_code_of_all(command))


def perf_test() -> None:
    def command() -> int:
        from ortperf.engine.runners.parent_worker import fork_conductor

        parent = fork_conductor()
        gc.disable()  # Collecting would be a tenth of a short command's time, and little garbage is made.
        from ortperf.perf_test.main import invoke

        return invoke(sys.argv[1:], parent)

    _set_up_process()
    os._exit(_exit_code_of_all(command, _PERF_TEST_FAILURE))  # Shutting Python down would be another tenth.
