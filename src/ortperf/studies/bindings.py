"""What does each Python binding cost per call?

Bindings can only be timed inside the process that calls them, so this is the one study that starts no workers.
"""

import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from ortperf.analysis.outputs import difference
from ortperf.files import scratch_folder
from ortperf.model.builtin import add_one
from ortperf.model.load import Source
from ortperf.report.formats import rows as tabular
from ortperf.runtime.arrays import read_arrays
from ortperf.runtime.session import Session
from ortperf.schema.options import SessionOptions, Tolerance
from ortperf.studies import binding_calls
from ortperf.studies.binding_calls import Contender
from ortperf.studies.options import Options
from ortperf.studies.preparation import Preparer
from ortperf.studies.timing import timing_of

SIDES = (1, 10, 100, 1000)
_TURN_S = 0.004
_LEAST_REPEATS = 5


class Bindings(Struct):
    """`rows` has `name`, `dim`, the keys of `measure_time`, `median`, `relative`, `discrepancy` and
    `runtime_version`.
    """

    rows: list[dict[str, Any]]
    notes: list[str]
    interrupted: bool = False

    def to_dataframe(self) -> Any:
        return tabular.to_dataframe(self.rows)


class Heat(NamedTuple):
    """The contenders on one model and one input."""

    dim: int | None
    contenders: list[Contender]
    discrepancies: list[float | None]  # None where the shapes differ.


def _heat(
    dim: int | None,
    path: str,
    feed: binding_calls.Feed,
    expected: list[Any] | None,
    session: SessionOptions,
    notes: list[str],
) -> Heat:
    threads = session.threads or 0
    ours = Session(path, threads=threads, runtime=session.runtime)
    own = [*binding_calls.ours(ours, feed), binding_calls.NativeLoop(path, feed, session).contender()]
    found = [
        *binding_calls.official(path, feed, threads, notes),
        *binding_calls.extended(path, feed, threads, len(ours.outputs), dim is not None, notes),
        *own,
    ]
    reference = found[0].outputs if expected is None else expected
    differences = [difference(list(each.outputs), list(reference), Tolerance()) for each in found]
    return Heat(
        dim, found, [None if each.mismatch else each.max_abs if each.differing else 0.0 for each in differences]
    )


def _heats(
    model: Source | None, options: Options, scratch: Path, notes: list[str], on_read: Callable[[list[str]], None]
) -> Iterator[Heat]:
    if model is None:
        for side in SIDES:
            path, x = (
                scratch / f"add-{side}.onnx",
                np.random.default_rng(options.inputs.seed).random((side, side), np.float32),
            )
            path.write_bytes(add_one([side, side]))
            yield _heat(side, str(path), {"X": x}, [x + 1], options.session, notes)
        return
    preparer = Preparer(scratch)
    read = preparer.model(model, options.session)
    case = preparer.case(read, options, os.fspath(model))
    on_read(case.source_files())
    notes += case.workload.notes
    data = read_arrays(case.workload.file)[0]
    known = read_arrays(case.workload.expected_file)[0] if case.workload.expected_file else {}
    expected = [known[port.name] for port in read.outputs] if len(known) == len(read.outputs) else None
    yield _heat(
        None,
        case.model.path,
        {port.name: data.get(port.name) for port in read.inputs},
        expected,
        options.session,
        notes,
    )


def _wait_for_pools_to_sleep() -> None:
    """Another session's idle threads spin for a while, and would take the cores of the one being timed."""
    for _ in range(200):
        before_s = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before_s < 0.002:
            return


def _race(
    heat: Heat, seconds: float, pooled: bool, chance: random.Random, advance: Callable[[float], None]
) -> Iterator[dict[str, Any]]:
    start_s = time.monotonic()
    warmups = [each.time(1) for each in heat.contenders]
    numbers = [math.ceil(_TURN_S / min(each.time(1) for _ in range(3))) for each in heat.contenders]
    turns, order = [list[float]() for _ in heat.contenders], list(range(len(heat.contenders)))
    while len(turns[0]) < _LEAST_REPEATS or time.monotonic() - start_s < seconds:
        chance.shuffle(order)
        for index in order:
            if pooled:
                _wait_for_pools_to_sleep()
            heat.contenders[index].time(1 + numbers[index] // 8)  # Untimed: the last one's data is in the caches.
            turns[index].append(heat.contenders[index].time(numbers[index]) / numbers[index])
        advance(min(1, (time.monotonic() - start_s) / seconds))
    for each, times, number, warmup, error in zip(
        heat.contenders, turns, numbers, warmups, heat.discrepancies, strict=True
    ):
        extras = {
            "median": float(np.median(times)),
            # Paired by repeat: on a machine with two speeds, two medians can fall on different ones.
            "relative": float(np.median(np.divide(times, turns[0]))),
            "discrepancy": error,
            "runtime_version": each.runtime_version,
        }
        yield {"name": each.name, "dim": heat.dim, **timing_of(times, number, warmup, {}), **extras}


def bindings(
    model: Source | None = None,
    *,
    on_read: Callable[[list[str]], None] = lambda files: None,
    on_checked: Callable[[Sequence[Heat]], None] = lambda heats: None,
    on_progress: Callable[[float], None] = lambda share: None,
    **options: Any,
) -> Bindings:
    """Times each binding, interleaved, on the model or else on Y = X + 1 at four sizes.

    The keywords are the input options, `threads` (default 1), `runtime` and `max_time`. After Ctrl-C the sizes that
    were finished are returned, marked `interrupted`.
    """
    chosen, result = Options.read({"threads": 1} | options), Bindings([], [])
    with scratch_folder() as scratch:
        heats = list(_heats(model, chosen, scratch, result.notes, on_read))
    result.notes = list(dict.fromkeys(result.notes))
    on_checked(heats)
    chance, seconds, pooled = (
        random.Random(chosen.inputs.seed),
        0.8 * chosen.stopping.max_time / len(heats),
        chosen.session.threads != 1,
    )
    try:
        for done, heat in enumerate(heats):

            def advance(share: float, done: int = done) -> None:
                on_progress((done + share) / len(heats))

            result.rows += _race(heat, seconds, pooled, chance, advance)
    except KeyboardInterrupt:
        result.interrupted = True
    return result
