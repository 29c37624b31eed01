"""What does each Python binding cost per call?

Bindings can only be timed inside the process that calls them, so this is the one study that starts no workers.
"""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from msgspec import Struct

from ortperf.analysis.outputs.differences import difference
from ortperf.model.builtin import add_one_model
from ortperf.model.load import Model, Source
from ortperf.planning.context import Context
from ortperf.planning.options import Options
from ortperf.report.formats import rows as tabular
from ortperf.runtime.arrays import Value, read_arrays
from ortperf.runtime.session import Session
from ortperf.schema.keywords import BindingsKeywords
from ortperf.schema.options import SessionOptions, Tolerance
from ortperf.schema.plan import Case
from ortperf.studies.bindings import calls as binding_calls
from ortperf.studies.bindings.calls import Binding, Feed
from ortperf.studies.bindings.timing import Timing, timing_of
from ortperf.studies.catalog import BINDINGS
from ortperf.studies.request import read_options

SIDES = (1, 10, 100, 1000)  # Of the built-in model's square input: from all overhead to nearly all work.

_TIMED_SHARE = 0.8  # Of --max-time. The rest is left for loading and checking.
_TURN_S = 0.004  # Short, so that every binding of a repeat meets the machine at the same speed.
_LEAST_REPEATS = 5  # Enough for a median, however short the time is.
_CALIBRATION_CALLS = 3  # The quickest of so many calls sets the number of calls in a turn.
_TIMED_CALLS_PER_UNTIMED = 8  # A turn starts with untimed calls, since another binding's data is in the caches.

# The thread pools count as asleep once this process uses little CPU time over one short sleep.
_POOL_CHECK_S = 0.01
_ASLEEP_CPU_S = 0.002
_MOST_POOL_CHECKS = 200


class BindingRow(Timing):
    """The times of one binding on one input, in seconds per call."""

    name: str
    dim: int | None  # The side of the built-in model's input. None for a user's model.
    median: float
    relative: float  # To the first binding on the same input.
    discrepancy: float | None  # The largest difference from the expected outputs. None where the shapes differ.
    runtime_version: str


class Bindings(Struct):
    """What `bindings` returns: a row for each binding and input."""

    rows: list[BindingRow]
    notes: list[str]
    interrupted: bool = False

    def to_dataframe(self) -> Any:
        return tabular.to_dataframe([dict(row) for row in self.rows])


class Trial(NamedTuple):
    """The bindings, set up and checked on one model and one input."""

    dim: int | None  # The side of the built-in model's input. None for a user's model.
    bindings: list[Binding]
    discrepancies: list[float | None]  # One for each binding. None where the shapes differ.

    def discrepancy_rows(self) -> list[dict[str, object]]:
        """The fields of a BindingRow that are known before anything is timed."""
        return [
            {"name": binding.name, "runtime_version": binding.runtime_version, "dim": self.dim, "discrepancy": found}
            for binding, found in zip(self.bindings, self.discrepancies, strict=True)
        ]


class _Subject(NamedTuple):
    """A model and an input to try the bindings on."""

    dim: int | None
    model_path: str
    feed: Feed
    expected: list[Value] | None  # Without these outputs, the first binding's are the reference.


def _builtin_subjects(scratch: Path, seed: int) -> Iterator[_Subject]:
    """Y = X + 1, at each size."""
    for side in SIDES:
        path = scratch / f"add-{side}.onnx"
        path.write_bytes(add_one_model([side, side]))
        x = np.random.default_rng(seed).random((side, side), np.float32)
        yield _Subject(side, str(path), {"X": x}, [x + 1])


def _subject_of_case(model: Model, case: Case) -> _Subject:
    """A user's model, on its first data set. Expected outputs are used only if every output has one."""
    inputs = read_arrays(case.workload.file)[0]
    feed = {port.name: inputs.get(port.name) for port in model.inputs}
    outputs = read_arrays(case.workload.expected_file)[0] if case.workload.expected_file else {}
    expected = None
    if len(outputs) == len(model.outputs):
        expected = [outputs[port.name] for port in model.outputs]
    return _Subject(None, case.model.path, feed, expected)


def _discrepancy(outputs: list[Value], reference: list[Value]) -> float | None:
    """The largest absolute difference, or None where the shapes differ."""
    found = difference(outputs, reference, Tolerance())
    if found.mismatch:
        return None
    return found.max_abs if found.differing else 0.0


def _set_up_trial(subject: _Subject, options: SessionOptions, notes: list[str]) -> Trial:
    path = subject.model_path
    feed = subject.feed
    threads = options.threads or 0
    # Ours are set up first, so that a model that cannot run is reported with our own messages.
    session = Session(path, threads=threads, runtime=options.runtime)
    ours = list(binding_calls.ortperf_bindings(session, feed))
    ours.append(binding_calls.NativeLoop(path, feed, options).binding())
    official = binding_calls.onnxruntime_bindings(path, feed, threads, notes)
    extended = binding_calls.onnx_extended_bindings(
        path, feed, threads, notes, output_count=len(session.outputs), is_builtin=subject.dim is not None
    )
    every_binding = [*official, *extended, *ours]
    reference = every_binding[0].outputs if subject.expected is None else subject.expected
    discrepancies = [_discrepancy(binding.outputs, reference) for binding in every_binding]
    return Trial(subject.dim, every_binding, discrepancies)


