"""The command's own process: when it began, its signals and its standard streams."""

import codecs
import io
import os
import signal
import sys
import time

from ortperf.system import with_broken_pipe_errors

STARTED_NS = time.monotonic_ns()  # The time limit counts from here.

GIVEN_ENVIRONMENT = dict(os.environ)  # For a program that is recorded, which must not get ortperf's own settings.

_ASCII_FALLBACK = "ortperf"  # The name of an error handler for encodings.

was_interrupted = False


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
    global was_interrupted
    was_interrupted = True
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


def flush_streams() -> None:
    """A stream that cannot be written must not change the exit code, as it would if Python flushed it at exit."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def set_up() -> None:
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
