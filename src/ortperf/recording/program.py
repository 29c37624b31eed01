"""Runs the user's program with the hook. Its streams, signals and exit code pass through."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import ortperf.system as system
from ortperf.errors import OrtperfError
from ortperf.recording.hook import sitecustomize
from ortperf.recording.hook.session_patches import SETTINGS_FILE

_PASSED_SIGNALS = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_FOR_ONE_PROCESS = ("SIGUSR1", "SIGUSR2")
_KILLED_EXIT_CODE = 128  # Plus the signal's number, as a shell gives it.
_STANDARD_ERROR = 2


class ProgramNotStarted(OrtperfError):
    """The command is missing, or cannot be run."""

    exit_code = 127  # As a shell gives it.


class Program(NamedTuple):
    command: Sequence[str]
    environment: Mapping[str, str]
    prints_to_stderr: bool = False  # Standard output is taken by a report.


class Ending(NamedTuple):
    exit_code: int
    wall_s: float


def _hooked_environment(environment: Mapping[str, str], log_folder: Path) -> dict[str, str]:
    paths = filter(None, [os.path.dirname(sitecustomize.__file__), environment.get("PYTHONPATH")])
    return {**environment, "PYTHONPATH": os.pathsep.join(paths), sitecustomize.FOLDER_VARIABLE: str(log_folder)}


def _pass_on(process: "subprocess.Popen[bytes]", number: int, has_own_group: bool) -> None:
    name = signal.Signals(number).name
    with contextlib.suppress(ProcessLookupError):
        if has_own_group and name not in _FOR_ONE_PROCESS:
            os.killpg(process.pid, number)
        elif name not in _FROM_KEYBOARD or not system.is_in_foreground():  # Or the terminal has sent it there too.
            process.send_signal(number)


@contextlib.contextmanager
def _passing_signals(process: "subprocess.Popen[bytes]", has_own_group: bool) -> Iterator[None]:
    """A signal that is ignored stays so. Only the main thread can handle any."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _PASSED_SIGNALS if hasattr(signal, name) and is_main_thread]
    with contextlib.ExitStack() as cleanup:
        for number in numbers:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                old_handler = signal.signal(number, lambda received, _: _pass_on(process, received, has_own_group))
                cleanup.callback(signal.signal, number, old_handler)
        yield


def run_program(program: Program, log_folder: Path, settings: Mapping[str, object]) -> Ending:
    """Without a terminal it gets a process group of its own, or a signal to ours would reach it twice."""
    (log_folder / SETTINGS_FILE).write_text(json.dumps(settings), encoding="utf-8")
    has_own_group = not system.has_terminal()
    start_s = time.monotonic()
    try:
        process = subprocess.Popen(
            program.command,
            env=_hooked_environment(program.environment, log_folder),
            stdout=_STANDARD_ERROR if program.prints_to_stderr else None,
            close_fds=False,
            process_group=0 if has_own_group else None,
            **system.dying_with_this_process(),
        )
    except OSError as error:
        raise ProgramNotStarted(
            f"'{program.command[0]}' cannot be run: {error.strerror}. "
            "Give the program and its arguments as separate words, as in: ortperf record -- python app.py"
        ) from None
    with _passing_signals(process, has_own_group):
        code = process.wait()
    return Ending(code if code >= 0 else _KILLED_EXIT_CODE - code, time.monotonic() - start_s)