def _wait_for_pools_to_sleep() -> None:
    """Another session's idle threads spin for a while, and would take the cores of the one being timed."""
    for _ in range(_MOST_POOL_CHECKS):
        cpu_before_s = time.process_time()
        time.sleep(_POOL_CHECK_S)
        if time.process_time() - cpu_before_s < _ASLEEP_CPU_S:
            return


class _BindingTimer:
    """Times one binding in turns of equal length."""

    def __init__(self, binding: Binding) -> None:
        self.turns_s: list[float] = []  # The seconds per call in each turn.
        self._binding = binding
        self._warmup_s = binding.time(1)
        self._calls_per_turn = 1

    def calibrate(self) -> None:
        quickest_s = min(self._binding.time(1) for _ in range(_CALIBRATION_CALLS))
        self._calls_per_turn = math.ceil(_TURN_S / quickest_s)

    def take_turn(self) -> None:
        untimed_calls = 1 + self._calls_per_turn // _TIMED_CALLS_PER_UNTIMED
        self._binding.time(untimed_calls)
        self.turns_s.append(self._binding.time(self._calls_per_turn) / self._calls_per_turn)

    def row(self, dim: int | None, discrepancy: float | None, base_turns_s: list[float]) -> BindingRow:
        timing = timing_of(self.turns_s, self._calls_per_turn, self._warmup_s, context={})
        return {
            "name": self._binding.name,
            "dim": dim,
            **timing,
            "median": float(np.median(self.turns_s)),
            # Paired by repeat: on a machine with two speeds, two medians can fall on different ones.
            "relative": float(np.median(np.divide(self.turns_s, base_turns_s))),
            "discrepancy": discrepancy,
            "runtime_version": self._binding.runtime_version,
        }


def _time_trial(
    trial: Trial, seconds: float, has_pools: bool, rng: random.Random, on_progress: Callable[[float], None]
) -> list[BindingRow]:
    """In each repeat every binding takes one turn, in a new order."""
    start_s = time.monotonic()
    timers = [_BindingTimer(binding) for binding in trial.bindings]
    for timer in timers:
        timer.calibrate()
    base_timer = timers[0]
    order = list(timers)
    while len(base_timer.turns_s) < _LEAST_REPEATS or time.monotonic() - start_s < seconds:
        rng.shuffle(order)
        for timer in order:
            if has_pools:
                _wait_for_pools_to_sleep()
            timer.take_turn()
        on_progress(min(1, (time.monotonic() - start_s) / seconds))
    return [
        timer.row(trial.dim, discrepancy, base_timer.turns_s)
        for timer, discrepancy in zip(timers, trial.discrepancies, strict=True)
    ]


def _time_trials(
    trials: list[Trial], options: Options, notes: list[str], on_progress: Callable[[float], None]
) -> Bindings:
    result = Bindings(rows=[], notes=list(dict.fromkeys(notes)))
    rng = random.Random(options.inputs.seed)
    seconds_per_trial = _TIMED_SHARE * options.stopping.max_time / len(trials)
    has_pools = options.session.threads != 1
    trials_done = 0

    def show_progress(share_of_trial: float) -> None:
        on_progress((trials_done + share_of_trial) / len(trials))

    try:
        for trial in trials:
            result.rows += _time_trial(trial, seconds_per_trial, has_pools, rng, show_progress)
            trials_done += 1
    except KeyboardInterrupt:
        result.interrupted = True
    return result


def _set_up_trials(
    source: Source | None, options: Options, notes: list[str], on_read: Callable[[list[str]], None]
) -> list[Trial]:
    """Appends to `notes`."""
    with Context(options, [] if source is None else [source]) as context:
        if source is None:
            subjects = list(_builtin_subjects(context.scratch, options.inputs.seed))
        else:
            (model,) = context.models
            case = context.preparer.case(model, options, model.file.source)
            on_read(case.source_files())
            notes += case.workload.notes
            if guess := case.workload.guess_message:
                notes.append(f"guessed-size: {guess}")
            subjects = [_subject_of_case(model, case)]
        return [_set_up_trial(subject, options.session, notes) for subject in subjects]


def bindings(
    model: Source | None = None,
    *,
    on_read: Callable[[list[str]], None] = lambda files: None,
    on_checked: Callable[[Sequence[Trial]], None] = lambda trials: None,
    on_progress: Callable[[float], None] = lambda share: None,
    **options: Unpack[BindingsKeywords],
) -> Bindings:
    """Times each binding, interleaved, on the model or else on Y = X + 1 at four sizes.

    The keywords are the input options, `threads` (default 1), `runtime` and `max_time`. After Ctrl-C the sizes that
    were finished are returned, marked `interrupted`.

    `on_read` gets the paths of the user's files, `on_checked` gets the Trials before any is timed, and `on_progress`
    gets the share of the timing that is done.
    """
    chosen = read_options(BINDINGS, options)
    notes = list(chosen.notes)
    trials = _set_up_trials(model, chosen, notes, on_read)
    on_checked(trials)
    return _time_trials(trials, chosen, notes, on_progress)
